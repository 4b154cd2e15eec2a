package main

import (
	"fmt"
	"runtime"
	"runtime/debug"

	"github.com/spf13/cobra"
)

// version is the one that Go stamped, from git or from the module's version.
func version() string {
	if info, ok := debug.ReadBuildInfo(); ok && info.Main.Version != "" {
		return info.Main.Version
	}
	return "(devel)"
}

func versionLine() string { return fmt.Sprintf("weir %s (%s)\n", version(), runtime.Version()) }

func versionCommand() *cobra.Command {
	cmd := &cobra.Command{Use: "version", Short: "Print the version", Args: cobra.NoArgs}
	asJSON := jsonFlag(cmd)
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		if *asJSON {
			return printJSON(cmd, map[string]string{"version": version(), "go": runtime.Version()})
		}
		_, err := fmt.Fprint(cmd.OutOrStdout(), versionLine())
		return err
	}
	return cmd
}

// Command weir is admission control for multi-tenant HTTP APIs.
package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/signal"
	"syscall"
	_ "time/tzdata" // calendar windows and schedules work on a machine with no zone files

	"github.com/spf13/cobra"
)

func main() {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	context.AfterFunc(ctx, stop) // a second signal ends the process at once
	err := rootCommand().ExecuteContext(ctx)
	if err == nil {
		return
	}
	fmt.Fprintln(os.Stderr, err)
	var exit interface{ ExitCode() int }
	if errors.As(err, &exit) && exit.ExitCode() > 0 {
		os.Exit(exit.ExitCode())
	}
	os.Exit(1)
}

func rootCommand() *cobra.Command {
	root := &cobra.Command{
		Use:           "weir",
		Short:         "Admission control for multi-tenant HTTP APIs",
		Version:       version(),
		SilenceUsage:  true,
		SilenceErrors: true,
	}
	root.SetVersionTemplate(versionLine())
	root.PersistentFlags().StringP("config", "c", "weir.yaml", "the policy file")
	root.AddCommand(versionCommand())
	root.AddCommand(serveCommands()...)
	root.AddCommand(policyCommands()...)
	root.AddCommand(recordCommands()...)
	root.AddCommand(callerCommands()...)
	return root
}

// withUsage adds the command's form to a complaint about the number of its arguments.
func withUsage(count cobra.PositionalArgs) cobra.PositionalArgs {
	return func(cmd *cobra.Command, args []string) error {
		if err := count(cmd, args); err != nil {
			return fmt.Errorf("%w\nusage: %s", err, cmd.UseLine())
		}
		return nil
	}
}

// policyPath is the file that -c names.
func policyPath(cmd *cobra.Command) string { return cmd.Flag("config").Value.String() }

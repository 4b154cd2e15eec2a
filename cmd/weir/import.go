package main

import (
	"fmt"

	"github.com/spf13/cobra"

	"github.com/weir/weir/internal/importer"
)

func importCommand() *cobra.Command {
	wrangler := &cobra.Command{
		Use:     "wrangler FILE",
		Short:   "Print a policy with the rate limit bindings of a Cloudflare Worker",
		Example: "  weir import wrangler wrangler.toml --on-failure closed --on-failure CHAT_RL=open > weir.yaml",
		Args:    withUsage(cobra.ExactArgs(1)),
	}
	asJSON := jsonFlag(wrangler)
	env := wrangler.Flags().String("env", "", "read only this environment")
	postures := wrangler.Flags().StringSlice("on-failure", nil, "open, closed or local for every limit, or BINDING=POSTURE for one")
	wrangler.RunE = func(cmd *cobra.Command, args []string) error {
		config, err := importer.ReadWrangler(args[0], *env)
		if err != nil {
			return err
		}
		draft, err := config.Draft(*postures)
		if err != nil {
			return err
		} else if *asJSON {
			return printJSON(cmd, draft)
		}
		printNotes(cmd, draft.Notes)
		_, err = fmt.Fprint(cmd.OutOrStdout(), draft.Policy)
		return err
	}
	cmd := &cobra.Command{
		Use: "import", Short: "Make a policy from another tool's file", Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error { return cmd.Help() },
	}
	cmd.AddCommand(wrangler)
	return cmd
}

func printNotes(cmd *cobra.Command, notes []string) {
	for _, note := range notes {
		cmd.PrintErrln("note:", note)
	}
}

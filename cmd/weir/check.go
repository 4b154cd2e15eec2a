package main

import (
	"errors"
	"fmt"

	"github.com/spf13/cobra"

	"github.com/weir/weir/internal/inspect"
	"github.com/weir/weir/internal/policy"
)

func policyCommands() []*cobra.Command { return []*cobra.Command{checkCommand(), explainCommand()} }

func checkCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:     "check",
		Short:   "Validate the policy, and print each route with its limits and their posture",
		Example: "  weir check -c examples/praxa.yaml",
		Args: func(_ *cobra.Command, args []string) error {
			if len(args) > 0 {
				return fmt.Errorf("name the policy with -c: weir check -c %s", args[0])
			}
			return nil
		},
	}
	asJSON := jsonFlag(cmd)
	strict := cmd.Flags().Bool("strict", false, "fail on a warning too")
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		p, err := policy.Load(policyPath(cmd))
		if err != nil && *asJSON {
			return errors.Join(err, printJSON(cmd, inspect.NewRejection(policyPath(cmd), err)))
		} else if err != nil {
			return err
		}
		registry := inspect.NewRegistry(p)
		if *asJSON {
			err = printJSON(cmd, registry)
		} else {
			err = registry.Print(cmd.OutOrStdout())
			for _, warning := range p.Warnings {
				cmd.PrintErrln("warning:", warning)
			}
		}
		if err == nil && *strict && len(p.Warnings) > 0 {
			return errors.New("the policy has warnings, and --strict allows none")
		}
		return err
	}
	return cmd
}

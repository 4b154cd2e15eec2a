package main

import (
	"errors"
	"fmt"
	"io/fs"
	"log/slog"

	"github.com/spf13/cobra"

	"github.com/weir/weir/internal/importer"
	"github.com/weir/weir/internal/inspect"
	"github.com/weir/weir/internal/policy"
	"github.com/weir/weir/internal/token"
)

func policyCommands() []*cobra.Command {
	return []*cobra.Command{checkCommand(), explainCommand(), importCommand(), simulateCommand(), schemaCommand()}
}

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
	compare := comparisonFlags(cmd)
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		p, err := policy.Load(policyPath(cmd))
		if err == nil {
			err = checkKeyFile(p)
		}
		if err != nil && *asJSON {
			return errors.Join(err, printJSON(cmd, inspect.NewRejection(policyPath(cmd), err)))
		} else if err != nil {
			return err
		}
		reports, err := compare(p)
		if err != nil {
			return err
		}
		registry := inspect.NewRegistry(p)
		if *asJSON {
			err = printJSON(cmd, struct {
				*inspect.Registry
				Comparisons []*importer.Report `json:"comparisons,omitempty"`
			}{registry, reports})
		} else {
			err = registry.Print(cmd.OutOrStdout())
			for _, warning := range p.Warnings {
				cmd.PrintErrln("warning:", warning)
			}
		}
		for _, r := range reports {
			if err = errors.Join(err, r.Err()); !*asJSON {
				printNotes(cmd, r.Notes)
				fmt.Fprintf(cmd.OutOrStdout(), "%s: %s.\n", r.File, r.Summary)
			}
		}
		if err == nil && *strict && len(p.Warnings) > 0 {
			return errors.New("the policy has warnings, and --strict allows none")
		}
		return err
	}
	return cmd
}

// checkKeyFile passes a file that cannot be read, since a policy is often checked away from where it runs.
func checkKeyFile(p *policy.Policy) error {
	if p.JWT == nil || p.JWT.KeyFile == "" {
		return nil
	}
	_, err := token.New(p, nil, slog.Default())
	if errors.Is(err, fs.ErrNotExist) || errors.Is(err, fs.ErrPermission) {
		return nil
	}
	return err
}

// comparisonFlags adds the flags that hold a policy against other files, and returns the step that does so.
func comparisonFlags(cmd *cobra.Command) func(*policy.Policy) ([]*importer.Report, error) {
	flags := cmd.Flags()
	wrangler := flags.StringArray("wrangler", nil, "fail unless the limits agree with the bindings in this Wrangler `file`")
	env := flags.String("env", "", "with --wrangler: only this environment")
	openapi := flags.StringArray("openapi", nil, "fail unless each operation in this OpenAPI `file` meets a limit or is exempted")
	server := flags.String("server", "", "with --openapi: the `URL` that its paths are under, in place of its servers")
	return func(p *policy.Policy) (reports []*importer.Report, err error) {
		if *env != "" && len(*wrangler) == 0 {
			return nil, errors.New("--env chooses an environment of a Wrangler file: name one with --wrangler")
		} else if *server != "" && len(*openapi) == 0 {
			return nil, errors.New("--server replaces the servers of an OpenAPI file: name one with --openapi")
		}
		add := func(r *importer.Report, failure error) { reports, err = append(reports, r), errors.Join(err, failure) }
		for _, file := range *wrangler {
			add(importer.CheckWrangler(p, file, *env))
		}
		for _, file := range *openapi {
			add(importer.CheckOpenAPI(p, file, *server))
		}
		return reports, err
	}
}

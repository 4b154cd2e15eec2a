package main

import (
	"github.com/spf13/cobra"

	"github.com/weir/weir/internal/inspect"
	"github.com/weir/weir/internal/policy"
)

func explainCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "explain METHOD URL",
		Short: "Show which routes and limits a request would meet, and why",
		Long:  "Show which routes and limits a request would meet, and why. Nothing is sent or charged, and no credential is checked.",
		Example: `  weir explain GET https://api.example.com/things -H 'X-Tenant: acme'
  weir explain POST /login -d '{"username":"ann"}' --peer 203.0.113.7
  weir explain POST /v1/execute --as tenant=acme,tier=pro`,
		Args: cobra.ExactArgs(2),
	}
	var request inspect.Request
	flags, asJSON := cmd.Flags(), jsonFlag(cmd)
	flags.StringArrayVarP(&request.Headers, "header", "H", nil, "a header, as 'Name: value'; may be repeated")
	flags.StringVarP(&request.Body, "data", "d", "", "the body")
	flags.StringVar(&request.Peer, "peer", "127.0.0.1", "the address that the connection comes from")
	flags.StringToStringVar(&request.Given, "as", nil, "attributes that a credential or the application would supply, as name=value")
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		p, err := policy.Load(policyPath(cmd))
		if err != nil {
			return err
		}
		request.Method, request.URL = args[0], args[1]
		explanation, err := inspect.Explain(p, request)
		if err != nil {
			return err
		}
		if *asJSON {
			return printJSON(cmd, explanation)
		}
		return explanation.Print(cmd.OutOrStdout())
	}
	return cmd
}

package main

import (
	"io"
	"net/http"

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
		Args: withUsage(cobra.ExactArgs(2)),
	}
	var request inspect.Request
	flags, asJSON := cmd.Flags(), jsonFlag(cmd)
	headers, addBody := headerFlag(cmd), dataFlag(cmd)
	flags.StringVar(&request.Peer, "peer", "127.0.0.1", "the address that the connection comes from")
	flags.StringToStringVar(&request.Given, "as", nil, "attributes that a credential or the application would supply, as `name=value`")
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		p, err := policy.Load(policyPath(cmd))
		if err != nil {
			return err
		}
		request.Method, request.URL = args[0], args[1]
		if err := describe(&request, *headers, addBody); err != nil {
			return err
		}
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

// describe gives q the headers and body that weir call would send for the same flags.
func describe(q *inspect.Request, headers []string, addBody func(*http.Request) error) (err error) {
	sent := &http.Request{Body: http.NoBody}
	if sent.Header, err = parseHeaders(headers); err != nil {
		return err
	}
	if err := addBody(sent); err != nil {
		return err
	}
	defer sent.Body.Close()
	for name, values := range sent.Header {
		for _, value := range values {
			q.Headers = append(q.Headers, name+": "+value)
		}
	}
	body, err := io.ReadAll(sent.Body)
	q.Body = string(body)
	return err
}

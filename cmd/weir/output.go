package main

import (
	"encoding/json"
	"encoding/json/jsontext"
	jsonv2 "encoding/json/v2"

	"github.com/spf13/cobra"
)

// jsonFlag adds --json to a command that prints data.
func jsonFlag(cmd *cobra.Command) *bool { return cmd.Flags().Bool("json", false, "print JSON") }

// printJSON writes v as it is encoded, so a long report is never held whole.
func printJSON(cmd *cobra.Command, v any) error {
	enc := jsontext.NewEncoder(cmd.OutOrStdout(), json.DefaultOptionsV1(), jsontext.EscapeForHTML(false), jsontext.WithIndent("  "))
	return jsonv2.MarshalEncode(enc, v)
}

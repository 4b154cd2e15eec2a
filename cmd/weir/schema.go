package main

import (
	"io"

	"github.com/spf13/cobra"

	"github.com/weir/weir/internal/policy"
)

func schemaCommand() *cobra.Command {
	return &cobra.Command{
		Use: "schema", Short: "Print the JSON Schema of a policy, for editors", Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			_, err := io.WriteString(cmd.OutOrStdout(), policy.Schema)
			return err
		},
	}
}

package main

import (
	"fmt"
	"io"
	"strconv"
	"strings"

	"github.com/spf13/cobra"

	"github.com/weir/weir/internal/admin"
	"github.com/weir/weir/internal/records"
)

func idempotencyCommand() *cobra.Command {
	list := &cobra.Command{Use: "list", Short: "List the keys whose outcome is unknown", Args: noArgs}
	tenant := list.Flags().String("tenant", "", "list only this tenant's")
	release := &cobra.Command{
		Use: "release ID", Short: "Free such a key, so that its next request makes the call", Args: withUsage(cobra.ExactArgs(1)),
		Long: "Free a key whose outcome is unknown, so that its next request makes the call.\n" +
			"First check with the upstream that the work was not done. ID is the record that the outcome_unknown answer names.",
	}
	return group("idempotency", "Find and release idempotency keys whose outcome is unknown",
		listing(list, tenant, (*admin.Operator).ListUnknown, "ID\tTENANT\tROUTE\tCLAIMED\tEXPIRES", func(c records.UnknownCall) []string {
			printable := strings.Trim(strconv.Quote(c.Tenant), `"`) // a caller may have chosen it
			return []string{c.ID.String(), printable, c.Route, moment(c.ClaimedAt), moment(c.ExpiresAt)}
		}),
		operation(release,
			func(w io.Writer, r admin.Released) { fmt.Fprintln(w, "released", r.ID) },
			func(o *admin.Operator, args []string) (admin.Released, error) {
				return o.Release(release.Context(), args[0])
			}))
}

package main

import (
	"bytes"
	"cmp"
	"fmt"
	"io"
	"os"
	"strings"

	"github.com/spf13/cobra"

	"github.com/weir/weir/internal/admin"
)

// largestImport is some six million keys.
const largestImport = 512 << 20

const endUsage = "a duration such as 90d, a date, an RFC 3339 time, or never"

func recordCommands() []*cobra.Command {
	return []*cobra.Command{
		group("keys", "Hand out, change and revoke API keys",
			keysCreate(), keysList(), keysShow(), keysUpdate(), keysRotate(), keysRevoke(), keysImport()),
		overrideCommand(),
		idempotencyCommand(),
		auditCommand(),
	}
}

func keysCreate() *cobra.Command {
	var n admin.NewKey
	cmd := &cobra.Command{
		Use: "create --tenant T", Short: "Make a key, and show its secret once", Args: noArgs,
		Example: "  weir keys create --tenant acme --tier pro --scope execute:write --expires 90d",
	}
	f := cmd.Flags()
	f.StringVar(&n.Tenant, "tenant", "", "the customer that the key belongs to (required)")
	f.StringVar(&n.User, "user", "", "the user within that tenant (default: the key itself)")
	f.StringVar(&n.Name, "name", "", "a label for lists")
	f.StringVar(&n.Tier, "tier", "", "a tier that the policy declares")
	f.StringSliceVar(&n.Scopes, "scope", nil, "a scope to grant; repeat it for more")
	f.StringVar(&n.Expires, "expires", "", endUsage)
	return operation(cmd, printKey, func(o *admin.Operator, _ []string) (admin.Key, error) { return o.CreateKey(cmd.Context(), n) })
}

func keysList() *cobra.Command {
	cmd := &cobra.Command{Use: "list", Short: "List keys, oldest first", Args: noArgs}
	tenant := cmd.Flags().String("tenant", "", "list only this tenant's")
	return listing(cmd, tenant, (*admin.Operator).ListKeys, "ID\tENDS IN\tSTATUS\tTENANT\tUSER\tTIER\tSCOPES\tEXPIRES\tLAST USED\tNAME",
		func(k admin.Key) []string {
			return []string{k.ID, k.Last4, k.Status, k.Tenant, k.User, k.Tier, strings.Join(k.Scopes, ","), moment(k.Expires), moment(k.LastUsed), k.Name}
		})
}

func keysShow() *cobra.Command {
	cmd := &cobra.Command{Use: "show ID", Short: "Show one key", Args: withUsage(cobra.ExactArgs(1))}
	return operation(cmd, printKey, func(o *admin.Operator, args []string) (admin.Key, error) { return o.Key(cmd.Context(), args[0]) })
}

func keysUpdate() *cobra.Command {
	cmd := &cobra.Command{
		Use: "update ID", Short: "Change a key's tier, scopes, expiry or name", Args: withUsage(cobra.ExactArgs(1)),
		Example: "  weir keys update key_… --tier pro",
	}
	f := cmd.Flags()
	name, tier := f.String("name", "", "a label for lists"), f.String("tier", "", `a tier that the policy declares, or "" for none`)
	scopes := f.StringSlice("scope", nil, `the scopes in place of the present ones; repeat it for more, or "" for none`)
	expires := f.String("expires", "", endUsage)
	return operation(cmd, printKey, func(o *admin.Operator, args []string) (admin.Key, error) {
		return o.UpdateKey(cmd.Context(), args[0], admin.KeyChange{
			Name: ifGiven(cmd, "name", name), Tier: ifGiven(cmd, "tier", tier),
			Scopes: ifGiven(cmd, "scope", scopes), Expires: ifGiven(cmd, "expires", expires),
		})
	})
}

func ifGiven[T any](cmd *cobra.Command, flag string, value *T) *T {
	if cmd.Flags().Changed(flag) {
		return value
	}
	return nil
}

func keysRotate() *cobra.Command {
	var r admin.Rotation
	cmd := &cobra.Command{Use: "rotate ID", Short: "Give a key a new secret; its ID and counters stay", Args: withUsage(cobra.ExactArgs(1))}
	cmd.Flags().StringVar(&r.Overlap, "overlap", admin.DefaultOverlap, "how long the old secret goes on working; 0s if it has leaked")
	cmd.Flags().StringVar(&r.Expires, "expires", "", "a new expiry: "+endUsage)
	return operation(cmd, printKey, func(o *admin.Operator, args []string) (admin.Key, error) {
		return o.RotateKey(cmd.Context(), args[0], r)
	})
}

func keysRevoke() *cobra.Command {
	var r admin.Revocation
	cmd := &cobra.Command{Use: "revoke ID", Short: "End a key for good", Args: withUsage(cobra.ExactArgs(1))}
	cmd.Flags().BoolVar(&r.OldSecrets, "old-secrets", false, "end only the secrets that were rotated out")
	cmd.Flags().StringVar(&r.Reason, "reason", "", "why, for the audit trail")
	return operation(cmd, printKey, func(o *admin.Operator, args []string) (admin.Key, error) {
		return o.RevokeKey(cmd.Context(), args[0], r)
	})
}

func keysImport() *cobra.Command {
	cmd := &cobra.Command{
		Use: "import FILE", Short: "Add existing keys by their hashes", Args: withUsage(cobra.ExactArgs(1)),
		Long: "Add existing keys from a CSV file, or from standard input if FILE is -.\n\n" +
			"The first line names the columns: sha256 and tenant, and any of user, name, tier,\n" +
			"scopes (with spaces between), expires and last4. If a row is wrong, nothing is added.\n" +
			"A hash that is already known is left alone, so a file can be imported twice.",
	}
	report := func(w io.Writer, done admin.Imported) {
		fmt.Fprintf(w, "%d added, %d already known\n", done.Added, done.Known)
	}
	return operation(cmd, report, func(o *admin.Operator, args []string) (admin.Imported, error) {
		in, tooLarge := cmd.InOrStdin(), fmt.Errorf("%s is larger than 512 MiB; import it in parts", args[0])
		var text bytes.Buffer
		if args[0] != "-" {
			f, err := os.Open(args[0])
			if err != nil {
				return admin.Imported{}, err
			}
			defer f.Close()
			info, err := f.Stat()
			if err != nil || info.Size() > largestImport {
				return admin.Imported{}, cmp.Or(err, tooLarge)
			}
			in = f
			text.Grow(int(info.Size()) + bytes.MinRead)
		}
		if n, err := text.ReadFrom(io.LimitReader(in, largestImport+1)); err != nil || n > largestImport {
			return admin.Imported{}, cmp.Or(err, tooLarge)
		}
		return o.ImportCSV(cmd.Context(), args[0], text.Bytes())
	})
}

func printKey(w io.Writer, k admin.Key) {
	printFields(w, "id", k.ID, "key", k.Secret, "ends in", k.Last4, "status", k.Status, "name", k.Name, "tenant", k.Tenant, "user", k.User,
		"tier", k.Tier, "scopes", strings.Join(k.Scopes, " "), "created", moment(k.Created), "expires", moment(k.Expires),
		"revoked", moment(k.Revoked), "last used", moment(k.LastUsed), "overlap ends", moment(k.OverlapEnds))
	if k.Secret != "" {
		fmt.Fprintln(w, "\nCopy the key now. Weir keeps only its hash, and cannot show it again.")
	}
}

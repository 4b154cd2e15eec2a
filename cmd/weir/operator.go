package main

import (
	"bufio"
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"log/slog"
	"os"
	"os/user"
	"slices"
	"strings"
	"text/tabwriter"
	"time"

	"github.com/spf13/cobra"

	"github.com/weir/weir/internal/admin"
	"github.com/weir/weir/internal/mirror"
	"github.com/weir/weir/internal/policy"
	"github.com/weir/weir/internal/records"
	"github.com/weir/weir/sqlstore"
)

// group returns a command that only holds others, and fails on a name that is none of them.
func group(name, short string, commands ...*cobra.Command) *cobra.Command {
	cmd := &cobra.Command{Use: name, Short: short, Args: noArgs, RunE: func(cmd *cobra.Command, _ []string) error { return cmd.Help() }}
	cmd.AddCommand(commands...)
	return cmd
}

// noArgs is cobra.NoArgs, but does not repeat the argument, which may be a secret.
func noArgs(cmd *cobra.Command, args []string) error {
	if len(args) > 0 {
		return fmt.Errorf("unexpected argument; see %s --help", cmd.CommandPath())
	}
	return nil
}

// operate runs f on the policy's database itself, so it needs no running server.
func operate(cmd *cobra.Command, f func(*admin.Operator) error) error {
	p, err := policy.Load(policyPath(cmd))
	if err != nil {
		return err
	}
	name := "unknown"
	if u, err := user.Current(); err == nil {
		name = u.Username
	}
	host, _ := os.Hostname()
	var store records.Store
	defer func() {
		if store != nil {
			_ = store.Close() // every change is already on disk
		}
	}()
	return f(&admin.Operator{Policy: p, Actor: "cli " + name + "@" + host, Records: func(create bool) (_ records.Store, err error) {
		if store == nil && (create || mirror.Exists(p)) {
			if err = becomeOwner(p); err == nil {
				store, err = sqlstore.Open(p, slog.New(slog.DiscardHandler))
			}
		}
		return store, err
	}})
}

// operation completes a command that does one thing and prints the result.
func operation[T any](cmd *cobra.Command, show func(io.Writer, T), do func(o *admin.Operator, args []string) (T, error)) *cobra.Command {
	asJSON := jsonFlag(cmd)
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		return operate(cmd, func(o *admin.Operator) error {
			result, err := do(o, args)
			if err != nil {
				return err
			} else if *asJSON {
				return printJSON(cmd, result)
			}
			out := bufio.NewWriter(cmd.OutOrStdout())
			show(out, result)
			return out.Flush()
		})
	}
	return cmd
}

type lister[T any] func(o *admin.Operator, ctx context.Context, filter string, p records.Page) (admin.Page[T], error)

// listing completes a command that prints a whole list, with one page in memory at a time.
func listing[T any](cmd *cobra.Command, filter *string, list lister[T], heading string, row func(T) []string) *cobra.Command {
	asJSON := jsonFlag(cmd)
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		return operate(cmd, func(o *admin.Operator) error {
			out := bufio.NewWriter(cmd.OutOrStdout())
			table, separator := tabwriter.NewWriter(out, 0, 0, 2, ' ', 0), ""
			if *asJSON {
				fmt.Fprint(out, "[")
			} else {
				fmt.Fprintln(table, heading)
			}
			for after, more := "", true; more; more = after != "" {
				page, err := list(o, cmd.Context(), *filter, records.Page{After: after, Size: admin.LargestPage})
				if err != nil {
					return err
				}
				for _, item := range page.Items {
					if *asJSON {
						text, _ := json.Marshal(item) // it is plain data
						fmt.Fprintf(out, "%s\n  %s", separator, text)
						separator = ","
						continue
					}
					cells := row(item)
					for i := range cells {
						cells[i] = cmp.Or(cells[i], "-")
					}
					fmt.Fprintln(table, strings.Join(cells, "\t"))
				}
				if err := table.Flush(); err != nil {
					return err
				}
				after = page.Next
			}
			if *asJSON {
				fmt.Fprintln(out, "\n]")
			}
			return out.Flush()
		})
	}
	return cmd
}

func auditCommand() *cobra.Command {
	cmd := &cobra.Command{Use: "audit", Short: "List the changes to keys and overrides, newest first", Args: noArgs}
	subject := cmd.Flags().String("subject", "", "list only those to the key or override with this ID")
	return listing(cmd, subject, (*admin.Operator).Audit, "WHEN\tWHO\tACTION\tSUBJECT\tDETAIL", func(e records.Event) []string {
		return []string{moment(e.At), e.Actor, e.Action, e.Subject, e.Detail}
	})
}

// printFields prints labels and values, leaving out the pairs whose value is empty.
func printFields(w io.Writer, pairs ...string) {
	for pair := range slices.Chunk(pairs, 2) {
		if pair[1] != "" {
			fmt.Fprintf(w, "%-13s %s\n", pair[0], pair[1])
		}
	}
}

func moment(t time.Time) string {
	if t.IsZero() {
		return ""
	}
	return t.Format(time.RFC3339)
}

package main

import (
	"context"
	"errors"
	"io"
	"maps"
	"slices"
	"strconv"
	"strings"

	"github.com/spf13/cobra"

	"github.com/weir/weir/internal/admin"
	"github.com/weir/weir/internal/override"
	"github.com/weir/weir/internal/policy"
)

func overrideCommand() *cobra.Command {
	var e admin.Exception
	set := onCaller("set", "Give one caller its own numbers", &e, (*admin.Operator).SetOverride)
	set.Example = "  weir override set calls tenant=acme --rate 600/1m --burst 100 --ends 7d --reason launch"
	f := set.Flags()
	f.StringVar(&e.Numbers.Rate, "rate", "", "a bucket's rate, such as 600/1m")
	f.StringVar(&e.Numbers.Burst, "burst", "", "a bucket's burst")
	f.StringVar(&e.Numbers.GrowStep, "grow-step", "", "the step by which a bucket's rate grows")
	f.StringVar(&e.Numbers.GrowMax, "grow-max", "", "the highest rate that a bucket grows to")
	f.StringVar(&e.Numbers.Limit, "limit", "", "the limit of a window or of concurrency")
	f.StringVar(&e.Numbers.Period, "period", "", "a window's period")

	block := onCaller("block", "Refuse one caller wherever a limit applies", &e, (*admin.Operator).Block)
	for _, cmd := range []*cobra.Command{set, block} {
		cmd.Flags().StringVar(&e.Ends, "ends", "", endUsage)
	}
	remove := onCaller("clear", "Remove a caller's numbers and block", &e, func(o *admin.Operator, ctx context.Context, e admin.Exception) (admin.Override, error) {
		if override.IsID(e.Limit) && o.Policy.Limit(e.Limit) == nil {
			return o.ClearOverrideID(ctx, e.Limit, e.Reason)
		}
		return o.ClearOverride(ctx, e.Target)
	})
	remove.Example = "  weir override clear calls tenant=acme\n  weir override clear ID"

	list := &cobra.Command{Use: "list", Short: "List the numbers and blocks in force", Args: noArgs}
	limit := list.Flags().String("limit", "", "list only those of the limit with this name")
	listing(list, limit, (*admin.Operator).ListOverrides, "ID\tLIMIT\tCALLER\tNUMBERS\tBLOCKED", func(o admin.Override) []string {
		return []string{o.ID, limitText(o), callerText(o), numbersText(o), blockText(o)}
	})
	return group("override", "Change one caller's numbers, block it or reset it", set, list, remove, block,
		onCaller("unblock", "End a block, and leave the caller's numbers", &e, onTarget((*admin.Operator).Unblock)),
		onCaller("reset", "Give one caller a fresh balance", &e, onTarget((*admin.Operator).Reset)))
}

type overrideChange func(*admin.Operator, context.Context, admin.Exception) (admin.Override, error)

func onTarget(change func(*admin.Operator, context.Context, admin.Target) (admin.Override, error)) overrideChange {
	return func(o *admin.Operator, ctx context.Context, e admin.Exception) (admin.Override, error) {
		return change(o, ctx, e.Target)
	}
}

// onCaller returns a command whose arguments name a limit and one of its callers.
func onCaller(verb, short string, e *admin.Exception, change overrideChange) *cobra.Command {
	cmd := &cobra.Command{Use: verb + " LIMIT ATTRIBUTE=VALUE...", Short: short, Args: withUsage(cobra.MinimumNArgs(1))}
	cmd.Flags().StringVar(&e.Reason, "reason", "", "why, for lists and the audit trail")
	return operation(cmd, printOverride, func(o *admin.Operator, args []string) (admin.Override, error) {
		e.Limit, e.Caller = args[0], map[string]string{}
		for _, arg := range args[1:] {
			name, value, ok := strings.Cut(arg, "=")
			if _, twice := e.Caller[name]; !ok || twice {
				return admin.Override{}, errors.New("name the caller as attribute=value, such as tenant=acme, once for each attribute in the limit's per")
			}
			e.Caller[name] = value
		}
		return change(o, cmd.Context(), *e)
	})
}

func printOverride(w io.Writer, o admin.Override) {
	numbers := numbersText(o)
	if numbers == "" {
		numbers = "as in the policy"
	}
	printFields(w, "id", o.ID, "limit", limitText(o), "caller", callerText(o), "numbers", numbers,
		"blocked", blockText(o), "resets", strings.TrimPrefix(strconv.FormatInt(o.Resets, 10), "0"))
}

func limitText(o admin.Override) string {
	if !o.Applies {
		return o.Limit + " (changed or gone: not applied)"
	}
	return o.Limit
}

func callerText(o admin.Override) string {
	var pairs []string
	for _, name := range slices.Sorted(maps.Keys(o.Caller)) {
		pairs = append(pairs, name+"="+o.Caller[name])
	}
	return strings.Join(pairs, " ")
}

func numbersText(o admin.Override) string {
	n := o.Numbers
	if n == (policy.Numbers{}) {
		return ""
	}
	return phrase("rate ", n.Rate, "burst ", n.Burst, "growing by ", n.GrowStep, "growing to ", n.GrowMax,
		"limit ", n.Limit, "period ", n.Period, "until ", moment(o.Ends), "reason: ", o.Reason)
}

func blockText(o admin.Override) string {
	if o.Block == nil {
		return ""
	}
	return phrase("", "yes", "until ", moment(o.Block.Ends), "reason: ", o.Block.Reason)
}

// phrase joins labels and values, leaving out the pairs whose value is empty.
func phrase(pairs ...string) string {
	var parts []string
	for pair := range slices.Chunk(pairs, 2) {
		if pair[1] != "" {
			parts = append(parts, pair[0]+pair[1])
		}
	}
	return strings.Join(parts, ", ")
}

package main

import (
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/weir/weir/internal/policy"
)

// durationFlag adds a flag that is spelled as a duration in a policy is, and so
// takes days and cannot be negative. What d holds now is its default.
func durationFlag(cmd *cobra.Command, d *time.Duration, name, usage string) {
	cmd.Flags().Var(duration{d: d}, name, usage)
}

// offsetFlag is durationFlag for one that may have a minus sign.
func offsetFlag(cmd *cobra.Command, d *time.Duration, name, usage string) {
	cmd.Flags().Var(duration{d: d, signed: true}, name, usage)
}

type duration struct {
	d      *time.Duration
	signed bool
}

func (duration) Type() string { return "duration" }

func (f duration) Set(text string) (err error) {
	sign := time.Duration(1)
	if rest, negative := strings.CutPrefix(text, "-"); negative && f.signed {
		text, sign = rest, -1
	}
	*f.d, err = policy.ParseDuration(text)
	*f.d *= sign
	return err
}

// String is empty for zero, so that the help shows no default.
func (f duration) String() string {
	switch d := *f.d; {
	case d < 0:
		return "-" + policy.FormatDuration(-d)
	case d > 0:
		return policy.FormatDuration(d)
	}
	return ""
}

package main

import (
	"strings"
	"testing"
	"time"

	"github.com/spf13/cobra"
)

func TestDurationFlagsAreSpelledAsInAPolicy(t *testing.T) {
	cmd, wait, skew := new(cobra.Command), 90*time.Second, time.Duration(0)
	durationFlag(cmd, &wait, "wait", "")
	offsetFlag(cmd, &skew, "skew", "")
	if usage := cmd.Flags().FlagUsages(); strings.Count(usage, "default") != 1 || !strings.Contains(usage, "(default 1m30s)") {
		t.Errorf("only --wait has a default, but the help is:\n%s", usage)
	}
	if err := cmd.ParseFlags([]string{"--wait", "1d", "--skew", "-1d2h"}); err != nil || wait != 24*time.Hour || skew != -26*time.Hour {
		t.Errorf("got %v and %v, %v", wait, skew, err)
	}
	if err := cmd.ParseFlags([]string{"--wait", "0"}); err != nil || wait != 0 {
		t.Errorf("got %v, %v", wait, err)
	}
	for _, bad := range []string{"-1s", "30", "1M"} {
		if cmd.ParseFlags([]string{"--wait", bad}) == nil {
			t.Errorf("--wait took %s", bad)
		}
	}
}

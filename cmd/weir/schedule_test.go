package main

import (
	"bytes"
	"errors"
	"os/exec"
	"strings"
	"testing"
	"testing/synctest"
	"time"
)

func TestScheduleWaitsRunsTheCommandAndPassesOnItsExitCode(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var stdout, stderr bytes.Buffer
		cmd := scheduleCommand()
		cmd.SilenceUsage, cmd.SilenceErrors = true, true
		cmd.SetOut(&stdout)
		cmd.SetErr(&stderr)
		cmd.SetArgs([]string{"--every", "day", "acme-export", "--", "sh", "-c", "echo ran; exit 3"})
		exit, ok := errors.AsType[*exec.ExitError](cmd.ExecuteContext(t.Context()))
		if !ok || exit.ExitCode() != 3 || stdout.String() != "ran\n" || !strings.Contains(stderr.String(), "2000-01-01T03:49:29-05:00") {
			t.Errorf("%v: %q, %q", exit, &stdout, &stderr)
		}
		if want := time.Date(2000, 1, 1, 8, 49, 29, 0, time.UTC); !time.Now().Equal(want) {
			t.Errorf("ran at %v", time.Now())
		}
	})
}

package main

import (
	"context"
	"errors"
	"fmt"
	"os/exec"
	"strconv"
	"strings"
	"syscall"
	"time"

	"github.com/spf13/cobra"

	"github.com/weir/weir/client"
	"github.com/weir/weir/internal/policy"
)

func scheduleCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "schedule [flags] NAME [-- COMMAND...]",
		Short: "Pick quiet, jittered run times for a periodic job",
		Long: `Pick quiet, jittered run times for a periodic job. NAME decides them, so include
what sets your job apart from other people's. With a command, wait for the next
time and run it.`,
		Example: `  weir schedule acme-roster-sync
  weir schedule --every day --cron acme-export
  weir schedule --every day --repeat acme-export -- ./export.sh`,
	}
	flags, asJSON := cmd.Flags(), jsonFlag(cmd)
	every := flags.String("every", "hour", "the `period`: hour, day, 30m, or hours that divide a day, such as 6h")
	minutes := flags.StringSlice("minutes", []string{"10-20", "40-50"}, "the `ranges` of minutes past the hour to run in")
	busy := flags.StringSlice("busy", []string{"06:00-14:00"}, "the `ranges` of the day that a daily job keeps out of, or none")
	zone := flags.String("zone", "America/New_York", "the time `zone` of those ranges")
	count := flags.IntP("count", "n", 5, "how many times to print")
	from := flags.String("from", "", "print the times after this `time`, such as 2027-03-14T00:00:00Z (default now)")
	cron := flags.Bool("cron", false, "print a cron line")
	repeat := flags.Bool("repeat", false, "run the command at every run time, not only the next")
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		if dash := cmd.ArgsLenAtDash(); dash > 1 || dash == 0 || dash < 0 && len(args) != 1 {
			return errors.New("give the job one name, and put -- before a command: weir schedule NAME [-- COMMAND...]")
		}
		o, err := scheduleOptions(*every, *zone, *minutes, *busy)
		if err != nil {
			return err
		}
		s, err := client.NewSchedule(args[0], o)
		at, command := time.Now(), args[1:]
		switch {
		case err != nil:
			return err
		case len(command) > 0 && (*cron || *asJSON || *from != ""):
			return errors.New("--cron, --json and --from are for printing: leave them out to run a command")
		case len(command) > 0:
			return runOnSchedule(cmd, s, command, *repeat)
		case *repeat:
			return errors.New("--repeat needs a command: weir schedule --repeat NAME -- COMMAND")
		case *count < 1 || *count > 10_000:
			return errors.New("--count must be from 1 to 10000")
		case *from != "":
			if at, err = time.Parse(time.RFC3339, *from); err != nil {
				return fmt.Errorf("--from %q must be a time such as 2027-03-14T00:00:00Z", *from)
			}
		}
		times := make([]string, *count)
		for i := range times {
			at = s.Next(at)
			times[i] = at.Format(time.RFC3339)
		}
		switch {
		case *asJSON:
			return printJSON(cmd, map[string]any{"name": args[0], "zone": o.Zone.String(), "cron": s.Cron(), "times": times})
		case *cron && o.Zone == time.Local:
			times = []string{s.Cron()}
		case *cron:
			times = []string{"CRON_TZ=" + o.Zone.String(), s.Cron()}
		}
		_, err = fmt.Fprintln(cmd.OutOrStdout(), strings.Join(times, "\n"))
		return err
	}
	return cmd
}

func scheduleOptions(every, zone string, minutes, busy []string) (o client.ScheduleOptions, err error) {
	switch strings.ToLower(every) {
	case "hour", "hourly":
		o.Every = time.Hour
	case "day", "daily":
		o.Every = 24 * time.Hour
	default:
		if o.Every, err = policy.ParseDuration(every); err != nil || o.Every == 0 {
			return o, fmt.Errorf("--every %q must be hour, day, or a period such as 30m or 6h", every)
		}
	}
	if o.Zone, err = time.LoadLocation(zone); err != nil {
		return o, fmt.Errorf("--zone %q must be a time zone such as Europe/Paris or UTC", zone)
	}
	var ok bool
	if o.Minutes, ok = parseSpans(minutes, time.Minute); !ok {
		return o, fmt.Errorf("--minutes %q must be ranges such as 10-20,40-50", strings.Join(minutes, ","))
	}
	if len(busy) == 1 && busy[0] == "none" {
		busy = nil
	}
	if o.Busy, ok = parseSpans(busy, time.Hour); !ok {
		return o, fmt.Errorf("--busy %q must be ranges such as 06:00-14:00, or none", strings.Join(busy, ","))
	}
	return o, nil
}

// parseSpans reads ranges such as 10-20 or, where the unit is an hour, 06:30-14:00.
func parseSpans(texts []string, unit time.Duration) (spans []client.Span, ok bool) {
	ok = true
	point := func(text string) time.Duration {
		whole, part, hasPart := strings.Cut(strings.TrimSpace(text), ":")
		n, err := strconv.ParseUint(whole, 10, 8)
		m, partErr := strconv.ParseUint(part, 10, 8)
		ok = ok && err == nil && (!hasPart || unit == time.Hour && partErr == nil && m < 60)
		return time.Duration(n)*unit + time.Duration(m)*time.Minute
	}
	spans = []client.Span{}
	for _, text := range texts {
		from, to, _ := strings.Cut(text, "-")
		spans = append(spans, client.Span{From: point(from), To: point(to)})
	}
	return spans, ok
}

// runOnSchedule never overlaps runs: one that outlasts its period makes the next be skipped.
func runOnSchedule(cmd *cobra.Command, s *client.Schedule, args []string, repeat bool) error {
	if _, err := exec.LookPath(args[0]); err != nil { // say so now, not at four in the morning
		return err
	}
	for {
		cmd.PrintErrln("next run at", s.Next(time.Now()).Format(time.RFC3339))
		if _, err := s.Wait(cmd.Context()); err != nil {
			if repeat {
				return nil
			}
			return errors.New("stopped before the run")
		}
		if err := childCommand(cmd.Context(), cmd, args).Run(); !repeat {
			return err
		} else if err != nil {
			cmd.PrintErrf("%s: %v\n", args[0], err)
		}
	}
}

// childCommand prepares a user's command. When ctx ends it gets SIGTERM, and ten seconds to go.
func childCommand(ctx context.Context, cmd *cobra.Command, args []string) *exec.Cmd {
	child := exec.CommandContext(ctx, args[0], args[1:]...)
	child.Stdin, child.Stdout, child.Stderr = cmd.InOrStdin(), cmd.OutOrStdout(), cmd.ErrOrStderr()
	child.Cancel, child.WaitDelay = func() error { return child.Process.Signal(syscall.SIGTERM) }, 10*time.Second
	return child
}

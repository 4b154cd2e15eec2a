// Package simulate replays access logs through the real engine, on the logs' own clock.
//
// One goroutine reads and orders the lines while another replays them. Each
// policy gets its own engine, with counters in memory whatever the policy says.
// A call that is admitted goes on a heap until the log's clock reaches its next
// top-up or its end, so holds, debt and concurrency behave as they would live.
package simulate

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/weir/weir/internal/alias"
	"github.com/weir/weir/internal/logfile"
	"github.com/weir/weir/internal/policy"
)

// shownSkips is how many unreadable lines a report shows.
const shownSkips = 10

// Options says what to simulate.
type Options struct {
	Policy *policy.Policy
	// Other, if not nil, is replayed beside it.
	Other *policy.Policy
	// Host is that of a request whose line names none.
	Host string
	// Attributes names, by attribute, the field of the log that holds it.
	Attributes   map[string]string
	DurationUnit time.Duration
	// Spare, if not 0, asks for the numbers that would refuse nothing to that share of callers.
	Spare float64
	// Top is how many callers to list.
	Top int
}

// Run replays the logs.
func Run(ctx context.Context, sources []logfile.Source, o Options) (*Report, error) {
	policies := []*policy.Policy{o.Policy}
	if o.Other != nil {
		policies = append(policies, o.Other)
	}
	fields, err := wantedFields(policies, o.Attributes)
	if err != nil {
		return nil, err
	}
	report := &Report{SkippedLines: []logfile.Skip{}}
	skip := func(s logfile.Skip) {
		if report.Skipped++; report.Skipped <= shownSkips {
			if !alias.Plain(o.Policy, s.Text) {
				s.Text = ""
			}
			report.SkippedLines = append(report.SkippedLines, s)
		}
	}
	batches := make(chan []logfile.Entry, 1)
	group, ctx := errgroup.WithContext(ctx)
	group.Go(func() error {
		defer close(batches)
		return logfile.Read(sources, logfile.Options{Fields: fields, DurationUnit: o.DurationUnit}, skip, func(batch []logfile.Entry) error {
			select {
			case batches <- batch:
				return ctx.Err()
			case <-ctx.Done():
				return ctx.Err()
			}
		})
	})
	s := &session{options: o, policies: policies}
	defer s.close()
	group.Go(func() error {
		for batch := range batches {
			for i := range batch {
				if err := s.replay(&batch[i]); err != nil {
					return err
				}
			}
		}
		return nil
	})
	if err := group.Wait(); err != nil {
		return nil, err
	}
	if s.requests == 0 && report.Skipped > 0 {
		first := report.SkippedLines[0]
		return nil, fmt.Errorf("%s:%d: %s; none of the %d lines could be read", first.File, first.Line, first.Reason, report.Skipped)
	} else if s.requests == 0 {
		return nil, errors.New("the log is empty")
	}
	s.report(report)
	return report, nil
}

// wantedFields lists what the policies can use of a line.
func wantedFields(policies []*policy.Policy, named map[string]string) (map[string]logfile.Value, error) {
	fields := map[string]logfile.Value{}
	header := func(name string) { fields[logfile.HeaderField(name)] = logfile.Value{Kind: logfile.Header, Name: name} }
	for _, p := range policies {
		if len(p.TrustedProxies) > 0 {
			header(p.ClientIPHeader)
		}
		for _, a := range p.Attributes[policy.AttrTenant:] {
			switch fields[a.Name] = (logfile.Value{Kind: logfile.Attribute, Name: a.Name}); a.Source {
			case policy.FromHeader:
				header(a.Field)
			case policy.FromCookie:
				header("Cookie")
			}
		}
		for _, l := range p.Limits {
			if l.Unit != policy.UnitRequests && l.Unit != policy.UnitTime {
				fields[l.Unit] = logfile.Value{Kind: logfile.Cost, Name: l.Unit}
			}
		}
	}
	fields["remote_user"] = fields["user"]
	for name, field := range named {
		name = strings.ToLower(name)
		if policies[0].Attribute(name) == nil && policies[len(policies)-1].Attribute(name) == nil {
			return nil, fmt.Errorf("--attribute: the policy has no attribute %q", name)
		}
		fields[strings.ToLower(field)] = logfile.Value{Kind: logfile.Attribute, Name: name}
	}
	return fields, nil
}

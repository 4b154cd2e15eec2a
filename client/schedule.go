package client

import (
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/binary"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"
	_ "time/tzdata" // the default zone must load on a machine with no zone files

	"github.com/weir/weir/internal/clock"
)

const day = 24 * time.Hour

// A Span is the time from From up to, but not including, To: past the hour, or
// past midnight. One whose To is before its From wraps around.
type Span struct{ From, To time.Duration }

func (s Span) contains(d time.Duration) bool {
	if s.To < s.From {
		return d >= s.From || d < s.To
	}
	return d >= s.From && d < s.To
}

// ScheduleOptions changes where a [Schedule] may fall. The zero value is an hourly job.
type ScheduleOptions struct {
	// Every is 30 minutes, or a number of hours that divides a day. The default is an hour.
	Every time.Duration
	// Minutes are the parts of the hour to run in. The default is 10-20 and 40-50.
	Minutes []Span
	// Busy are the parts of the day that a daily job keeps out of. The default,
	// for nil, is 06:00-14:00. An empty slice leaves the whole day open.
	Busy []Span
	// Zone is whose clock all this is read on. The default is America/New_York.
	Zone *time.Location
}

// A Schedule is the run times of a periodic job. They keep away from the top of
// the hour, where everyone else's jobs run. The job's name picks one second
// among those allowed, the same on every machine and in every release, so
// different jobs spread out and each keeps an even period.
//
// A daily job runs once on each date, at the same time on the zone's clock. It
// is placed outside the hours that daylight saving skips or repeats, if any
// other hour is open. Otherwise a repeated time runs once, and a skipped one
// does not run.
type Schedule struct {
	zone  *time.Location
	every time.Duration
	// offset is the first run past midnight.
	offset time.Duration
}

// NewSchedule returns the schedule of the job with the given name.
func NewSchedule(name string, o ScheduleOptions) (*Schedule, error) {
	s := &Schedule{zone: o.Zone, every: cmp.Or(o.Every, time.Hour)}
	if name == "" {
		return nil, errors.New("a schedule needs a name, which is what sets it apart from other jobs")
	}
	if s.every != 30*time.Minute && (s.every < 0 || s.every%time.Hour != 0 || day%s.every != 0) {
		return nil, fmt.Errorf("a job cannot run every %v: use 30m, or 1, 2, 3, 4, 6, 8, 12 or 24 hours", s.every)
	}
	if s.zone == nil {
		var err error
		if s.zone, err = time.LoadLocation("America/New_York"); err != nil {
			return nil, err
		}
	}
	if len(o.Minutes) == 0 {
		o.Minutes = []Span{{10 * time.Minute, 20 * time.Minute}, {40 * time.Minute, 50 * time.Minute}}
	}
	if o.Busy == nil {
		o.Busy = []Span{{6 * time.Hour, 14 * time.Hour}}
	}
	if err := errors.Join(checkSpans("minutes", o.Minutes, time.Hour), checkSpans("busy hours", o.Busy, day)); err != nil {
		return nil, err
	}
	open := s.openMinutes(o)
	if len(open) == 0 {
		return nil, errors.New("the minutes and busy hours leave no time to run in")
	}
	digest := sha256.Sum256([]byte(name))
	pick := binary.BigEndian.Uint64(digest[:]) % uint64(len(open)*60)
	s.offset = open[pick/60] + time.Duration(pick%60)*time.Second
	return s, nil
}

func checkSpans(what string, spans []Span, most time.Duration) error {
	for _, s := range spans {
		if min(s.From, s.To) < 0 || max(s.From, s.To) > most || s.From == s.To || (s.From%time.Minute != 0 || s.To%time.Minute != 0) {
			return fmt.Errorf("%s: %v to %v must be two different whole minutes within %v", what, s.From, s.To, most)
		}
	}
	return nil
}

// openMinutes lists the minutes past midnight at which the first run may be.
func (s *Schedule) openMinutes(o ScheduleOptions) []time.Duration {
	within := func(spans []Span, d time.Duration) bool {
		return slices.ContainsFunc(spans, func(s Span) bool { return s.contains(d) })
	}
	shifts := clockShifts(s.zone)
	var open, steady []time.Duration
	for offset := time.Duration(0); offset < s.every; offset += time.Minute {
		allowed, shifted := true, false
		for d := offset; d < day; d += s.every {
			allowed = allowed && within(o.Minutes, d%time.Hour) && (s.every < day || !within(o.Busy, d))
			shifted = shifted || within(shifts, d)
		}
		if allowed {
			if open = append(open, offset); !shifted {
				steady = append(steady, offset)
			}
		}
	}
	if len(steady) > 0 && s.every > time.Hour {
		return steady
	}
	return open
}

// clockShifts lists the times of day that the zone skips or repeats. It looks at
// a fixed year, so that a change of law does not move every job.
func clockShifts(zone *time.Location) (shifts []Span) {
	const year = 2025
	for t := time.Date(year, 1, 1, 0, 0, 0, 0, zone); ; {
		_, before := t.Zone()
		if _, t = t.ZoneBounds(); t.IsZero() || t.Year() > year {
			return shifts
		}
		_, after := t.Zone()
		from := timeOfDay(t.In(time.FixedZone("", min(before, after))))
		shifts = append(shifts, Span{from, (from + time.Duration(after-before).Abs()*time.Second) % day})
	}
}

func timeOfDay(t time.Time) time.Duration {
	h, m, s := t.Clock()
	return time.Duration(h*3600+m*60+s) * time.Second
}

// Next returns the first run time after t, on the zone's clock.
func (s *Schedule) Next(t time.Time) time.Time {
	at := t.Truncate(time.Minute).Add(s.offset % time.Minute).In(s.zone)
	for ; ; at = at.Add(time.Minute) {
		onTime := (timeOfDay(at) % s.every).Truncate(time.Minute) == s.offset.Truncate(time.Minute)
		if onTime && at.After(t) && (s.every <= time.Hour || !repeated(at)) {
			return at
		}
	}
}

// repeated reports whether the clock has shown t's time once already, before it was set back.
func repeated(t time.Time) bool {
	start, _ := t.ZoneBounds()
	_, before := start.Add(-time.Second).Zone()
	_, after := t.Zone()
	return !start.IsZero() && t.Sub(start) < time.Duration(before-after)*time.Second
}

// Wait sleeps until the next run time and returns it. It looks at the clock each
// minute, so that it is not late after the machine has been suspended.
func (s *Schedule) Wait(ctx context.Context) (time.Time, error) {
	next := s.Next(time.Now())
	for time.Until(next) > 0 {
		if err := clock.Sleep(ctx, min(time.Until(next), time.Minute)); err != nil {
			return time.Time{}, err
		}
	}
	return next, nil
}

// Cron returns the five fields of a cron line, to be read in the schedule's zone. Cron has no seconds, so they are dropped.
func (s *Schedule) Cron() string {
	minute := int(s.offset % time.Hour / time.Minute)
	switch {
	case s.every < time.Hour:
		return fmt.Sprintf("%d,%d * * * *", minute, minute+30)
	case s.every == time.Hour:
		return fmt.Sprintf("%d * * * *", minute)
	}
	var hours []string
	for d := s.offset; d < day; d += s.every {
		hours = append(hours, strconv.Itoa(int(d/time.Hour)))
	}
	return fmt.Sprintf("%d %s * * *", minute, strings.Join(hours, ","))
}

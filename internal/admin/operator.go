// Package admin is what an operator does to the records. An [Operator] does
// the work, for the command line and for the [API] alike.
package admin

import (
	"cmp"
	"context"
	"encoding/json"
	"math"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"
	"unicode"
	"unicode/utf8"

	"github.com/weir/weir/internal/policy"
	"github.com/weir/weir/internal/records"
)

// The stated limits.
const (
	// LargestPage is the most rows in one page.
	LargestPage = 1000
	longestName = 255
	longestNote = 1000
	mostScopes  = 100
)

// An Operator checks changes against a policy, and makes them in its records.
type Operator struct {
	Policy *policy.Policy
	// Records returns the store. If there is none yet it makes one, or returns nil.
	Records func(create bool) (records.Store, error)
	// Actor goes in the audit trail.
	Actor string
}

// A Page is part of a list. Next is empty on the last one, and otherwise is what the next one comes after.
type Page[T any] struct {
	Items []T    `json:"items"`
	Next  string `json:"next,omitempty"`
}

// list fetches one row too many, to learn whether there are more.
func list[R, T any](o *Operator, size int, fetch func(s records.Store, size int) ([]R, error), show func(R) (item T, cursor string)) (Page[T], error) {
	page := Page[T]{Items: []T{}}
	s, err := o.Records(false)
	if s == nil {
		return page, err
	}
	rows, err := fetch(s, size+1)
	for _, row := range rows[:min(size, len(rows))] {
		item, cursor := show(row)
		if page.Items = append(page.Items, item); len(rows) > size {
			page.Next = cursor
		}
	}
	return page, err
}

// Audit lists the changes to one key or override, or all of them, newest first.
func (o *Operator) Audit(ctx context.Context, subject string, p records.Page) (Page[records.Event], error) {
	before, err := strconv.ParseInt(cmp.Or(p.After, strconv.FormatInt(math.MaxInt64, 10)), 10, 64)
	if err != nil {
		return Page[records.Event]{}, invalidf("after must be the next of an earlier page")
	}
	return list(o, p.Size,
		func(s records.Store, size int) ([]records.Event, error) { return s.Audit(ctx, subject, before, size) },
		func(e records.Event) (records.Event, string) { return e, strconv.FormatInt(e.Revision, 10) })
}

// Event describes a change for the audit trail. detail is kept as JSON, and must hold no secret.
func (o *Operator) Event(action, subject string, detail any) records.Event {
	e := records.Event{Actor: o.Actor, Action: action, Subject: subject}
	if detail != nil {
		text, _ := json.Marshal(detail) // it is plain data
		e.Detail = string(text)
	}
	return e
}

// writable returns the store, making it if need be.
func (o *Operator) writable() (records.Store, error) {
	if o.Policy.Records == "" && o.Policy.Counters.URL != "" {
		return nil, invalidf("with shared counters the policy must say where records are kept: " +
			"add records: postgres://… for a fleet, or records: sqlite if all nodes share one data_dir")
	}
	return o.Records(true)
}

var secretTail = regexp.MustCompile(`^[0-9a-f]{64}`)

// checkText vets what will be stored, shown and sent in headers. Its error never quotes the text.
func (o *Operator) checkText(field, text string, longest int) error {
	switch {
	case len(text) > longest:
		return invalidf("%s must be at most %d bytes", field, longest)
	case !isLine(text):
		return invalidf("%s must be UTF-8 text on one line", field)
	case text != strings.TrimSpace(text):
		return invalidf("%s must not begin or end with a space", field)
	case slices.ContainsFunc(strings.Split(text, o.Policy.Keys.Prefix)[1:], secretTail.MatchString):
		return invalidf("%s holds an API key, which must not be stored", field)
	}
	return nil
}

func isLine(text string) bool {
	return utf8.ValidString(text) && !strings.ContainsFunc(text, unicode.IsControl)
}

// parseEnd reads a time to come: a duration from now, a date (its start, in UTC)
// or an RFC 3339 time. Nothing, or "never", is the zero time.
func parseEnd(field, text string, now time.Time) (time.Time, error) {
	if text == "" || strings.EqualFold(text, "never") {
		return time.Time{}, nil
	}
	end, ok := parseTime(text)
	if d, err := policy.ParseDuration(text); err == nil {
		end, ok = now.Add(d), true
	}
	switch {
	case !ok:
		return end, invalidf("%s must be a duration such as 90d, a date such as 2030-01-31, a time such as 2030-01-31T12:00:00Z, or never", field)
	case !end.After(now):
		return end, invalidf("%s must be in the future", field)
	}
	return asStored(end), nil
}

// parseTime also reads a timestamptz as PostgreSQL exports it.
func parseTime(text string) (time.Time, bool) {
	for _, layout := range []string{time.RFC3339, time.DateOnly, "2006-01-02 15:04:05Z07:00", "2006-01-02 15:04:05Z07"} {
		if t, err := time.Parse(layout, text); err == nil && t.Year() > 1970 && t.UTC().Year() < 10000 {
			return asStored(t), true
		}
	}
	return time.Time{}, false
}

func asStored(t time.Time) time.Time { return t.UTC().Truncate(time.Millisecond) }

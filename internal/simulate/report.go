package simulate

import (
	"cmp"
	"fmt"
	"math"
	"slices"
	"strings"
	"time"

	"github.com/dustin/go-humanize"
	"github.com/dustin/go-humanize/english"

	"github.com/weir/weir/internal/alias"
	"github.com/weir/weir/internal/engine"
	"github.com/weir/weir/internal/logfile"
	"github.com/weir/weir/internal/meter"
	"github.com/weir/weir/internal/monitor"
	"github.com/weir/weir/internal/policy"
)

// A Report is what a simulation found.
type Report struct {
	// Requests counts the lines that were read, and Skipped the others.
	Requests int64 `json:"requests"`
	Result
	Skipped      int64          `json:"skipped"`
	SkippedLines []logfile.Skip `json:"skipped_lines"`
	From         time.Time      `json:"from"`
	To           time.Time      `json:"to"`
	Spare        float64        `json:"spare,omitempty"`
	Compared     *Comparison    `json:"compared,omitempty"`
}

// A Result is one policy's part of a report.
type Result struct {
	Policy   string `json:"policy"`
	Admitted int64  `json:"admitted"`
	Refused  int64  `json:"refused"`
	// Codes counts the refusals by code.
	Codes  map[string]int64 `json:"codes"`
	Limits []Limit          `json:"limits"`
	// Notes says where the log cannot tell what would have happened.
	Notes    []string `json:"notes"`
	Timeline timeline `json:"timeline"`
}

// A Comparison is the other policy's result, and the requests on which the two differ.
type Comparison struct {
	Result
	NewlyRefused  int64 `json:"newly_refused"`
	NewlyAdmitted int64 `json:"newly_admitted"`
}

// A Limit is what one limit did. For a shadow limit, Refused is what it would have refused.
type Limit struct {
	Name    string `json:"name"`
	Numbers string `json:"numbers"`
	Unit    string `json:"unit"`
	Shadow  bool   `json:"shadow,omitempty"`
	Refused int64  `json:"refused"`
	// Callers and CallersRefused are Estimated when there were too many to count.
	Callers        int64    `json:"callers"`
	CallersRefused int64    `json:"callers_refused"`
	Estimated      bool     `json:"estimated,omitempty"`
	MostRefused    []Caller `json:"most_refused"`
	Heaviest       []Caller `json:"heaviest"`
	Suggestion     string   `json:"suggestion,omitempty"`
}

// A Caller is one line of a ranking. Time is in milliseconds.
type Caller struct {
	Caller string `json:"caller"`
	Amount int64  `json:"amount"`
	// AtLeast says that the true amount may be higher.
	AtLeast bool `json:"at_least,omitempty"`
}

func (s *session) report(r *Report) {
	salt := alias.NewSalt(s.options.Policy.Observe.Salt)
	r.Requests, r.Spare, r.Result = s.requests, s.options.Spare, s.result(s.replays[0], salt)
	r.From, r.To = time.UnixMicro(s.first).UTC(), time.UnixMicro(s.latest).UTC()
	if len(s.replays) > 1 {
		r.Compared = &Comparison{s.result(s.replays[1], salt), s.stricter, s.looser}
	}
}

func (s *session) result(r *replay, salt *alias.Salt) Result {
	for _, c := range r.running {
		r.engine.Settle(&c.ticket, c.ending)
	}
	res := Result{Policy: r.policy.File, Codes: map[string]int64{}, Limits: []Limit{}, Notes: s.notes(r), Timeline: r.timeline}
	for code, n := range r.monitor.Requests() {
		if code == monitor.Served {
			res.Admitted = int64(n)
		} else if n > 0 {
			res.Codes[code], res.Refused = int64(n), res.Refused+int64(n)
		}
	}
	for _, f := range r.monitor.Limits() {
		l, census := f.Limit, &r.census[f.Limit.Index]
		if f.Decisions == [monitor.Outcomes]uint64{} {
			continue
		}
		ranked := func(top func(int) ([]monitor.Caller, int64), per int64) []Caller {
			callers, _ := top(s.options.Top)
			lines := make([]Caller, len(callers))
			for i, c := range callers {
				lines[i] = Caller{s.name(salt, r.policy, l, c), c.Amount / per, !c.Exact}
			}
			return lines
		}
		out := Limit{
			Name: l.Name, Numbers: l.Format(l.Rule), Unit: l.Unit, Shadow: l.Shadow, Estimated: census.halvings > 0,
			Refused:     int64(f.Decisions[monitor.Refused] + f.Decisions[monitor.ShadowRefused] + f.Decisions[monitor.Unavailable]),
			MostRefused: ranked(f.MostRefused.Top, 1), Heaviest: ranked(f.Heaviest.Top, perShown(l)),
		}
		if out.Callers, out.CallersRefused = census.count(); census.sizer != nil {
			out.Suggestion = census.sizer.suggest(census.callers, s.options.Spare)
		}
		res.Limits = append(res.Limits, out)
	}
	return res
}

// perShown is how many of the engine's measure make one of the report's.
func perShown(l *policy.Limit) int64 {
	if l.Unit == policy.UnitTime {
		return 1000
	}
	return 1
}

func (s *session) name(salt *alias.Salt, p *policy.Policy, l *policy.Limit, c monitor.Caller) string {
	values, _ := salt.Caller(p, l, c.Key, c.Cut)
	parts, logged := make([]string, len(values)), engine.SplitKey(c.Key)
	for i, v := range values {
		if s.own > 0 && alias.Is(logged[i].Value) { // an alias of it would match nothing in the log
			v.Text = logged[i].Value
		}
		parts[i] = v.Attribute + "=" + v.Text
	}
	return cmp.Or(strings.Join(parts, " "), "everyone")
}

func (s *session) notes(r *replay) []string {
	notes, p := []string{}, r.policy
	note := func(n int64, applies bool, text string) {
		if n > 0 && applies {
			notes = append(notes, fmt.Sprintf("%s of %s %s", humanize.Comma(n), counted(s.requests, "request"), text))
		}
	}
	has := func(is func(*policy.Limit) bool) bool { return slices.ContainsFunc(p.Limits, is) }
	concurrent := has(func(l *policy.Limit) bool { return l.Shape == meter.Concurrency })
	timed := concurrent || has(func(l *policy.Limit) bool { return l.Unit == policy.UnitTime })
	note(s.late, true, fmt.Sprintf("were more than %d lines out of order, and were replayed late", logfile.Reach))
	note(s.untimed, timed, "have no duration: each was charged its hold of time, and overlapped no other")
	note(s.guessed, timed, "have a whole number for a duration, which was taken for microseconds, as Apache's %D is; --duration-unit says otherwise")
	note(s.coarse, true, "are logged to the second: those of one second arrived together, and only calls of a second or more overlapped")
	note(s.unserved, true, "were refused when they were logged, so their cost is not known: any admitted here was charged its hold")
	for i, n := range r.absent {
		a := p.Attributes[i]
		note(n, a.Index == policy.AttrIP, "have no address that can be read, so they share one; --attribute ip=FIELD names its field")
		note(n, a.Index != policy.AttrIP, fmt.Sprintf("have no %s, so on_missing or the limits' own numbers applied; --attribute %s=FIELD names its field", a.Name, a.Name))
	}
	note(int64(r.monitor.Requests()["no_route"]), true, "match no route; if the routes name hosts and the log does not, give --host")
	if p.Capacity != nil || p.Keys.Failures != nil {
		notes = append(notes, "capacity, credentials and overrides are not simulated")
	}
	return notes
}

func counted(n int64, noun string) string {
	return humanize.Comma(n) + " " + english.PluralWord(int(n), noun, "")
}

func percent(part, whole int64) string {
	return fmt.Sprintf("%.3g%%", math.Floor(1e5*float64(part)/float64(max(1, whole)))/1e3)
}

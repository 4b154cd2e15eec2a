// Package accesslog writes one JSON line for each request: enough to replay it
// through another policy, and none of its secrets.
package accesslog

import (
	"net/url"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"github.com/weir/weir/internal/alias"
	"github.com/weir/weir/internal/gate"
	"github.com/weir/weir/internal/identity"
	"github.com/weir/weir/internal/meter"
	"github.com/weir/weir/internal/policy"
)

// Version is that of the format. It changes only if a field is removed or changes its meaning.
const Version = 1

// An Entry is one line. docs/observability.md describes each field.
type Entry struct {
	Version    int                `json:"weir"`
	Time       time.Time          `json:"time"`
	Method     string             `json:"method"`
	Host       string             `json:"host"`
	Path       string             `json:"path"`
	Query      string             `json:"query,omitempty"`
	Preflight  string             `json:"preflight,omitempty"`
	IP         string             `json:"ip,omitempty"`
	Attributes map[string]string  `json:"attributes,omitempty"`
	Route      string             `json:"route,omitempty"`
	Status     int                `json:"status"`
	Outcome    string             `json:"outcome"`
	Limit      string             `json:"limit,omitempty"`
	RetryAfter float64            `json:"retry_after_ms,omitempty"`
	Shadow     []string           `json:"shadow,omitempty"`
	Duration   *float64           `json:"duration_ms,omitempty"`
	Cost       map[string]float64 `json:"cost,omitempty"`
	RequestID  string             `json:"request_id,omitempty"`
	TraceID    string             `json:"trace_id,omitempty"`
}

// A Scribe turns reports into entries. It is safe for concurrent use.
type Scribe struct {
	Salt  *alias.Salt
	paths atomic.Pointer[vocabulary]
}

// Entry describes a request that has just ended.
func (s *Scribe) Entry(r *gate.Report) *Entry {
	p, req := r.Policy, r.Request
	plain := func(text string) string {
		if alias.Plain(p, text) {
			return text
		}
		return s.Salt.Of(text)
	}
	e := &Entry{
		Version: Version, Time: r.Arrived.UTC().Truncate(time.Microsecond),
		Method: plain(req.Method), Host: plain(req.Host), Status: r.Status, Outcome: r.Outcome(),
		RequestID: plain(r.RequestID), TraceID: traceID(req.Header.Get("Traceparent")),
	}
	if !r.Asked {
		e.Duration = new(millis(time.Since(r.Arrived)))
	}
	if req.RemoteAddr != "" {
		e.IP, _ = identity.ClientIP(p, req)
	}
	var hidden []string
	for i, value := range r.Values {
		if a := p.Attributes[i]; value != "" && a.Index > policy.AttrHost {
			if e.Attributes == nil {
				e.Attributes = map[string]string{}
			}
			if e.Attributes[a.Name] = s.Salt.Value(p, a, value); e.Attributes[a.Name] != value {
				hidden = append(hidden, value)
			}
		}
	}
	e.Path = s.path(p, req.URL, hidden)
	if r.Plan != nil {
		if e.Route, e.Query = r.Plan.Name, query(r.Plan); r.Plan.Preflight {
			e.Preflight = plain(req.Header.Get("Access-Control-Request-Method"))
		}
	}
	if r.Refusal != nil {
		e.Limit, e.RetryAfter = r.Refusal.Limit, millis(r.Refusal.Wait())
	}
	e.addCharges(r)
	return e
}

func (e *Entry) addCharges(r *gate.Report) {
	cost := func(unit string, amount float64) {
		if e.Cost == nil {
			e.Cost = map[string]float64{}
		}
		e.Cost[unit] = amount
	}
	if r.Served && r.Worked > 0 {
		cost(policy.UnitTime, millis(r.Worked))
	}
	for i := range r.Ticket.Charges {
		c, term := &r.Ticket.Charges[i], &r.Ticket.Terms[i]
		if r.Refusal == nil && c.Limit.Shadow && (c.Verdict == meter.NotYet || c.Verdict == meter.Never) {
			e.Shadow = append(e.Shadow, c.Limit.Name)
		}
		amount := term.Cost
		if term.Fixed && !term.Known {
			amount = c.Amount
		}
		switch unit := c.Limit.Unit; {
		case !r.Served || c.Rule.Shape == meter.Concurrency || unit == policy.UnitRequests && amount == 1:
		case unit == policy.UnitTime:
			cost(unit, float64(amount)/1000)
		default:
			cost(unit, float64(amount))
		}
	}
}

func millis(d time.Duration) float64 { return float64(d.Microseconds()) / 1000 }

// query has what the plan's routes ask for, as the file writes it. Nothing in it comes from the caller.
func query(plan *policy.Plan) string {
	values := url.Values{}
	for _, route := range plan.Routes {
		for name, value := range route.Written.Query {
			if !slices.Contains(values[name], value) {
				values.Add(name, value)
			}
		}
	}
	return values.Encode()
}

// traceID reads a W3C traceparent.
func traceID(parent string) string {
	if len(parent) < 55 || parent[2] != '-' || parent[35] != '-' || strings.Trim(parent[3:35], "0123456789abcdef") != "" {
		return ""
	}
	return parent[3:35]
}

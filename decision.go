package weir

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/weir/weir/internal/engine"
	"github.com/weir/weir/internal/gate"
	"github.com/weir/weir/internal/identity"
	"github.com/weir/weir/internal/policy"
	"github.com/weir/weir/internal/reply"
)

// Work describes something to admit that is not an HTTP request, such as a job.
type Work struct {
	// Limits names the limits that it pays, all or none.
	Limits []string
	// Attributes gives the values that those limits are counted by, and "tier" if it has one.
	Attributes map[string]string
	// Holds gives, by unit, estimates to hold in place of the limits' own. Time is in milliseconds.
	Holds map[string]int64
}

// A Decision is the answer to [Gate.Admit]. Its methods are safe for concurrent use.
type Decision struct {
	Admitted bool
	// Code is why not: "rate_limited", "time_limited", "limiter_unavailable", and so on.
	Code string
	// Limit names the limit that refused.
	Limit string
	// RetryAfter is when to come back, or 0 if there is no point.
	RetryAfter time.Duration

	engine *engine.Engine
	ticket engine.Ticket
	tab    gate.Tab
}

// Admit decides on a piece of work. If it is admitted, call [Decision.Done] when
// it ends. A refusal is not an error: an error means that w does not fit the policy.
func (g *Gate) Admit(ctx context.Context, w Work) (*Decision, error) {
	p := g.inner.Policy()
	values, err := w.check(p)
	if err != nil {
		return nil, err
	}
	d := &Decision{engine: g.inner.Engine()}
	refusal := d.charge(ctx, p, w, values)
	if d.engine.Answered(refusal); refusal != nil {
		d.Code, d.Limit, d.RetryAfter = string(refusal.Code), refusal.Limit, refusal.Wait()
		return d, nil
	}
	d.Admitted = true
	g.inner.OpenTab(&d.tab, &d.ticket)
	return d, nil
}

// check returns w's attributes, by index.
func (w Work) check(p *policy.Policy) ([]string, error) {
	if len(w.Limits) == 0 {
		return nil, errors.New("the work names no limit")
	}
	values := make([]string, len(p.Attributes))
	for name, value := range w.Attributes {
		a := p.Attribute(name)
		if a == nil {
			return nil, fmt.Errorf("attribute %q is not declared", name)
		}
		values[a.Index] = identity.Canonical(a, value)
	}
	for _, name := range w.Limits {
		l := p.Limit(name)
		if l == nil {
			return nil, fmt.Errorf("limit %q is not declared", name)
		}
		if missing := engine.Uncountable(l, values); missing != nil {
			return nil, fmt.Errorf("limit %q is counted by %s, which the work does not give", name, missing.Name)
		}
	}
	for unit, hold := range w.Holds {
		if hold < 0 {
			return nil, fmt.Errorf("the hold for %s is negative", unit)
		}
		if !slices.ContainsFunc(p.Limits, func(l *policy.Limit) bool { return strings.EqualFold(l.Unit, unit) }) {
			return nil, fmt.Errorf("no limit has the unit %q, for which the work gives a hold", unit)
		}
	}
	return values, nil
}

func (d *Decision) charge(ctx context.Context, p *policy.Policy, w Work, values []string) *reply.Refusal {
	for i, name := range w.Limits {
		if slices.Contains(w.Limits[:i], name) {
			continue
		}
		l := p.Limit(name)
		if refusal := d.engine.Add(&d.ticket, &policy.PlanLimit{Limit: l, Posture: l.OnFailure}, values); refusal != nil {
			return refusal
		}
	}
	for unit, hold := range w.Holds {
		unit = strings.ToLower(unit)
		d.ticket.Hold(unit, engine.Measure(unit, hold))
	}
	return d.engine.Admit(ctx, &d.ticket)
}

// ReportCost records what the work really cost in a unit, as [ReportCost] does for a request.
func (d *Decision) ReportCost(unit string, amount int64) {
	unit = strings.ToLower(unit)
	d.tab.Report(unit, engine.Measure(unit, amount))
}

// Done ends the work: it frees its concurrency slots and settles its cost. Time
// is charged from Admit to Done, and another unit keeps its hold, unless a cost
// was reported. Done does nothing after a refusal or a second time.
func (d *Decision) Done() { d.tab.Settle() }

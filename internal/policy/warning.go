package policy

import (
	"fmt"
	"slices"

	"github.com/weir/weir/internal/meter"
)

func (d *decoder) warnf(line int, format string, args ...any) {
	d.p.Warnings = append(d.p.Warnings, Problem{File: d.p.File, Line: line, Message: fmt.Sprintf(format, args...)})
}

func (d *decoder) warnUnrouted(l *Limit, message string) {
	d.warnf(l.Line, "limit %q: %s", l.Name, message)
	d.p.Warnings[len(d.p.Warnings)-1].Unrouted = true
}

// review warns of what a valid policy says in vain: limits that nothing pays,
// charges that can never fit, and routes that nothing reaches.
func (d *decoder) review() {
	p := d.p
	paid, costed := make([]bool, len(p.Limits)), map[string]bool{UnitRequests: true, UnitTime: true}
	rooms := make([]room, len(p.Limits))
	for i, l := range p.Limits {
		rooms[i] = l.leastRoom()
	}
	for _, r := range p.Routes {
		for unit := range r.Costs {
			costed[unit] = true
		}
		for _, l := range r.Limits {
			paid[l.Index] = true
			if cost := r.Costs[l.Unit].Fixed; cost > rooms[l.Index].size && l.Shape != meter.Concurrency {
				d.warnf(r.Line, "route %.100q: its cost of %d is more than limit %q %s", r.Name, cost, l.Name, rooms[l.Index])
			}
		}
	}
	d.reviewFinals()
	for i, l := range p.Limits {
		switch {
		case l.Line == 0: // Weir's own
		case !paid[i] && p.Decide != nil: // those who ask for a decision can name it
		case !paid[i]:
			d.warnUnrouted(l, "no route names it, so no request pays it")
		case l.Unit != UnitTime && l.Hold > rooms[i].size: // a hold of time shrinks to fit
			d.warnf(l.Line, "limit %q: its hold of %d is more than it %s", l.Name, l.Hold, rooms[i])
		case !costed[l.Unit] && l.Hold == 1: // with no estimate either, the unit may be a slip for requests or time
			d.warnUnrouted(l, "no route has a cost in "+l.Unit+", so each call pays 1 unless it reports its own; add a cost or a hold")
		}
	}
}

// reviewFinals finds the routes whose requests a final one takes first. If that
// leaves them without a credential or a scope that they ask for, it is a fault.
func (d *decoder) reviewFinals() {
	if !slices.ContainsFunc(d.p.Routes, func(r *Route) bool { return r.Final }) {
		return
	}
	for r, plan := range d.p.covers(d.p.outline) {
		last := plan.Routes[len(plan.Routes)-1]
		if last.Index >= r.Index {
			continue
		}
		taken := fmt.Sprintf("route %.100q: the final route on line %d takes its requests first", r.Name, last.Line)
		if !guardsAsWell(plan.Routes, r) {
			d.failf(r.Line, "%s, so its auth and scopes would guard nothing; move it above that route", taken)
		} else {
			d.warnf(r.Line, "%s", taken)
		}
	}
}

// guardsAsWell reports whether routes ask for a credential if r does, and for each of its scopes.
func guardsAsWell(routes []*Route, r *Route) bool {
	lacking, anonymous := map[string]bool{}, r.Auth != ""
	for _, scope := range r.Scopes {
		lacking[scope] = true
	}
	for i := 0; i < len(routes) && (anonymous || len(lacking) > 0); i++ {
		anonymous = anonymous && routes[i].Auth == ""
		for _, scope := range routes[i].Scopes {
			delete(lacking, scope)
		}
	}
	return !anonymous && len(lacking) == 0
}

// A room is the most that one call can be charged under some tier's rule.
type room struct {
	size int64
	tier string
}

func (r room) String() string {
	whose := "calls"
	if r.tier != "" {
		whose = "calls in tier " + r.tier
	}
	return fmt.Sprintf("ever holds (%d), so %s get cost_too_large", r.size, whose)
}

// leastRoom passes over a limit of 0, which is meant to refuse everything.
func (l *Limit) leastRoom() room {
	least := room{size: meter.MaxAmount}
	consider := func(tier string, r *meter.Rule) {
		if r != nil && r.Size > 0 && (r.Size < least.size || r.Size == least.size && tier < least.tier) {
			least = room{r.Size, tier}
		}
	}
	consider("", l.Rule)
	for tier, r := range l.Tiers {
		consider(tier, r)
	}
	return least
}

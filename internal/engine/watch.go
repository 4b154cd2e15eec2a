package engine

import (
	"github.com/weir/weir/internal/counter"
	"github.com/weir/weir/internal/meter"
	"github.com/weir/weir/internal/monitor"
	"github.com/weir/weir/internal/policy"
	"github.com/weir/weir/internal/reply"
)

// Answered counts a request for the monitor, if there is one. refusal is nil if
// it was admitted. Each way in calls it once a request, since a request may
// take no ticket or several.
func (e *Engine) Answered(refusal *reply.Refusal) {
	if e.monitor != nil {
		e.monitor.Answered(refusal)
	}
}

// watchDecision tells the monitor what each limit made of a ticket.
func (e *Engine) watchDecision(t *Ticket, refusal *reply.Refusal) {
	// Postures have no say once a limit that was counted refuses.
	consulted := refusal == nil || refusal.Code == reply.LimiterUnavailable
	for i := range t.Charges {
		c, term := &t.Charges[i], &t.Terms[i]
		unknown := c.Verdict == meter.Unknown
		switch {
		case unknown && c.Limit.Shadow && consulted:
			e.monitor.Failed(c.Limit, policy.Open)
		case unknown && consulted || term.Local:
			e.monitor.Failed(c.Limit, term.Posture)
		}
		switch {
		case c.Taken:
			e.monitor.Decided(c, monitor.Admitted)
			if term.watched = term.Fixed; term.watched {
				e.monitor.Charged(c, c.Amount)
			}
		case c.Blocks():
			e.monitor.Decided(c, monitor.Refused)
		case refusal == nil && (c.Verdict == meter.NotYet || c.Verdict == meter.Never):
			e.monitor.Decided(c, monitor.ShadowRefused)
		case unknown && refusal == nil:
			e.monitor.Decided(c, monitor.Uncounted)
		case unknown && consulted && refusal.Limit == c.Limit.Name:
			e.monitor.Decided(c, monitor.Unavailable)
		}
	}
}

// watchSettlement tells the monitor what a ticket's charges came to. A fixed cost
// was told at admission, because most of those are never settled.
func (e *Engine) watchSettlement(t *Ticket) {
	for i := range t.Charges {
		switch c, term := &t.Charges[i], &t.Terms[i]; {
		case !c.Taken || c.Rule.Shape == meter.Concurrency:
		case term.watched:
			e.monitor.Charged(c, term.Cost-c.Amount)
		case !term.Fixed:
			if e.monitor.Charged(c, term.Cost); term.Guessed {
				e.monitor.Unread(c.Limit)
			}
		}
	}
}

// Look returns a caller's balance, and changes nothing. values is the caller's
// attributes, by index. The verdict is Unknown if the store cannot be reached.
func (e *Engine) Look(l *policy.Limit, values []string) (c *counter.Charge, blocked bool) {
	c = &counter.Charge{Limit: l, Rule: l.RuleFor(values[policy.AttrTier])}
	c.Key, c.Anchor, _ = Key(l, values)
	if e.overrides != nil {
		c.Rule, c.Key, blocked = e.overrides(l, c.Rule, c.Key)
	}
	if e.shared != nil {
		e.shared.Look(c)
	} else {
		e.memory.Look(c)
	}
	return c, blocked
}

package engine

import (
	"context"
	"math"

	"github.com/weir/weir/internal/counter"
	"github.com/weir/weir/internal/meter"
	"github.com/weir/weir/internal/policy"
	"github.com/weir/weir/internal/reply"
)

// unknownNodes is the number of nodes that the local posture assumes when it never saw the fleet.
const unknownNodes = 10

// applyPostures deals with the charges that the store could not count. Those
// with the local posture get a verdict from this node's memory.
func (e *Engine) applyPostures(ctx context.Context, t *Ticket) *reply.Refusal {
	t.batch = t.batch[:0]
	for i := range t.Charges {
		c, term := &t.Charges[i], &t.Terms[i]
		if c.Verdict != meter.Unknown || c.Limit.Shadow || term.Posture == policy.Open {
			continue
		}
		// With no shared store it is memory that is full, so nothing can be counted locally either.
		if term.Posture == policy.Closed || e.shared == nil {
			return unavailable(c)
		}
		c.Rule, term.Local = e.share(c), true
		if c.Limit.Unit == policy.UnitTime && !term.Fixed {
			c.Amount = min(c.Amount, c.Rule.Size)
		}
		t.batch = append(t.batch, *c)
	}
	if len(t.batch) == 0 {
		return nil
	}
	e.memory.Admit(ctx, t.batch)
	var refusal *reply.Refusal
	for i, counted := 0, t.batch; len(counted) > 0; i++ {
		if c := &t.Charges[i]; t.Terms[i].Local {
			*c, counted = counted[0], counted[1:]
			if c.Verdict == meter.Unknown || c.Verdict == meter.Never {
				// A cost above this node's share may still fit when the store is back.
				c.Verdict, refusal = meter.Unknown, unavailable(c)
			}
		}
	}
	return refusal
}

// share is this node's part of a charge's rule.
func (e *Engine) share(c *counter.Charge) *meter.Rule {
	const million = 1_000_000
	if part := c.Limit.LocalShare; part > 0 {
		return c.Rule.Share(max(1, int64(math.Round(part*million))), million)
	}
	if nodes := e.shared.Nodes(); nodes > 0 {
		return c.Rule.Share(1, int64(nodes))
	}
	return c.Rule.Share(1, unknownNodes)
}

func unavailable(c *counter.Charge) *reply.Refusal {
	return &reply.Refusal{Code: reply.LimiterUnavailable, Limit: c.Limit.Name, Detail: "The limit " + c.Limit.Name + " cannot be counted at the moment."}
}

// cannotApply reports whether a limit must refuse because this node cannot tell who is blocked.
func (e *Engine) cannotApply(l *policy.Limit, posture policy.Posture) bool {
	return e.blind != nil && posture == policy.Closed && !l.Shadow && e.blind()
}

func inapplicable(l *policy.Limit) *reply.Refusal {
	return &reply.Refusal{Code: reply.LimiterUnavailable, Limit: l.Name, Detail: "The limit " + l.Name + " cannot be applied at the moment."}
}

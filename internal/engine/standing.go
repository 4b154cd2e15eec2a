package engine

import (
	"time"

	"github.com/weir/weir/internal/counter"
	"github.com/weir/weir/internal/meter"
	"github.com/weir/weir/internal/policy"
	"github.com/weir/weir/internal/reply"
)

// Standing picks what the caller is told of a decided ticket: the tightest limit
// on requests and the tightest on time. worked is the call's time so far.
func (t *Ticket) Standing(worked time.Duration, st *reply.Standing) {
	var count, budget *counter.Charge
	var budgetTerm *Term
	for i := range t.Charges {
		switch c := &t.Charges[i]; {
		case c.Limit.Shadow || c.Verdict == meter.Unknown || c.Rule.Shape == meter.Concurrency:
		case c.Limit.Unit == policy.UnitRequests && tighter(c, count):
			count = c
		case c.Limit.Unit == policy.UnitTime && tighter(c, budget):
			budget, budgetTerm = c, &t.Terms[i]
		}
	}
	if c := count; c != nil {
		n := &st.Count
		n.Name, n.Remaining, n.Reset, n.More = c.Limit.Name, max(0, c.Remaining), c.Reset, c.Reset
		n.Rule, n.Level = c.Rule, c.Level
		if c.Verdict == meter.NotYet {
			n.More = c.Wait
		}
	}
	if c := budget; c != nil {
		balance, cost := c.Remaining, budgetTerm.Cost
		if c.Taken {
			if budgetTerm.Fixed && !budgetTerm.Known {
				cost = c.Amount
			} else if !budgetTerm.Known {
				cost = worked.Microseconds()
			}
			balance = min(c.Rule.Size, balance+c.Amount-cost)
		}
		st.Budget = reply.Budget{Rate: millis(c.Rule.PerSecond(c.Level)), Remaining: -millis(-balance), Cost: millis(cost)}
	}
}

// tighter orders charges: those that can never fit, those that refuse by their wait, and then the rest by what remains.
func tighter(c, than *counter.Charge) bool {
	switch {
	case than == nil:
		return true
	case c.Blocks() != than.Blocks():
		return c.Blocks()
	case c.Blocks():
		return than.Verdict != meter.Never && (c.Verdict == meter.Never || c.Wait > than.Wait)
	case c.Remaining == than.Remaining:
		return c.Reset > than.Reset
	}
	return c.Remaining < than.Remaining
}

// millis rounds microseconds up to milliseconds.
func millis(micros int64) int64 {
	if micros > 0 {
		return (micros-1)/1000 + 1
	}
	return micros / 1000
}

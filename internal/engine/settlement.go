package engine

import (
	"time"

	"github.com/weir/weir/internal/counter"
	"github.com/weir/weir/internal/meter"
	"github.com/weir/weir/internal/policy"
	"github.com/weir/weir/internal/recent"
)

// TopUpEvery is how often a running call should be topped up.
const TopUpEvery = time.Second

// An Ending is how a call went.
type Ending struct {
	// Worked is the time that the upstream spent on it.
	Worked time.Duration
	// Cut reports that it was abandoned, so that the upstream may have worked on unseen.
	Cut bool
	// Failed reports an error reply, which costs nothing in a named unit unless it says otherwise.
	Failed bool
}

// TopUp raises the holds on time to what a running call has used so far.
func (e *Engine) TopUp(t *Ticket, worked time.Duration) {
	for i := range t.Charges {
		c, term := &t.Charges[i], &t.Terms[i]
		if !t.running(i) {
			continue
		}
		held, more := c.Amount, max(0, worked.Microseconds()-c.Amount)
		if e.shared == nil || term.Local {
			e.memory.TopUp(c, more)
		} else {
			if c.Amount = more; more > 0 {
				e.shared.Settle(t.Charges[i : i+1])
			}
			follow(c, max(0, worked-term.since))
		}
		c.Amount, term.since = held+more, worked
	}
}

// follow works out a top-up's effect on the balance last seen, since a shared store does not answer one.
func follow(c *counter.Charge, elapsed time.Duration) {
	if c.Rule.Shape == meter.Bucket {
		now := meter.Instant(elapsed.Microseconds())
		s := c.Rule.Advance(c.Rule.Owing(c.Rule.Size-c.Remaining, 0, 0, c.Level), now)
		c.Rule.Describe(s, now, &c.Outcome)
	}
	c.Remaining -= c.Amount
}

// Settle corrects each hold to the real cost and frees the ticket's concurrency
// slots. It never waits, and a second call does nothing.
func (e *Engine) Settle(t *Ticket, end Ending) {
	for i := range t.Charges {
		c, term := &t.Charges[i], &t.Terms[i]
		switch timed := c.Limit.Unit == policy.UnitTime; {
		case c.Rule.Shape == meter.Concurrency:
			term.Cost = 0
		case term.Known:
		case term.Fixed:
			term.Cost = c.Amount
		case timed && end.Cut:
			term.Cost = max(c.Amount, end.Worked.Microseconds())
		case timed:
			term.Cost = end.Worked.Microseconds()
		case end.Failed && c.Limit.Unit != policy.UnitRequests:
			term.Cost = 0
		default:
			term.Cost, term.Guessed = c.Amount, true
		}
		if c.Taken && c.Limit.Unit == policy.UnitTime && !term.Fixed {
			e.learn(term.hintFor(c), term.Cost)
		}
	}
	e.correct(t)
}

// learn moves a caller's mean call time a quarter of the way to its latest.
func (e *Engine) learn(k recent.Key, cost int64) {
	e.means.Update(k, func(mean int64) int64 {
		if mean == 0 {
			return max(1, cost)
		}
		return max(1, mean+(cost-mean)/4)
	})
}

// Refund gives back all that a ticket took.
func (e *Engine) Refund(t *Ticket) {
	for i := range t.Charges {
		c := &t.Charges[i]
		if t.Terms[i].Cost = 0; c.Taken {
			c.Remaining = min(c.Remaining+c.Amount, c.Rule.Size)
			if c.Rule.Shape == meter.Bucket {
				c.Reset = max(0, c.Reset-c.Rule.Span(c.Amount, c.Level))
			}
		}
	}
	e.correct(t)
}

// correct moves each charge that is still taken from what it holds to its term's cost.
func (e *Engine) correct(t *Ticket) {
	if e.monitor != nil {
		e.watchSettlement(t)
	}
	t.batch = t.batch[:0]
	for i := range t.Charges {
		c, term := &t.Charges[i], &t.Terms[i]
		switch correction := term.Cost - c.Amount; {
		case !c.Taken || correction == 0 && !c.Running:
		case e.shared == nil || term.Local:
			e.memory.SettleOne(c, correction)
		case correction != 0:
			t.batch = append(t.batch, *c)
			t.batch[len(t.batch)-1].Amount = correction
		}
		c.Taken = false
	}
	if len(t.batch) > 0 {
		e.shared.Settle(t.batch)
	}
}

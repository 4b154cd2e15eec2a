package engine

import (
	"math/rand/v2"
	"time"

	"github.com/weir/weir/internal/counter"
	"github.com/weir/weir/internal/meter"
	"github.com/weir/weir/internal/recent"
)

const (
	// longestLine bounds what the schedule adds to a true wait.
	longestLine = time.Minute
	// longestGrace bounds how long an early caller is held.
	longestGrace = 100 * time.Millisecond
)

// A line is the refused callers of one bucket, on the engine's clock.
type line struct {
	// last is the latest moment that one was told to return at.
	last time.Duration
	// held is when the caller who is being held, if any, goes in.
	held time.Duration
}

// place returns the wait for a caller that a bucket refused.
func (e *Engine) place(c *counter.Charge) time.Duration {
	now := e.elapsed()
	due, gap, chance := now+c.Wait, c.Rule.Span(c.Amount, c.Level), rand.N(longestLine)
	at := due
	e.lines.Update(recent.KeyOf(c.Limit.Identity, c.Key), func(l line) line {
		// A line that has passed is empty. So is one out of reach, which was made under other numbers.
		if l.last > now && l.last <= due+longestLine+gap {
			at = max(due, l.last+gap)
		}
		if at > due+longestLine {
			at = due + chance
		} else {
			l.last = at
		}
		return l
	})
	return at - now
}

// expects reports whether a refused caller is only a moment early for a place
// in line. It then keeps the coming unit's grace for that caller alone.
func (e *Engine) expects(c *counter.Charge) (early bool) {
	if c.Verdict != meter.NotYet || c.Rule.Shape != meter.Bucket || c.Wait > min(longestGrace, c.Rule.Span(c.Amount, c.Level)/10) {
		return false
	}
	now := e.elapsed()
	e.lines.Update(recent.KeyOf(c.Limit.Identity, c.Key), func(l line) line {
		if early = l.last != 0 && l.last+longestGrace > now && l.held < now; early {
			l.held = now + c.Wait
		}
		return l
	})
	return early
}

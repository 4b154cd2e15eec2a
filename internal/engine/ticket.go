package engine

import (
	"cmp"
	"time"

	"github.com/weir/weir/internal/counter"
	"github.com/weir/weir/internal/meter"
	"github.com/weir/weir/internal/monitor"
	"github.com/weir/weir/internal/policy"
	"github.com/weir/weir/internal/recent"
	"github.com/weir/weir/internal/reply"
)

// A Ticket is one request's charges, from admission to settlement. The zero
// Ticket is empty. It is not safe for concurrent use.
type Ticket struct {
	// Charges and Terms are parallel. Once admitted, a charge's Amount is all that it has been charged so far.
	Charges []counter.Charge
	Terms   []Term
	// Patient lets Admit sleep, for a tenth of a second at most, rather than
	// refuse a caller who was told to return and is a moment early.
	Patient bool

	// chance is the refusal of a random limit.
	chance *reply.Refusal
	// batch is room for the charges of one call to a store.
	batch []counter.Charge
}

// A Term is how one charge is to be settled.
type Term struct {
	Posture policy.Posture
	// Source says where the real cost is read, unless Fixed.
	Source policy.Cost
	// Fixed reports that the hold is the cost, unless the upstream reports another.
	Fixed bool
	// Cost is what the call really cost, once Known.
	Cost  int64
	Known bool
	// Guessed reports that the real cost could not be read, so that Cost is an estimate.
	Guessed bool
	// Local reports that the charge was counted in this node's memory, because the store was out of reach.
	Local bool
	// watched reports that the monitor has been told of the hold.
	watched bool
	// since is when a time charge's Outcome was last brought up to date, in time worked.
	since time.Duration
	// hint is where the caller's mean call time is kept, once that was needed.
	hint recent.Key
}

func (t *Term) hintFor(c *counter.Charge) recent.Key {
	if t.hint == 0 {
		t.hint = recent.KeyOf(c.Limit.Identity, c.Key)
	}
	return t.hint
}

// Set records the real cost.
func (t *Term) Set(cost int64) { t.Cost, t.Known = min(cost, meter.MaxAmount), true }

// Measure converts an amount as programs give it, with time in milliseconds, to the engine's measure.
func Measure(unit string, amount int64) int64 {
	if amount = min(amount, meter.MaxAmount); unit == policy.UnitTime && amount > 0 {
		return min(amount*1000, meter.MaxAmount)
	}
	return amount
}

// CountsRequests reports whether l is paid for a request as such, and not for the work that it causes.
func CountsRequests(l *policy.Limit) bool {
	return l.Unit == policy.UnitRequests && l.Shape != meter.Concurrency
}

// Reset empties t, keeping its memory.
func (t *Ticket) Reset() {
	t.Charges, t.Terms, t.chance, t.Patient = t.Charges[:0], t.Terms[:0], nil, false
}

// Append adds a charge, for its caller to give a Rule, Key, Anchor and Amount.
// No two of a ticket's charges may have the same limit and key.
func (t *Ticket) Append(l *policy.Limit, posture policy.Posture) (*counter.Charge, *Term) {
	n := len(t.Charges)
	t.Charges, t.Terms = append(t.Charges, counter.Charge{}), append(t.Terms, Term{})
	c, term := &t.Charges[n], &t.Terms[n]
	c.Limit, term.Posture = l, posture
	return c, term
}

// Add puts a limit on the ticket. values is the caller's attributes, by index.
// If the caller cannot be charged at all, it empties the ticket and refuses.
func (e *Engine) Add(t *Ticket, pl *policy.PlanLimit, values []string) *reply.Refusal {
	l := pl.Limit
	key, anchor, missing := Key(l, values)
	switch {
	case missing == nil || l.OnMissing == policy.MissingIP:
	case l.OnMissing == policy.MissingSkip || l.Shadow:
		return nil
	default:
		t.Reset()
		return &reply.Refusal{Code: reply.InvalidRequest, Limit: l.Name, Detail: "The request must give its " + missing.Name + "."}
	}
	if e.cannotApply(l, pl.Posture) {
		t.Reset()
		return inapplicable(l)
	}
	if l.Shape == meter.Random {
		t.chance = cmp.Or(t.chance, e.roll(l, key))
		return nil
	}
	c, term := t.Append(l, pl.Posture)
	c.Rule, c.Key, c.Anchor = l.RuleFor(values[policy.AttrTier]), key, anchor
	if blocked := e.Override(c); blocked != nil {
		t.Reset()
		return blocked
	}
	switch {
	case l.Shape == meter.Concurrency:
		c.Amount, term.Fixed = 1, true
	case pl.HasCost && pl.Cost.IsFixed():
		c.Amount, term.Fixed = pl.Cost.Fixed, true
	case l.Unit == policy.UnitRequests && !pl.HasCost:
		c.Amount, term.Fixed = l.Hold, true
	case l.Unit == policy.UnitTime:
		mean, _ := e.means.Get(term.hintFor(c))
		c.Amount, term.Source = min(cmp.Or(mean, l.Hold), c.Rule.Size), pl.Cost
	default:
		c.Amount, term.Source = l.Hold, pl.Cost
	}
	c.Running = !term.Fixed && l.Unit != policy.UnitRequests
	return nil
}

// Override applies an operator's override, if there is one, to a charge. It
// returns a refusal if the caller is blocked.
func (e *Engine) Override(c *counter.Charge) *reply.Refusal {
	if e.overrides == nil {
		return nil
	}
	return e.override(c)
}

func (e *Engine) override(c *counter.Charge) *reply.Refusal {
	var blocked bool
	if c.Rule, c.Key, blocked = e.overrides(c.Limit, c.Rule, c.Key); blocked && !c.Limit.Shadow {
		if e.monitor != nil {
			e.monitor.Decided(c, monitor.Blocked)
		}
		return &reply.Refusal{Code: reply.AuthorizationFailed, Limit: c.Limit.Name, Detail: "The caller is blocked."}
	}
	return nil
}

// Unsettled reports whether an admitted ticket has anything to do when its call ends.
func (t *Ticket) Unsettled() bool {
	for i := range t.Charges {
		if c := &t.Charges[i]; c.Taken && (c.Running || !t.Terms[i].Fixed || c.Rule.Shape == meter.Concurrency) {
			return true
		}
	}
	return false
}

// Metered reports whether an admitted ticket has a charge in time or a named unit, whose cost a handler may report.
func (t *Ticket) Metered() bool {
	for i := range t.Charges {
		if c := &t.Charges[i]; c.Taken && c.Limit.Unit != policy.UnitRequests {
			return true
		}
	}
	return false
}

// Timed reports whether an admitted ticket is charged for the time that its call takes.
func (t *Ticket) Timed() bool {
	for i := range t.Charges {
		if t.running(i) {
			return true
		}
	}
	return false
}

// running reports whether a charge follows the clock.
func (t *Ticket) running(i int) bool {
	return t.Charges[i].Taken && t.Charges[i].Limit.Unit == policy.UnitTime && !t.Terms[i].Fixed && !t.Terms[i].Known
}

// Hold replaces, before admission, the estimate for a unit whose cost is not fixed, or the cost in requests.
func (t *Ticket) Hold(unit string, amount int64) {
	for i := range t.Charges {
		if c := &t.Charges[i]; c.Limit.Unit == unit && c.Rule.Shape != meter.Concurrency && (!t.Terms[i].Fixed || unit == policy.UnitRequests) {
			c.Amount = min(amount, meter.MaxAmount)
		}
	}
}

// Report records what the call really cost in a unit. Time is in microseconds.
// An amount that cannot be a cost is ignored.
func (t *Ticket) Report(unit string, amount int64) {
	for i := range t.Charges {
		if c := &t.Charges[i]; c.Limit.Unit == unit && c.Rule.Shape != meter.Concurrency && amount >= 0 {
			t.Terms[i].Set(amount)
		}
	}
}

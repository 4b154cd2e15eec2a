package meter

import (
	"math/bits"
	"time"
)

// State is one caller's standing under a Rule. The zero State has spent nothing.
type State struct {
	owed wide // in 1/Per of a unit
	// At is when a bucket was last refilled, or when a window ends.
	At Instant
	// Level is how many steps a bucket's rate has grown.
	Level int64
}

// Owing returns the state that owes units + part/Per.
func (r *Rule) Owing(units, part int64, at Instant, level int64) State {
	return State{product(units, r.Per).plus(wide{lo: uint64(part)}), at, level}
}

// LastInstant is the latest that a store may name. It is in the year 2540.
const LastInstant = 1 << 54

// CanOwe reports whether numbers that were read back from a store are fit for [Rule.Owing].
func (r *Rule) CanOwe(units, part int64, at Instant, level int64) bool {
	return uint64(units) <= MaxOwed && uint64(part) < uint64(r.Per) && uint64(at) <= LastInstant && uint64(level) <= MaxSteps
}

// Owed is the inverse of [Rule.Owing].
func (r *Rule) Owed(s State) (units, part int64) {
	q, rem := bits.Div64(s.owed.hi, s.owed.lo, uint64(r.Per))
	return int64(q), int64(rem)
}

// A Verdict is one limit's answer.
type Verdict uint8

// The verdicts.
const (
	// Fits means that the balance covers the cost.
	Fits Verdict = iota
	// NotYet means that it will after a wait.
	NotYet
	// Never means that the cost is above the rule's size.
	Never
	// Unknown means that the store could not count: it is full or out of reach.
	Unknown
)

// An Outcome is a verdict and the balance behind it.
type Outcome struct {
	Verdict Verdict
	// Remaining is the balance in whole units, negative in debt.
	Remaining int64
	// Wait is the time until the cost fits. It is zero for concurrency, where nobody knows.
	Wait time.Duration
	// Reset is the time until a bucket is full at its present rate, or a window ends.
	Reset time.Duration
	// Window is the end of the window that was charged. A settlement names it.
	Window Instant
	// Level is how many steps a bucket's rate has grown.
	Level int64
}

// Advance brings s up to now. A clock that steps back refills nothing.
func (r *Rule) Advance(s State, now Instant) State {
	switch {
	case r.Shape == Window && now >= s.At:
		return State{}
	case r.Shape != Bucket || now <= s.At:
		return s
	case r.Step == 0:
		return s.refill(now, r.Count)
	}
	return r.grow(s, now)
}

func (s State) refill(now Instant, count int64) State {
	return State{s.owed.minus(product(int64(now-s.At), count)), now, s.Level}
}

// Take spends cost from a state that has been advanced to now, if the balance
// covers it. Otherwise it leaves s as it is. It describes the result in o.
func (r *Rule) Take(s *State, now Instant, cost int64, o *Outcome) {
	owed, short := r.spend(s.owed, cost)
	if short == (wide{}) {
		s.owed = owed
		if r.Shape == Window && s.At == 0 {
			s.At = r.WindowEnd(now)
		}
	}
	r.Describe(*s, now, o)
	switch {
	case short == wide{}:
	case cost > r.Size && r.Size > 0:
		o.Verdict = Never
	case r.Shape == Bucket:
		o.Verdict, o.Wait = NotYet, r.wait(*s, now, short)
	default:
		o.Verdict, o.Wait = NotYet, o.Reset
	}
}

// spend returns what would be owed after cost, and by how much that is too much.
func (r *Rule) spend(owed wide, cost int64) (next, short wide) {
	next = owed.plus(product(cost, r.Per))
	return next, next.minus(product(r.Size, r.Per))
}

// Remaining is the balance of a state in whole units, negative in debt.
func (r *Rule) Remaining(s State) int64 {
	if r.Per == 1 {
		return r.Size - int64(s.owed.lo)
	}
	return r.Size - s.owed.over(r.Per)
}

// Describe reports the balance of a state that has been advanced to now.
func (r *Rule) Describe(s State, now Instant, o *Outcome) {
	*o = Outcome{}
	o.Remaining = r.Remaining(s)
	switch r.Shape {
	case Bucket:
		o.Reset, o.Level = duration(s.owed.over(r.count(s.Level))), s.Level
	case Window:
		if o.Window = s.At; s.At == 0 {
			o.Window = r.WindowEnd(now)
		}
		o.Reset = duration(int64(o.Window - now))
	default:
	}
}

// Adjust adds delta, which may be negative, to what an advanced state owes,
// whatever the balance. It does nothing to a window unless that is the one that
// admitted the call, which is the one ending at window, or a shortened form of it.
func (r *Rule) Adjust(s State, now Instant, delta int64, window Instant) State {
	if r.Shape == Window {
		if now >= window || s.At > window {
			return s
		}
		if s.At == 0 {
			s.At = window
		}
	}
	if delta < 0 {
		s.owed = s.owed.minus(product(-delta, r.Per))
		return s
	}
	s.owed = s.owed.plus(product(delta, r.Per))
	if most := product(MaxOwed, r.Per); s.owed.exceeds(most) {
		s.owed = most
	}
	return s
}

// Adopt advances a state that was written under old, a rule of the same shape,
// and carries what it has spent over to r. Of a bucket it reads only the Count
// and Per of old, so that a remote store need keep no more than those.
func (r *Rule) Adopt(old *Rule, s State, now Instant) State {
	s.Level = min(s.Level, r.levels())
	switch {
	case r.Shape == Window && now < s.At:
		s.At = min(s.At, r.WindowEnd(now))
	case r.Shape == Bucket && (old.Count != r.Count || old.Per != r.Per):
		s = s.refill(max(now, s.At), old.Count)
		units, part := old.Owed(s)
		s = r.Owing(units, product(part, r.Per).over(old.Per), s.At, s.Level)
	}
	return r.Advance(s, now)
}

// Idle reports whether an advanced state is as good as none, so that forgetting it changes nothing.
func (r *Rule) Idle(s State) bool {
	if r.Shape == Window {
		return s.At == 0
	}
	return s.owed == wide{} && s.Level == 0
}

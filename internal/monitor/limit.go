package monitor

import (
	"slices"
	"sync/atomic"
	"time"

	"github.com/weir/weir/internal/counter"
	"github.com/weir/weir/internal/policy"
)

// An Outcome is what one limit made of one request.
type Outcome int

// The outcomes. A limit that had room for a request that another refused has none.
const (
	Admitted Outcome = iota
	Refused
	// ShadowRefused was admitted, though a shadow limit would have refused it.
	ShadowRefused
	// Blocked is a caller that an operator keeps out.
	Blocked
	// Uncounted was let through, and Unavailable was refused, because the limit could not be counted.
	Uncounted
	Unavailable
	// Outcomes is how many there are.
	Outcomes
)

func (o Outcome) String() string {
	return [Outcomes]string{"admitted", "refused", "shadow_refused", "blocked", "uncounted", "unavailable"}[o]
}

// Postures lists the postures, in the order of [Figures.Failures].
var Postures = [...]policy.Posture{policy.Open, policy.Closed, policy.Local}

// InForceFor is how long a posture is said to be in force after it last decided.
// It is longer than a usual scrape interval, so that no scrape misses one.
const InForceFor = time.Minute

type tally struct {
	// first is the limit that it was made for.
	first     *policy.Limit
	decisions [Outcomes]atomic.Uint64
	failures  [len(Postures)]struct {
		count atomic.Uint64
		last  atomic.Pointer[time.Time]
	}
	charged           atomic.Int64
	shown             atomic.Int64
	unread            atomic.Uint64
	heaviest, refused Ranking
}

// suits compares where attributes are read too: a value that was a secret must not come to be shown as a tenant.
func (t *tally) suits(l *policy.Limit) bool {
	return t.first.Identity == l.Identity && slices.EqualFunc(t.first.Per, l.Per, func(a, b *policy.Attribute) bool {
		return a.Source == b.Source && a.Field == b.Field
	})
}

// Decided counts a limit's decision.
func (m *Monitor) Decided(c *counter.Charge, o Outcome) {
	if t := m.of(c.Limit); t != nil {
		if t.decisions[o].Add(1); m.ranked && (o == Refused || o == ShadowRefused || o == Blocked) {
			t.refused.add(c.Key, c.Rule, 1)
		}
	}
}

// Charged adds to what a caller has cost, in the engine's measure. A negative amount corrects an earlier one.
func (m *Monitor) Charged(c *counter.Charge, amount int64) {
	if t := m.of(c.Limit); t != nil && amount != 0 {
		if t.charged.Add(amount); m.ranked {
			t.heaviest.add(c.Key, c.Rule, amount)
		}
	}
}

// Unread counts a call whose cost could not be read, so that its estimate stood.
func (m *Monitor) Unread(l *policy.Limit) {
	if t := m.of(l); t != nil {
		t.unread.Add(1)
	}
}

// Failed counts a decision that a posture made, because the limit could not be counted.
func (m *Monitor) Failed(l *policy.Limit, posture policy.Posture) {
	if t := m.of(l); t != nil {
		f, now := &t.failures[slices.Index(Postures[:], posture)], time.Now()
		f.count.Add(1)
		f.last.Store(&now)
	}
}

// Figures are one limit's totals.
type Figures struct {
	Limit     *policy.Limit
	Decisions [Outcomes]uint64
	// Failures counts each posture's decisions, and InForce says whether it made one lately.
	Failures [len(Postures)]uint64
	InForce  [len(Postures)]bool
	// Charged never falls: a refund is taken off what is charged after it.
	Charged int64
	Unread  uint64
	// Heaviest ranks callers by what they were charged, and MostRefused by refusals, blocks and shadow refusals.
	Heaviest, MostRefused *Ranking
}

// Limits reads the limits in force, in the policy's order.
func (m *Monitor) Limits() []Figures {
	bound := *m.bound.Load()
	all := make([]Figures, len(bound))
	for i, b := range bound {
		t, f := b.tally, &all[i]
		f.Limit, f.Unread, f.Heaviest, f.MostRefused = b.limit, t.unread.Load(), &t.heaviest, &t.refused
		for o := range t.decisions {
			f.Decisions[o] = t.decisions[o].Load()
		}
		for p := range t.failures {
			last := t.failures[p].last.Load()
			f.Failures[p], f.InForce[p] = t.failures[p].count.Load(), last != nil && time.Since(*last) < InForceFor
		}
		for done := false; !done; {
			shown := t.shown.Load()
			f.Charged = max(shown, t.charged.Load())
			done = t.shown.CompareAndSwap(shown, f.Charged)
		}
	}
	return all
}

package simulate

import (
	"maps"

	"github.com/zeebo/xxh3"

	"github.com/weir/weir/internal/counter"
	"github.com/weir/weir/internal/engine"
	"github.com/weir/weir/internal/logfile"
	"github.com/weir/weir/internal/meter"
	"github.com/weir/weir/internal/policy"
)

// mostCounted is how many of a limit's callers are followed one by one.
const mostCounted = 32 << 10

// A census counts a limit's callers. When there are too many it follows half as
// many, chosen by their hashes, so those that it keeps were seen from their first call.
type census struct {
	callers map[uint64]*member
	// halvings is how often that has happened.
	halvings int
	sizer    *sizer
}

type member struct {
	refused bool
	needs   []need
}

func newCensus(l *policy.Limit, sizing bool) census {
	c := census{callers: map[uint64]*member{}}
	if sizing && (l.Shape == meter.Bucket || l.Shape == meter.Window) {
		c.sizer = newSizer(l)
	}
	return c
}

func (c *census) follows(hash uint64) bool { return hash&(1<<c.halvings-1) == 0 }

func (c *census) add(charge *counter.Charge, term *engine.Term, at int64, e *logfile.Entry) {
	hash := xxh3.HashString(charge.Key)
	if !c.follows(hash) {
		return
	}
	m := c.callers[hash]
	if m == nil {
		m = new(member)
		c.callers[hash] = m
	}
	m.refused = m.refused || charge.Verdict == meter.NotYet || charge.Verdict == meter.Never
	if c.sizer != nil && charge.Rule == charge.Limit.Rule {
		amount, known := cost(e, charge.Limit.Unit)
		if !known || term.Fixed {
			amount = charge.Amount
		}
		m.needs = c.sizer.add(m.needs, meter.Instant(at), charge.Amount, amount)
	}
	if len(c.callers) > mostCounted {
		c.halvings++
		maps.DeleteFunc(c.callers, func(hash uint64, _ *member) bool { return !c.follows(hash) })
	}
}

func (c *census) count() (callers, refused int64) {
	for _, m := range c.callers {
		if m.refused {
			refused++
		}
	}
	return int64(len(c.callers)) << c.halvings, refused << c.halvings
}

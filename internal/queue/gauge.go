package queue

import (
	"math"
	"time"
)

const (
	// memory is the time constant of the saturation figure.
	memory = 5 * time.Second
	// Shed callers are told to return after one second and a random part of a
	// spread, which is a second for each multiple of the capacity on offer.
	minSpread, maxSpread = 3, 29
)

// A gauge keeps the totals, and the ratio of demand to capacity.
type gauge struct {
	admitted, shed, abandoned uint64
	saturation                float64
	// Since the last fold: slot time used, in nanoseconds, and calls that left with no slot.
	busy     float64
	unserved int
}

// fold adds the last span to the saturation. An unserved call counts as one of the usual length.
func (g *gauge) fold(span time.Duration, slots int, usual time.Duration) {
	demand := (g.busy + float64(g.unserved)*float64(usual)) / (float64(max(slots, 1)) * float64(span))
	g.saturation += (demand - g.saturation) * -math.Expm1(-float64(span)/float64(memory))
	g.busy, g.unserved = 0, 0
}

// retryAfter is the wait for a shed caller who drew lot, from [0, 1).
func (g *gauge) retryAfter(lot float64) time.Duration {
	return time.Duration((1 + lot*min(max(g.saturation, minSpread), maxSpread)) * float64(time.Second))
}

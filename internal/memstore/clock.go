package memstore

import (
	"sync"
	"sync/atomic"
	"time"

	"github.com/weir/weir/internal/meter"
)

// clock has a steady reading, which no change to the machine's clock moves, and
// a wall reading for windows that follow the calendar.
type clock struct {
	fake  func() time.Time
	start time.Time
	base  meter.Instant // the steady reading at start

	// noted is a steady reading from the last few milliseconds while the store is busy, and otherwise 0.
	noted atomic.Int64

	mu      sync.Mutex
	tallies int
	since   meter.Instant
}

// Reading the clock takes as long as the rest of a decision. So a busy store
// notes the time every noteEvery, and uses that reading where the outcome cannot
// depend on the difference: see [meter.Rule.Unhurried]. It is busy for busyFor
// once it makes busyTallies times tallyEvery decisions within busyWithin.
const (
	noteEvery   = 2 * time.Millisecond
	tallyEvery  = 1024
	busyTallies = 64
	busyWithin  = 100 * time.Millisecond
	busyFor     = 2 * time.Second
)

func (c *clock) begin(fake func() time.Time) {
	if c.fake, c.start = fake, time.Now(); fake != nil {
		c.start = fake()
	}
	c.base = meter.At(c.start)
}

func (c *clock) steady() meter.Instant {
	if c.fake != nil {
		return c.base + meter.Instant(max(0, c.fake().Sub(c.start))/time.Microsecond)
	}
	return c.base + meter.Instant(time.Since(c.start)/time.Microsecond)
}

func (c *clock) wall() meter.Instant {
	if c.fake != nil {
		return meter.At(c.fake())
	}
	return meter.At(time.Now())
}

// now is the reading that r counts by.
func (c *clock) now(r *meter.Rule) meter.Instant {
	if r.Align != meter.FirstUse {
		return c.wall()
	}
	return c.steady()
}

// from is now for a caller that has the steady reading already.
func (c *clock) from(steady meter.Instant, r *meter.Rule) meter.Instant {
	if r.Align != meter.FirstUse {
		return c.wall()
	}
	return steady
}

// glance is now, or else a reading that lags a little.
func (c *clock) glance(r *meter.Rule) (now meter.Instant, lagging bool) {
	if noted := c.noted.Load(); noted != 0 && r.Align == meter.FirstUse {
		return meter.Instant(noted), true
	}
	return c.now(r), false
}

// tally counts tallyEvery decisions.
func (c *clock) tally() {
	now := c.steady()
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.tallies++; c.tallies%busyTallies != 0 {
		return
	}
	if now-c.since < meter.Instant(busyWithin.Microseconds()) && c.fake == nil && c.noted.Load() == 0 {
		c.note(now + meter.Instant(busyFor.Microseconds()))
	}
	c.since = now
}

func (c *clock) note(until meter.Instant) {
	if now := c.steady(); now < until {
		c.noted.Store(int64(now))
		time.AfterFunc(noteEvery, func() { c.note(until) })
	} else {
		c.noted.Store(0)
	}
}

// epoch is what packed times count from.
func (c *clock) epoch() meter.Instant { return c.base - c.base%1000 }

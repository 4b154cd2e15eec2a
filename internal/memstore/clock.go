package memstore

import (
	"time"

	"github.com/weir/weir/internal/meter"
)

// clock has a steady reading, which no change to the machine's clock moves, and
// a wall reading for windows that follow the calendar.
type clock struct {
	fake  func() time.Time
	start time.Time
	base  meter.Instant // the steady reading at start
}

func newClock(fake func() time.Time) clock {
	c := clock{fake: fake, start: time.Now()}
	if fake != nil {
		c.start = fake()
	}
	c.base = meter.At(c.start)
	return c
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

// epoch is what packed times count from.
func (c *clock) epoch() meter.Instant { return c.base - c.base%1000 }

package client

import (
	"cmp"
	"math"
	"time"
)

const (
	// firstHold is what a call is assumed to cost a time budget, in ms, until answers say more.
	firstHold = 100
	// memory is how many calls a mean cost mostly reflects.
	memory = 8
	// A bucket is left unspent by the refill of this many seconds, since calls
	// take unequal times to reach the server. The longer applies up to one call's worth.
	shortMargin, longMargin = 0.025, 0.25
	// fade is how much of the reserve for other spenders is left after each answer.
	fade = 0.99
	// rounding is how much a server may have added to a reset by giving whole seconds.
	rounding = time.Second
)

// A gauge is a lane's copy of one limit. It has no lock and no clock. The package comment derives it.
type gauge struct {
	shape      shape
	size, rate float64
	// balance is the working figure, and seen is the newest reported one. Both are as of at.
	balance, seen float64
	at            time.Time
	// heard is when seen arrived.
	heard time.Time
	// spent is the total ever charged, and pending the part whose calls are in flight.
	spent, pending float64
	// cost is what a call is expected to cost, and spread how far costs stray from that.
	cost, spread float64
	samples      int
	// depth is the most that a time budget can have held before any call. No header gives its burst.
	depth float64
	// shared is a reserve for other spenders. It rises when they are noticed, and fades.
	shared float64
	// calls is how many have been charged, and last is the latest of them that has answered.
	calls int
	last  sample

	// A window ends by end, and span is the longest reset that it has reported.
	// opened is when it was last refilled, and guessed says that no answer has come since.
	end, opened time.Time
	span        time.Duration
	guessed     bool
}

type sample struct {
	number    int
	sent      time.Time
	remaining float64
}

// A charge is what one call took from one gauge.
type charge struct {
	gauge *gauge
	// spent is the gauge's total just after the call left.
	cost, spent float64
	number      int
}

func newGauge(m *reading, now time.Time) *gauge {
	g := &gauge{shape: m.shape, balance: math.Inf(1), at: now, cost: 1, guessed: true}
	if m.shape == timeBudget {
		g.cost = firstHold
	}
	return g
}

// need is the balance at which a call may leave.
func (g *gauge) need() float64 {
	if g.shape == window {
		return g.cost
	}
	reserve := max(g.rate*shortMargin, min(g.rate*longMargin, g.cost)) + g.shared
	if g.spread > 0 {
		reserve += 2 * g.spread * math.Sqrt(1+g.pending/g.cost)
	}
	// A reserve must leave a small bucket room to fill, or its refill goes to waste.
	return g.hold() + min(reserve, max(g.size-g.cost, 0)/2+0.03*g.cost)
}

// hold is the balance that the server asks of a call: its cost, or a full bucket if that is less.
func (g *gauge) hold() float64 {
	if g.depth > 0 {
		return min(g.cost, g.depth)
	}
	return g.cost
}

// advance refills the gauge up to now. It reports whether a window that was spent has just ended.
func (g *gauge) advance(now time.Time) (reset bool) {
	switch {
	case g.shape == window:
		if now.Before(g.end) {
			return false
		}
		reset, g.seen = g.balance < g.cost, max(g.size, 1)
		g.balance = max(g.seen-g.pending, 1)
		g.opened, g.end, g.guessed = now, now.Add(max(g.span, rounding)), true
	case now.After(g.at):
		refill := g.rate * now.Sub(g.at).Seconds()
		g.seen = min(g.seen+refill, g.size)
		g.balance = min(g.balance+refill, max(g.size, g.need()))
		g.at = now
	}
	return reset
}

// wait is the time until a call may leave, with some others ahead of it.
func (g *gauge) wait(now time.Time, ahead int) time.Duration {
	short := g.need() + float64(ahead)*g.cost - g.balance
	switch {
	case short <= 1e-9:
		return 0
	case g.shape == window:
		return g.end.Sub(now) + seconds((math.Ceil(short/max(g.size, 1))-1)*g.span.Seconds())
	}
	return seconds(short/g.rate) + time.Microsecond
}

func (g *gauge) take() charge {
	// What lies above the size was only a delay: the server's bucket was full meanwhile.
	g.balance = min(g.balance, max(g.size, g.hold())) - g.cost
	g.pending += g.cost
	g.spent += g.cost
	g.calls++
	return charge{g, g.cost, g.spent, g.calls}
}

// release ends a call's flight. An answer must still be accounted for: by observe, or by one of the next two.
func (c charge) release() { c.gauge.pending = max(c.gauge.pending-c.cost, 0) }

// keep accounts for a call that may have been counted, though no answer said so.
func (c charge) keep() { c.gauge.seen -= c.cost }

// refund accounts for a call that the limit turned out not to cover.
func (c charge) refund() { c.gauge.balance += c.cost; c.gauge.spent -= c.cost }

// A flight is the facts of one call that a gauge needs.
type flight struct {
	sent, landed time.Time
	// blind is how many other calls are in flight that no gauge was charged for.
	blind   int
	refused bool
	// wait is the refusal's hint, if it had one.
	wait time.Duration
}

// observe corrects the gauge by an answer. c is what the call took from it, or the zero charge.
func (g *gauge) observe(m *reading, c charge, f *flight) {
	now, fresh := f.landed, g.heard.IsZero()
	g.size, g.rate = max(g.size, m.remaining), m.rate
	if m.size > 0 {
		g.size = m.size
	}
	if !fresh {
		g.advance(now)
	}
	if g.shape == window && f.sent.Before(g.opened) { // news of the window before
		g.seen -= c.cost
		return
	}
	// A count is reported as of admission, and time as of the answer. The first
	// call also spent unknown time connecting, so it is taken to have arrived late.
	level, later := m.remaining, g.pending
	if g.shape != timeBudget && !fresh {
		level += g.rate * now.Sub(f.sent).Seconds()
	}
	if c.gauge != nil {
		later = max(g.spent-c.spent, 0)
	}
	newest := !f.sent.Before(g.heard) || g.guessed
	if g.shape == window {
		g.observeReset(m, f, newest && level > g.seen)
	}
	switch {
	case f.refused:
		g.balance += c.cost
	case g.shape == timeBudget:
		cost := m.cost
		if cost < 0 {
			cost = now.Sub(f.sent).Seconds() * 1000
		}
		g.depth = max(g.depth, m.remaining+cost)
		if g.balance += c.cost - cost; g.samples == 0 {
			cost = max(cost, firstHold) // one quick call says little about the rest
		}
		g.learn(cost)
	case g.shape == tokens:
		g.inferCost(m, c, f)
	}
	if newest || level < g.seen {
		g.seen, g.heard, g.guessed = min(level, g.size), now, false
	}
	upper := level - later
	switch g.shape {
	case bucket:
		upper++ // the report was rounded down
		if !fresh {
			g.shared = min(g.shared*fade+2*max(g.balance-level-1, 0), g.size)
		}
	case timeBudget:
		upper = level // calls in flight may be held in it already
	}
	lower := g.seen - g.pending - float64(f.blind)*g.cost
	if g.balance = max(min(g.balance, upper), lower); fresh {
		g.balance = lower
	}
}

// observeReset narrows down the window's end. Each answer gives a time by which it is over.
func (g *gauge) observeReset(m *reading, f *flight, refilled bool) {
	end, earliest := f.landed.Add(cmp.Or(m.reset, rounding)), f.sent.Add(m.reset-rounding)
	if g.guessed || refilled || end.Before(g.end) || earliest.After(g.end) {
		g.end = end
	}
	g.span = max(g.span, m.reset)
	if retry := f.landed.Add(f.wait); f.wait > 0 && m.remaining < 1 && retry.Before(g.end) {
		g.end = retry // Retry-After outranks a reset
	}
}

// inferCost learns what calls cost from how far the balance fell between two of them.
func (g *gauge) inferCost(m *reading, c charge, f *flight) {
	switch last := g.last; {
	case last.sent.IsZero(): // what is missing from a full bucket, unless that is too much for one call
		g.learn(min(g.size-m.remaining, g.size/20))
	case c.number > last.number:
		before := min(last.remaining+g.rate*f.sent.Sub(last.sent).Seconds(), g.size)
		g.learn(max(before-m.remaining, 0) / float64(c.number-last.number))
	default:
		return
	}
	g.last = sample{c.number, f.sent, m.remaining}
}

func (g *gauge) learn(cost float64) {
	const least = 0.1 // a cost that was rounded down to nothing is not free
	g.samples = min(g.samples+1, memory)
	if g.samples > 1 {
		g.spread += (math.Abs(cost-g.cost) - g.spread) / float64(g.samples)
	}
	g.cost = max(g.cost+(cost-g.cost)/float64(g.samples), least)
}

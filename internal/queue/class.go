package queue

import "time"

// A flow is one tenant's calls of one priority.
type flow struct {
	key    uint64
	chain  *flow // in its class's table
	class  *class
	weight float64
	// used is the slot time charged to it, in nanoseconds over its weight, on its class's clock.
	used float64
	// mean is how long its calls have lately held a slot, or zero if none has ended.
	mean time.Duration

	line             ring[call] // oldest first
	order            order
	waiting, running int
	// long counts its running calls that outlast the queue's wait, or are expected to.
	long int

	// A flow with waiters is in one of its class's due, ahead and parked. One
	// with no calls at all is in the scheduler's idle list.
	link        ring[flow]
	ahead, bulk rank
	parked      bool
}

func (f *flow) active() bool { return f.waiting+f.running > 0 }

// A class shares one priority's slots among its flows.
type class struct {
	flows table
	// clock is what a flow would have used by now if it had always had its fair share.
	clock float64
	// weight is the sum over active flows.
	weight           float64
	waiting, running int
	// credit is slot time that the class is owed by the others or, below zero, owes them.
	credit time.Duration

	due    ring[flow] // have used no more than the clock
	order  order      // of due
	ahead  ranking    // have used more; least first
	parked ring[flow] // may not take a slot, because their calls are long
	bulk   ranking    // every flow with waiters; most calls for its weight first
}

func (c *class) init() {
	c.flows.chains = make([]*flow, minChains)
	c.due.init()
	c.parked.init()
}

// charge adds slot time to a flow's account, or takes it off if d is negative.
func (c *class) charge(f *flow, d time.Duration) {
	f.used += float64(d) / f.weight
	c.clock += float64(d) / c.weight
	if f.ahead.index != 0 {
		c.ahead.set(&f.ahead, f.used, 0)
	}
}

// file puts a flow that has waiters where next will find it. A flow that has
// just been served or is coming back goes by way of ahead, and so behind any
// newcomer that is due.
func (c *class) file(f *flow, newcomer bool) {
	if newcomer && f.used <= c.clock {
		c.due.push(&f.link)
	} else {
		c.ahead.set(&f.ahead, f.used, 0)
	}
}

func (c *class) unfile(f *flow) {
	if f.link.linked() {
		f.link.unlink()
	}
	c.ahead.drop(&f.ahead)
	f.parked = false
}

func (c *class) park(f *flow) {
	c.unfile(f)
	c.parked.push(&f.link)
	f.parked = true
}

func (c *class) unpark() {
	for f := c.parked.first(); f != nil; f = c.parked.first() {
		c.unfile(f)
		c.file(f, false)
	}
}

func (f *flow) isDue() bool { return f.link.linked() && !f.parked && f.waiting > 0 }

// weigh keeps a flow's place among those that a full queue sheds from.
func (c *class) weigh(f *flow) {
	if f.waiting == 0 {
		c.bulk.drop(&f.bulk)
		return
	}
	c.bulk.set(&f.bulk, -float64(f.waiting+f.running)/f.weight, float64(f.line.first().arrived))
}

func (c *class) join(k *call) {
	f := k.flow
	f.line.push(&k.link)
	f.waiting++
	c.waiting++
	if f.waiting == 1 {
		c.file(f, f.running == 0)
	} else if c.order.newestFirst && f.isDue() {
		f.link.unlink()
		c.due.push(&f.link)
	}
	c.weigh(f)
}

func (c *class) leave(k *call) {
	f := k.flow
	k.link.unlink()
	f.waiting--
	c.waiting--
	if f.waiting == 0 {
		c.unfile(f)
	}
	c.weigh(f)
}

// next returns the flow whose turn it is, or nil if none may take a slot.
func (c *class) next(s *scheduler) *flow {
	for {
		if c.due.first() == nil {
			if len(c.ahead) == 0 {
				return nil
			}
			c.clock = max(c.clock, c.ahead[0].key)
		}
		for len(c.ahead) > 0 && c.ahead[0].key <= c.clock {
			f := c.ahead[0].of
			c.ahead.drop(&f.ahead)
			c.due.push(&f.link)
		}
		f := c.due.first()
		if c.order.newestFirst {
			f = c.due.last()
		}
		switch {
		case s.barred(f):
			c.park(f)
		case f.used > c.clock: // charged since it fell due
			c.unfile(f)
			c.file(f, false)
		default:
			return f
		}
	}
}

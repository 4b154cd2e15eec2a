package queue

import "time"

// victim returns the waiter that a full queue sheds: the oldest call of the
// heaviest tenant of the lowest class. Two exceptions keep a flood of one class
// from taking, by way of the queue, the slots that another is promised.
func (s *scheduler) victim() *call {
	crit, inter, c := &s.classes[critical], &s.classes[interactive], &s.classes[background]
	flooding := crit.waiting > max(1, s.size/criticalShare) && (crit.running >= max(1, s.limit/criticalShare) || crit.credit < 0)
	switch {
	case flooding:
		c = crit
	case c.waiting > 1, c.waiting == s.waiting, c.waiting == 1 && !s.owed():
	case inter.waiting > 0:
		c = inter
	default:
		c = crit
	}
	return c.bulk[0].of.line.first()
}

// drop sheds a waiter.
func (s *scheduler) drop(k *call) {
	s.remove(k)
	k.state = shed
	s.gauge.shed++
	s.decided(k)
}

// remove takes a waiter out of the queue unserved.
func (s *scheduler) remove(k *call) {
	f, c := k.flow, k.flow.class
	f.order.lost(s.now, k.arrived)
	if f.isDue() {
		c.order.lost(s.now, k.arrived)
	}
	c.leave(k)
	s.waiting--
	s.gauge.unserved++
	s.retire(f)
}

// widen adds a slot in place of shedding, if auto has seen no sign of overload.
func (s *scheduler) widen() bool {
	if s.auto == nil || !s.auto.widen(s.running) {
		return false
	}
	s.resize(s.auto.limit)
	return true
}

// remind is called for a waiter when half of its wait has passed, and again when all of it has.
func (s *scheduler) remind(now time.Duration, k *call, last bool) {
	s.advance(now)
	if k.state == waiting {
		s.widen()
	}
	if k.state != waiting || !last {
		return
	}
	if s.auto != nil && s.auto.widen(s.running) {
		s.limit = s.auto.limit
		s.grant(k)
	} else {
		s.drop(k)
	}
}

// abandon is called when a waiter's caller hangs up.
func (s *scheduler) abandon(now time.Duration, k *call) {
	s.advance(now)
	if k.state == waiting {
		s.remove(k)
		k.state = ended
		s.gauge.abandoned++
	}
}

package gate

import "time"

// A stopwatch times a call, leaving out the time in which it waits for its
// caller. Its moments are readings of clock.Now.
type stopwatch struct {
	start time.Duration
	// waits is how many are under way, as reading and writing can overlap. They are counted from since.
	waits int
	since time.Duration
	// waited is the sum of those that have ended.
	waited time.Duration

	stopped bool
	final   time.Duration
}

func (s *stopwatch) worked(now time.Duration) time.Duration {
	if s.stopped {
		return s.final
	}
	return now - s.start - s.idle(now)
}

// idle is how long the call has waited for its caller.
func (s *stopwatch) idle(now time.Duration) time.Duration {
	if s.waits > 0 {
		return s.waited + now - s.since
	}
	return s.waited
}

func (s *stopwatch) block(now time.Duration) {
	if s.waits++; s.waits == 1 {
		s.since = now
	}
}

func (s *stopwatch) unblock(now time.Duration) {
	s.waited, s.since = s.idle(now), now
	s.waits--
}

// chargeWait counts the wait that is under way as work, up to now.
func (s *stopwatch) chargeWait(now time.Duration) { s.since = now }

// chargeWaits counts all the waiting so far as work.
func (s *stopwatch) chargeWaits(now time.Duration) { s.waited, s.since = 0, now }

func (s *stopwatch) stop(now time.Duration) { s.final, s.stopped = s.worked(now), true }

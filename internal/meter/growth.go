package meter

import "time"

// pressure is +1 while the balance is under half the burst, and -1 while it is over three quarters.
func (r *Rule) pressure(s State) int64 {
	size, twice := product(r.Size, r.Per), s.owed.plus(s.owed)
	switch {
	case twice.exceeds(size):
		return 1
	case size.exceeds(twice.plus(twice)):
		return -1
	}
	return 0
}

// grow advances a growing bucket to now.
func (r *Rule) grow(s State, now Instant) State {
	for s.At < now {
		if s.owed == (wide{}) {
			return State{At: now, Level: max(0, s.Level-int64(now/second-s.At/second))}
		}
		s = r.stride(s, now)
	}
	return s
}

// stride advances s to the next whole second at which its rate may change, or
// to limit if that comes first.
func (r *Rule) stride(s State, limit Instant) State {
	count, size, twice := r.count(s.Level), product(r.Size, r.Per), s.owed.plus(s.owed)
	var steady int64 // microseconds for which no step is possible
	switch p := r.pressure(s); {
	case p > 0 && count == r.Top:
		steady = twice.minus(size).over(2 * count)
	case p == 0:
		steady = twice.plus(twice).minus(size).over(4 * count)
	case p < 0 && s.Level == 0:
		steady = int64(limit - s.At)
	}
	from := s.At + Instant(min(max(steady, 1), int64(limit-s.At)))
	tick := (from + second - 1) / second * second
	if tick > limit {
		return s.refill(limit, count)
	}
	s = s.refill(tick, count)
	s.Level = min(max(s.Level+r.pressure(s), 0), r.levels())
	return s
}

// wait is the time that a bucket needs to repay short, with the growth on the way.
func (r *Rule) wait(s State, now Instant, short wide) time.Duration {
	target, horizon := s.owed.minus(short), now+Instant(MaxWait/time.Microsecond)
	for {
		left := s.owed.minus(target).over(r.count(s.Level))
		due := s.At + Instant(min(left, int64(horizon-s.At)))
		if r.Step == 0 || due <= s.At {
			return duration(int64(due - now))
		}
		s = r.stride(s, due)
	}
}

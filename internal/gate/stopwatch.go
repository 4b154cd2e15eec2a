package gate

import (
	"io"
	"time"
)

// A stopwatch times a call, leaving out the time in which it waits for its caller.
type stopwatch struct {
	start time.Time
	// waits is how many are under way, as reading and writing can overlap. They are counted from since.
	waits int
	since time.Duration
	// waited is the sum of those that have ended.
	waited time.Duration

	stopped bool
	final   time.Duration
}

func (s *stopwatch) worked() time.Duration {
	switch {
	case s.stopped:
		return s.final
	case s.waits > 0:
		return s.since - s.waited
	}
	return time.Since(s.start) - s.waited
}

func (s *stopwatch) block() {
	if s.waits++; s.waits == 1 && !s.stopped {
		s.since = time.Since(s.start)
	}
}

func (s *stopwatch) unblock() {
	if s.waits--; !s.stopped {
		now := time.Since(s.start)
		s.waited, s.since = s.waited+now-s.since, now
	}
}

// chargeWait counts the wait that is under way as work, up to now.
func (s *stopwatch) chargeWait() { s.since = time.Since(s.start) }

// chargeWaits counts all the waiting so far as work.
func (s *stopwatch) chargeWaits() { s.waited, s.since = 0, time.Since(s.start) }

func (s *stopwatch) stop() { s.final, s.stopped = s.worked(), true }

// An upload is a request's body, with the waits for it left off the call's time.
type upload struct {
	body   io.ReadCloser
	gauge  *gauge
	length int64
	// The gauge's lock guards these.
	read  int64
	ended bool
}

func (u *upload) Read(p []byte) (int, error) {
	g := u.gauge
	g.mu.Lock()
	g.watch.block()
	g.mu.Unlock()
	n, err := u.body.Read(p)
	g.mu.Lock()
	defer g.mu.Unlock()
	g.watch.unblock()
	u.read += int64(n)
	u.ended = err == io.EOF || u.read == u.length
	return n, err
}

func (u *upload) Close() error { return u.body.Close() }

package logs

import (
	"bytes"
	"io"
	"log/slog"
	"sync"
	"sync/atomic"
	"time"
)

const (
	// backlog is how much may wait for a slow disk or pipe. Lines beyond it are dropped.
	backlog = 8 << 20
	// closing bounds the wait for the last lines.
	closing = 2 * time.Second
)

var newline = []byte{'\n'}

// A Spool takes whole lines and never makes their writer wait. The price is that
// it drops lines, and counts them, when its disk or pipe cannot keep up.
type Spool struct {
	wake, done chan struct{}
	dropped    atomic.Uint64

	mu      sync.Mutex
	pending []byte
	closed  bool
}

// NewSpool returns a spool for out, on which lines wait for gather so as to share a write.
// After each write that follows a loss, lost is told how many lines, and the write's error.
func NewSpool(out io.Writer, gather time.Duration, lost func(lines uint64, err error)) *Spool {
	s := &Spool{wake: make(chan struct{}, 1), done: make(chan struct{})}
	go s.drain(out, gather, lost)
	return s
}

// Spooled returns a logger whose lines reach out by way of a [Spool], so that a
// terminal that is paused or a pipe that nobody reads holds up no request.
func Spooled(out io.Writer, format func(io.Writer) slog.Handler) (*slog.Logger, *Spool) {
	direct := slog.New(format(out))
	s := NewSpool(out, 0, func(lines uint64, _ error) { direct.Warn("log lines were dropped", "dropped", lines) })
	return slog.New(format(s)), s
}

// Write queues one line, with its line feed. It never fails.
func (s *Spool) Write(line []byte) (int, error) {
	s.mu.Lock()
	if s.closed || len(s.pending)+len(line) > backlog {
		s.dropped.Add(uint64(bytes.Count(line, newline)))
	} else {
		s.pending = append(s.pending, line...)
	}
	s.mu.Unlock()
	s.Wake()
	return len(line), nil
}

// Wake brings about a write, even if no line waits.
func (s *Spool) Wake() {
	select {
	case s.wake <- struct{}{}:
	default:
	}
}

// Dropped counts the lines that were lost.
func (s *Spool) Dropped() uint64 { return s.dropped.Load() }

// Close writes the lines that are waiting, and reports false if that takes too long.
func (s *Spool) Close() (drained bool) {
	s.mu.Lock()
	s.closed = true
	s.mu.Unlock()
	s.Wake()
	select {
	case <-s.done:
		return true
	case <-time.After(closing):
		return false
	}
}

func (s *Spool) drain(out io.Writer, gather time.Duration, lost func(uint64, error)) {
	defer close(s.done)
	var lines []byte
	var told uint64
	for closed := false; !closed; {
		<-s.wake
		time.Sleep(gather)
		s.mu.Lock()
		lines, s.pending, closed = s.pending, lines[:0], s.closed
		s.mu.Unlock()
		n, err := out.Write(lines)
		if dropped := s.dropped.Add(uint64(bytes.Count(lines[n:], newline))); dropped > told {
			lost(dropped-told, err)
			told = dropped
		}
	}
}

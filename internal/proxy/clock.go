package proxy

import (
	"context"
	"sync"
	"time"
)

// A clock cancels a call whose upstream keeps it waiting. It starts paused.
type clock struct {
	timeout time.Duration
	cancel  context.CancelCauseFunc

	mu    sync.Mutex
	timer *time.Timer
	ended bool
}

// newClock returns a clock that never runs out if timeout is zero.
func newClock(timeout time.Duration, cancel context.CancelCauseFunc) *clock {
	return &clock{timeout: timeout, cancel: cancel, ended: timeout == 0}
}

// run gives the upstream the whole timeout, from now.
func (c *clock) run() {
	c.mu.Lock()
	defer c.mu.Unlock()
	switch {
	case c.ended:
	case c.timer == nil:
		c.timer = time.AfterFunc(c.timeout, func() { c.cancel(errNoReply) })
	default:
		c.timer.Reset(c.timeout)
	}
}

func (c *clock) pause() {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.timer != nil {
		c.timer.Stop()
	}
}

// end pauses it for good.
func (c *clock) end() {
	c.mu.Lock()
	c.ended = true
	c.mu.Unlock()
	c.pause()
}

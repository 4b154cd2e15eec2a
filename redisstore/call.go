package redisstore

import (
	"sync"
	"sync/atomic"
	"time"
)

// A call is a request that waits for its answer. Its ops share a hash tag.
type call struct {
	ops []op
	// deadline is the uptime at which its caller is turned away.
	deadline time.Duration
	// claimed goes to whichever comes first: an answer, or the deadline, which leaves the call to the lane for good.
	claimed atomic.Bool
	done    chan ending
}

// An ending is what a caller wakes to.
type ending uint8

const (
	answered ending = iota
	failed
	timedOut
)

var calls = sync.Pool{New: func() any { return &call{done: make(chan ending, 1)} }}

func newCall(ops []op) *call {
	c := calls.Get().(*call)
	c.ops = append(c.ops[:0], ops...)
	c.claimed.Store(false)
	return c
}

// finish wakes the caller, and reports false if it has left.
func (c *call) finish(e ending) bool {
	if !c.claimed.CompareAndSwap(false, true) {
		return false
	}
	c.done <- e
	return true
}

// wait copies the answers to ops, if they come in time. The caller must not use c afterwards.
func (c *call) wait(ops []op) ending {
	e := <-c.done
	if e == answered {
		copy(ops, c.ops)
	}
	if e != timedOut {
		calls.Put(c)
	}
	return e
}

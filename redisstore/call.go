package redisstore

import (
	"sync"
	"sync/atomic"
	"time"
)

// A call is a request that waits for its answer. Its ops share a hash tag.
type call struct {
	ops []op
	// claimed goes to whichever comes first: the lane, which then answers, or
	// the caller's timeout, which leaves the call to the lane for good.
	claimed atomic.Bool
	done    chan bool
	timer   *time.Timer
}

var calls = sync.Pool{New: func() any {
	c := &call{done: make(chan bool, 1), timer: time.NewTimer(time.Hour)}
	c.timer.Stop()
	return c
}}

func newCall(ops []op) *call {
	c := calls.Get().(*call)
	c.ops = append(c.ops[:0], ops...)
	c.claimed.Store(false)
	return c
}

// finish wakes the caller, and reports false if it has left.
func (c *call) finish(answered bool) bool {
	if !c.claimed.CompareAndSwap(false, true) {
		return false
	}
	c.done <- answered
	return true
}

// wait copies the answers to ops, if they come in time. The caller must not use c afterwards.
func (c *call) wait(timeout time.Duration, ops []op) (answered, timedOut bool) {
	if len(c.done) == 0 {
		c.timer.Reset(timeout)
	}
	select {
	case answered = <-c.done:
		c.timer.Stop()
	case <-c.timer.C:
		if c.claimed.CompareAndSwap(false, true) {
			return false, true
		}
		answered = <-c.done
	}
	if answered {
		copy(ops, c.ops)
	}
	calls.Put(c)
	return answered, false
}

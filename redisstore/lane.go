package redisstore

import (
	"context"
	"errors"
	"slices"
	"sync"
	"sync/atomic"
	"time"
)

const (
	// flushers is the most batches that a lane has under way. The first
	// eagerBatches leave however small they are, and the others only with a
	// goodBatch. Several of that size keep the server busy while this node hands
	// out answers, where two large ones would take turns with it.
	flushers, eagerBatches, goodBatch = 4, 2, 64
	// maxBatch bounds the operations in a batch, and so how long it holds the server.
	maxBatch = 512
	// maxWaiting bounds a lane's calls, and its chores. Beyond it a call is
	// Unknown at once, and a chore is dropped.
	maxWaiting = 1 << 16
	// maxStrikes is how many failures in a row open the breaker.
	maxStrikes = 3
)

var errTimeout = errors.New("no answer within the timeout")

// A lane is the queue and the breaker of one server, or of one shard of a cluster.
type lane struct {
	store *store
	// tag is a hash tag that the shard serves.
	tag uint16
	// name is the address of the server.
	name atomic.Pointer[string]
	// skew is the store's clock less this node's uptime, in microseconds. It
	// was read as a reply arrived, so it runs a little behind.
	skew atomic.Int64
	// loaded says that the server is believed to have the script.
	loaded atomic.Bool
	// nodes is how many nodes were last seen on the shard.
	nodes atomic.Int64
	// alone is the batch of a caller who finds the lane idle.
	alone *batch
	// poke brings the next heartbeat forward.
	poke chan struct{}

	mu     sync.Mutex
	work   sync.Cond
	doubts []script
	chores []op
	calls  []*call
	// flying counts the batches under way. While one of them has doubts or chores, settling holds back the rest.
	flying   int
	settling bool
	strikes  int
	dropped  int
	closed   bool
	// batches are the flushers'. alarmAt is the uptime at which alarm rings, if it is set.
	batches []*batch
	alarm   *time.Timer
	alarmAt time.Duration
	// loneDeadline is that of a lone caller under way, and interrupt ends its context.
	loneDeadline time.Duration
	loneContext  context.Context
	interrupt    context.CancelFunc
}

func (l *lane) downLocked() bool { return l.strikes >= maxStrikes }

func (l *lane) waitingLocked() int { return len(l.doubts) + len(l.chores) + len(l.calls) }

// decide sends ops as one request, and reports whether they were answered.
func (l *lane) decide(ops []op) bool {
	// The timeout is a promise to the caller, so a twentieth of it is kept for waking up.
	c := newCall(ops)
	c.deadline = l.store.uptime() + l.store.timeout - l.store.timeout/20
	l.mu.Lock()
	switch {
	case l.downLocked() || l.closed || len(l.calls) >= maxWaiting:
		l.mu.Unlock()
		calls.Put(c)
		return false
	case l.flying+l.waitingLocked() == 0:
		ctx := l.leaveAloneLocked(c)
		l.mu.Unlock()
		l.sendAlone(ctx, c)
	default:
		l.calls = append(l.calls, c)
		l.setAlarmLocked(c.deadline)
		ready := l.readyLocked()
		l.mu.Unlock()
		if ready {
			l.work.Signal()
		}
	}
	e := c.wait(ops)
	if e == timedOut {
		l.strike(errTimeout)
	}
	return e == answered
}

// post queues a chore. A settlement outlasts an outage, and a renewal does not need to.
func (l *lane) post(chore op) {
	l.mu.Lock()
	switch {
	case chore.kind == renew && l.downLocked():
	case len(l.chores) >= maxWaiting:
		l.dropped++
	default:
		l.chores = append(l.chores, chore)
	}
	l.mu.Unlock()
	l.work.Signal()
}

// flush sends batches until the lane is closed and has nothing that it can send.
func (l *lane) flush(b *batch) {
	for l.fill(b) {
		settling := len(b.doubts)+len(b.chores) > 0
		b.send(l.store.life, l.store.patience/2)
		l.land(b, settling)
	}
	l.work.Broadcast()
}

// land ends a batch's flight, and puts what it has left over at the head of the
// queue. It reports whether the flushers have something to do.
func (l *lane) land(b *batch, settling bool) bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.flying--
	if settling {
		l.settling = false
	}
	if b == l.alone {
		l.loneDeadline = 0
	}
	for _, c := range b.calls {
		l.setAlarmLocked(c.deadline)
	}
	if len(b.doubts)+len(b.chores)+len(b.calls) > 0 {
		l.doubts = append(l.doubts, b.doubts...)
		l.chores, l.calls = slices.Insert(l.chores, 0, b.chores...), slices.Insert(l.calls, 0, b.calls...)
		l.turnAwayLocked()
	}
	return l.readyLocked() || l.closed
}

// readyLocked reports whether a batch should leave now.
func (l *lane) readyLocked() bool {
	least := 1
	if l.flying >= eagerBatches {
		least = goodBatch
	}
	return !l.settling && !l.downLocked() && l.waitingLocked() >= least
}

// fill waits for work and moves it to b: the doubts, the chores, and then calls.
func (l *lane) fill(b *batch) bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	for !l.readyLocked() {
		if l.closed && l.flying == 0 {
			return false
		}
		l.work.Wait()
	}
	size := 0 // doubts count, so that they cannot pile up
	b.doubts, l.doubts = l.doubts, nil
	for _, d := range b.doubts {
		size += len(d.chores) + len(d.calls)
	}
	chores := min(len(l.chores), max(0, maxBatch-size))
	b.chores, l.chores = append(b.chores[:0], l.chores[:chores]...), slices.Delete(l.chores, 0, chores)
	b.calls, size = b.calls[:0], size+chores
	next, most := 0, maxBatch
	if size == 0 { // then other batches may follow at once
		most = min(max(goodBatch, len(l.calls)/flushers), maxBatch)
	}
	for ; next < len(l.calls) && size < maxBatch && len(b.calls) < most; next++ {
		if c := l.calls[next]; !c.claimed.Load() {
			b.calls, size = append(b.calls, c), size+len(c.ops)
		}
	}
	l.calls, b.away = slices.Delete(l.calls, 0, next), append(b.away[:0], b.calls...)
	l.flying++
	l.settling = len(b.doubts)+len(b.chores) > 0
	if l.readyLocked() {
		l.work.Signal()
	}
	return true
}

// turnAwayLocked fails the calls that wait behind an open breaker.
func (l *lane) turnAwayLocked() {
	if l.downLocked() {
		for _, c := range l.calls {
			c.finish(failed)
		}
		l.calls = nil
	}
}

// strike counts a failure.
func (l *lane) strike(cause error) {
	l.mu.Lock()
	l.strikes++
	opened := l.strikes == maxStrikes
	l.turnAwayLocked()
	l.mu.Unlock()
	if opened {
		l.store.log.Error("the counter store is unavailable; each limit follows its on_failure", "store", l.address(), "error", cause)
	}
}

// heard notes a reply. One that came in time closes the breaker, and a late one asks for a probe.
func (l *lane) heard(inTime bool) {
	if !inTime {
		select {
		case l.poke <- struct{}{}:
		default:
		}
		return
	}
	l.mu.Lock()
	wasDown := l.downLocked()
	l.strikes = 0
	l.mu.Unlock()
	if wasDown {
		l.work.Broadcast()
		l.store.log.Info("the counter store is back", "store", l.address())
	}
}

func (l *lane) close() {
	l.mu.Lock()
	l.closed = true
	l.mu.Unlock()
	l.work.Broadcast()
}

package redisstore

import (
	"context"
	"time"
)

// A timedContext has a deadline but no timer. The lane's alarm ends it.
type timedContext struct {
	context.Context
	deadline time.Time
}

func (c timedContext) Deadline() (time.Time, bool) { return c.deadline, true }

// leaveAloneLocked gives the idle lane to a call, and returns the context of its round trip.
func (l *lane) leaveAloneLocked(c *call) context.Context {
	if l.loneContext == nil || l.loneContext.Err() != nil {
		l.loneContext, l.interrupt = context.WithCancel(context.Background())
	}
	l.flying++
	l.loneDeadline = c.deadline
	l.setAlarmLocked(c.deadline)
	return timedContext{l.loneContext, l.store.started.Add(c.deadline)}
}

// sendAlone makes the round trip of an idle lane in the caller's goroutine, which
// saves waking a flusher and being woken by it.
func (l *lane) sendAlone(ctx context.Context, c *call) {
	b := l.alone
	b.doubts, b.chores, b.calls = nil, b.chores[:0], append(b.calls[:0], c)
	if b.send(ctx, c.deadline-l.store.uptime()); l.land(b, false) {
		l.work.Broadcast()
	}
}

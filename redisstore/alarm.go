package redisstore

import (
	"math"
	"time"
)

// A lane has one alarm for the deadlines of all its callers, since a timer each
// would cost a tenth of a decision. It is left to ring even if they have all been answered.

// setAlarmLocked makes the alarm ring by an uptime.
func (l *lane) setAlarmLocked(at time.Duration) {
	if at < l.alarmAt {
		l.alarmAt = at
		l.alarm.Reset(at - l.store.uptime())
	}
}

// ring turns away the callers whose time is up, whether queued or under way.
// Those with under a hundredth of it left go too, which bounds how often it rings.
func (l *lane) ring() {
	l.mu.Lock()
	defer l.mu.Unlock()
	due, next := l.store.uptime()+l.store.timeout/100, time.Duration(math.MaxInt64)
	expire := func(calls []*call) {
		for _, c := range calls {
			if c.deadline <= due {
				c.finish(timedOut)
			} else {
				next = min(next, c.deadline)
			}
		}
	}
	expire(l.calls)
	for _, b := range l.batches {
		expire(b.away)
	}
	// A lone caller's reads have a deadline of their own. This ends its wait for a connection.
	if l.loneDeadline > due {
		next = min(next, l.loneDeadline)
	} else if l.loneDeadline != 0 {
		l.interrupt()
	}
	l.alarmAt = math.MaxInt64
	l.setAlarmLocked(next)
}

// disarm takes a batch's calls from the alarm, which must not meet one that has been answered and used again.
func (b *batch) disarm() {
	b.lane.mu.Lock()
	defer b.lane.mu.Unlock()
	b.away = b.away[:0]
}

package redisstore

import (
	"context"
	"encoding/binary"
	"strings"
	"time"
)

// A receipt is a copy of a reply, which the store keeps under name for a minute.
// Each replaces the last, so it begins with a serial that says which call it answers.
type receipt struct{ name, serial string }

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
// saves waking a flusher and being woken by it. Nobody is then left to hear a
// late reply, so it asks for a receipt.
func (l *lane) sendAlone(ctx context.Context, c *call) {
	s, b := l.store, l.alone
	l.serial++
	serial := binary.LittleEndian.AppendUint16(binary.LittleEndian.AppendUint64(make([]byte, 0, 10), l.serial), l.tag)
	b.receipt = receipt{s.layout.receipt(c.ops[0].tag, s.id), string(serial)}
	b.chores, b.calls, b.unheard = b.chores[:0], append(b.calls[:0], c), nil
	if b.send(ctx, c.deadline-s.uptime()); b.unheard == nil {
		l.landAlone()
	} else {
		s.flushing.Go(func() {
			b.reclaim()
			l.landAlone()
		})
	}
}

// landAlone makes way for the next lone caller, whose receipt will replace this one's.
func (l *lane) landAlone() {
	if l.land(l.alone, false) {
		l.work.Broadcast()
	}
}

// reclaim gives back what the receipt says that an unanswered request took. A
// script admits nothing after its caller's timeout, so one with no receipt by then took nothing.
func (b *batch) reclaim() {
	s := b.lane.store
	for _, value := range s.client.MGet(s.life, b.receipt.name).Val() {
		text, _ := value.(string)
		if reply, ours := strings.CutPrefix(text, b.receipt.serial); ours {
			if _, err := decode(reply, []*call{{ops: b.unheard}}); err == nil {
				b.chores = appendRefunds(b.chores, b.unheard)
			}
		}
	}
}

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

// sendAlone makes the round trip of an idle lane in the caller's goroutine, which
// saves waking a flusher and being woken by it. Nobody is then left to hear a
// late reply, so it asks for a receipt. It returns what is left of wait.
func (l *lane) sendAlone(c *call, wait time.Duration) time.Duration {
	s, b, deadline := l.store, l.alone, time.Now().Add(wait)
	ctx, cancel := context.WithDeadline(context.Background(), deadline)
	defer cancel()
	l.serial++
	serial := binary.LittleEndian.AppendUint16(binary.LittleEndian.AppendUint64(make([]byte, 0, 10), l.serial), l.tag)
	b.receipt = receipt{s.layout.receipt(c.ops[0].tag, s.id), string(serial)}
	b.chores, b.calls, b.unheard = b.chores[:0], append(b.calls[:0], c), nil
	if b.send(ctx, wait); b.unheard == nil {
		l.landAlone()
	} else {
		s.flushing.Go(func() {
			b.reclaim()
			l.landAlone()
		})
	}
	return time.Until(deadline)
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

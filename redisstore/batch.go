package redisstore

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"slices"
	"strings"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/weir/weir/internal/meter"
)

// A batch is the work of one round trip.
type batch struct {
	lane *lane
	// doubts are earlier scripts whose replies were lost.
	doubts []script
	chores []op
	calls  []*call
	// away is the calls as the alarm sees them during the round trip. The lane's mutex guards it.
	away []*call
	// receipt is that of the last round trip. It has no book if the work is harmless to repeat or to lose.
	receipt receipt

	encoder encoder
	scripts []script
	// again is where send collects what must be sent again.
	again script
}

func newBatch(l *lane) *batch {
	return &batch{lane: l, receipt: receipt{book: newID()}, encoder: newEncoder(l.store.layout, l.store.leases.length)}
}

// send makes the round trip and answers the calls. It leaves in b the work that
// is worth another try. The script admits nothing if it starts more than span from now.
func (b *batch) send(ctx context.Context, span time.Duration) {
	l, s := b.lane, b.lane.store
	b.receipt.serial++
	if b.split(); len(b.scripts) == 0 {
		return
	}
	verb, body := any("evalsha"), s.hash
	if !l.loaded.Load() {
		verb, body = "eval", s.source
	}
	// The skew runs behind, so only drift can put the store's clock before this estimate.
	const drift = 20 * time.Millisecond
	sent := s.uptime()
	now := meter.Instant(sent.Microseconds() + l.skew.Load())
	for i := range b.scripts {
		b.encoder.encode(&b.scripts[i], verb, body, now-meter.Instant(drift.Microseconds()), now+meter.Instant(span.Microseconds()))
		verb, body = "evalsha", s.hash
	}
	// Each command keeps its own error.
	if len(b.scripts) == 1 {
		_ = s.client.Process(ctx, &b.scripts[0])
	} else {
		pipe := s.client.Pipeline()
		for i := range b.scripts {
			_ = pipe.Process(ctx, &b.scripts[i])
		}
		_, _ = pipe.Exec(ctx)
	}
	b.disarm()
	b.receive(sent, s.uptime())
}

// split makes one script for each hash tag, after those in doubt.
func (b *batch) split() {
	if b.lane.store.layout.cluster {
		slices.SortStableFunc(b.chores, func(x, y op) int { return cmp.Compare(x.tag, y.tag) })
		slices.SortStableFunc(b.calls, func(x, y *call) int { return cmp.Compare(x.ops[0].tag, y.ops[0].tag) })
	}
	b.scripts, b.doubts = append(b.scripts[:0], b.doubts...), nil
	for chores, calls := b.chores, b.calls; len(chores)+len(calls) > 0; {
		tag := uint16(clusterTags)
		if len(chores) > 0 {
			tag = chores[0].tag
		}
		if len(calls) > 0 {
			tag = min(tag, calls[0].ops[0].tag)
		}
		var n, m int
		for n < len(chores) && chores[n].tag == tag {
			n++
		}
		for m < len(calls) && calls[m].ops[0].tag == tag {
			m++
		}
		b.scripts = append(b.scripts, script{tag: tag, chores: chores[:n], calls: calls[:m], receipt: b.receipt})
		chores, calls = chores[n:], calls[m:]
	}
}

func (b *batch) receive(sent, received time.Duration) {
	l := b.lane
	b.again.chores, b.again.calls = b.again.chores[:0], b.again.calls[:0]
	var failure error
	var heard, migrating bool
	for i := range b.scripts {
		s := &b.scripts[i]
		var now meter.Instant
		reply, err := s.Text()
		if err == nil {
			now, err = decode(reply, s.calls)
		}
		if now != 0 {
			if l.loaded.Store(true); !s.isDoubt() { // a receipt has the time of long ago
				l.skew.Store(int64(now) - received.Microseconds())
			}
		}
		switch {
		case err == nil:
			if !heard {
				heard = true
				l.heard(received-sent <= l.store.timeout)
			}
			b.answer(s)
		case errors.Is(err, errUntimely):
			if !s.isDoubt() {
				b.again.calls = append(b.again.calls, s.calls...)
			}
		case redis.HasErrorPrefix(err, "NOSCRIPT"), l.store.layout.cluster && slotInTransit(err):
			migrating = migrating || slotInTransit(err)
			l.loaded.Store(false)
			if s.isDoubt() {
				b.doubts = append(b.doubts, *s)
			} else {
				b.again.chores, b.again.calls = append(b.again.chores, s.chores...), append(b.again.calls, s.calls...)
			}
		default:
			failure = err
			b.fail(s, err)
		}
	}
	b.chores, b.again.chores = b.again.chores, b.chores
	b.calls, b.again.calls = b.again.calls, b.calls
	if failure != nil && !heard {
		if !l.store.layout.cluster && (redis.HasErrorPrefix(failure, "MOVED") || redis.HasErrorPrefix(failure, "CROSSSLOT")) {
			failure = fmt.Errorf("%w: the server is part of a cluster, so start the URL with redis+cluster://", failure)
		}
		if errors.Is(failure, context.Canceled) {
			failure = errTimeout
		}
		l.strike(failure)
	}
	if migrating {
		time.Sleep(2 * time.Millisecond) // a slot's keys are on two shards for the moment
	}
}

// slotInTransit reports a script that did not run because its slot is moving. A
// redirect gets this far only while two masters each take the other for the owner.
func slotInTransit(err error) bool {
	return redis.IsTryAgainError(err) || redis.HasErrorPrefix(err, "MOVED ") || redis.HasErrorPrefix(err, "ASK ")
}

// answer wakes the callers, and gives back what was taken for one that has left.
func (b *batch) answer(s *script) {
	for _, c := range s.calls {
		if c.finish(answered) {
			continue
		}
		for _, o := range c.ops {
			if o.taken {
				b.again.chores = append(b.again.chores, o.undo())
			}
		}
	}
}

// fail turns the callers away, and keeps what must be sent again.
func (b *batch) fail(s *script, err error) {
	switch {
	case s.receipt.book == 0:
	case errors.Is(err, errGarbled), strings.Contains(err.Error(), "user_script"):
		// Something else has written to its keys, so it would only fail again. Its leases lapse.
	case s.isDoubt():
		b.doubts = append(b.doubts, *s)
	case mayHaveRun(err):
		b.doubts, b.receipt.book = append(b.doubts, s.doubt()), newID()
	default:
		for _, o := range s.chores {
			if o.kind == settle {
				b.again.chores = append(b.again.chores, o)
			}
		}
	}
	for _, c := range s.calls {
		c.finish(failed)
	}
}

// mayHaveRun is false if no server was reached, or the server declined to start the script.
func mayHaveRun(err error) bool {
	if op, ok := errors.AsType[*net.OpError](err); ok {
		return op.Op != "dial"
	}
	_, declined := errors.AsType[redis.Error](err)
	return !declined && !errors.Is(err, redis.ErrClusterTopologyUnhealthy)
}

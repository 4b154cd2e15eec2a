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
	lane   *lane
	chores []op
	calls  []*call
	// away is the calls as the alarm sees them during the round trip. The lane's mutex guards it.
	away []*call
	// receipt is set for a lone caller, and unheard is its request if that may have run unanswered.
	receipt receipt
	unheard []op

	encoder encoder
	scripts []script
	// again is where send collects what must be sent again.
	again script
}

func newBatch(l *lane) *batch {
	return &batch{lane: l, encoder: newEncoder(l.store.layout, l.store.leases.length)}
}

// send makes the round trip and answers the calls. It leaves in b the work that
// is known not to have been done, and that is worth another try. The script admits
// nothing if it starts more than span from now.
func (b *batch) send(ctx context.Context, span time.Duration) {
	l, s := b.lane, b.lane.store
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

// split makes one script for each hash tag.
func (b *batch) split() {
	if b.lane.store.layout.cluster {
		slices.SortStableFunc(b.chores, func(x, y op) int { return cmp.Compare(x.tag, y.tag) })
		slices.SortStableFunc(b.calls, func(x, y *call) int { return cmp.Compare(x.ops[0].tag, y.ops[0].tag) })
	}
	b.scripts = b.scripts[:0]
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
		b.scripts = append(b.scripts, script{chores: chores[:n], calls: calls[:m], receipt: b.receipt})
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
			l.skew.Store(int64(now) - received.Microseconds())
			l.loaded.Store(true)
		}
		switch {
		case err == nil:
			if !heard {
				heard = true
				l.heard(received-sent <= l.store.timeout)
			}
			b.answer(s)
		case errors.Is(err, errUntimely):
			b.again.calls = append(b.again.calls, s.calls...)
		case redis.HasErrorPrefix(err, "NOSCRIPT"), redis.IsTryAgainError(err):
			migrating = migrating || redis.IsTryAgainError(err)
			l.loaded.Store(false)
			b.again.chores, b.again.calls = append(b.again.chores, s.chores...), append(b.again.calls, s.calls...)
		default:
			failure = err
			b.fail(s, mayHaveRun(err))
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

// answer wakes the callers, and gives back what was taken for one that has left.
func (b *batch) answer(s *script) {
	for _, c := range s.calls {
		if !c.finish(answered) {
			b.again.chores = appendRefunds(b.again.chores, c.ops)
		}
	}
}

func appendRefunds(chores, answered []op) []op {
	for _, o := range answered {
		if o.taken {
			chores = append(chores, o.undo())
		}
	}
	return chores
}

// fail turns the callers away. If the script may have run, only the release of a
// lease is safe to repeat, and any lease that it may have granted is released too.
func (b *batch) fail(s *script, mayHaveRun bool) {
	for _, o := range s.chores {
		if o.kind == settle && (!mayHaveRun || o.rule.Shape == meter.Concurrency) {
			b.again.chores = append(b.again.chores, o)
		}
	}
	for _, c := range s.calls {
		for _, o := range c.ops {
			if mayHaveRun && o.rule.Shape == meter.Concurrency && o.mark != 0 {
				b.again.chores = append(b.again.chores, o.undo())
			}
		}
		if mayHaveRun && s.receipt.serial != "" {
			b.unheard = slices.Clone(c.ops)
		}
		c.finish(failed)
	}
}

// mayHaveRun is false if no server was reached, or the server declined to start the script.
func mayHaveRun(err error) bool {
	if op, ok := errors.AsType[*net.OpError](err); ok {
		return op.Op != "dial"
	}
	if _, replied := errors.AsType[redis.Error](err); replied {
		return strings.Contains(err.Error(), "user_script")
	}
	return !errors.Is(err, redis.ErrClusterTopologyUnhealthy)
}

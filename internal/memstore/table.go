package memstore

import (
	"math/bits"

	"github.com/weir/weir/internal/meter"
	"github.com/weir/weir/internal/policy"
)

const (
	mostShards = 64
	// shardKeys is the least share of MaxKeys that is worth a shard of its own.
	shardKeys = 16 << 10
)

// A table is one limit's balances.
type table struct{ shards []shard }

// newTable ranks its shards from rank upward.
func newTable(l *policy.Limit, rank int, epoch meter.Instant) *table {
	n := min(mostShards, 1<<bits.Len(uint(l.MaxKeys/shardKeys/2)))
	t := &table{shards: make([]shard, n)}
	for i := range t.shards {
		sh := &t.shards[i]
		sh.rank, sh.rule, sh.epoch = rank+i, l.Rule, epoch
		t.sizeLocked(sh, l)
	}
	return t
}

func (t *table) shard(hash uint64) *shard { return &t.shards[hash&uint64(len(t.shards)-1)] }

func (t *table) sizeLocked(sh *shard, l *policy.Limit) {
	sh.most, sh.hold = max(1, l.MaxKeys/len(t.shards)), max(1, l.Hold)
}

// configure moves the callers who are under the limit's own numbers to its new
// ones. Those of a tier or an override move at their next call.
func (t *table) configure(l *policy.Limit, c *clock) {
	for i := range t.shards {
		sh := &t.shards[i]
		now := c.now(l.Rule)
		sh.mu.Lock()
		t.sizeLocked(sh, l)
		old := sh.rule
		if sh.rule = l.Rule; *old != *l.Rule {
			sh.repackLocked(old, sh.tickLocked(now))
		}
		sh.mu.Unlock()
	}
}

func (sh *shard) repackLocked(old *meter.Rule, now meter.Instant) {
	for i, sl := range sh.slots {
		var s meter.State
		switch r := sh.side[sl.hash]; {
		case sl.hash == 0:
			continue
		case sl.word != inSide:
			s = old.Unpack(sl.word, sh.epoch, now)
		case *r.rule == *old:
			s = old.Advance(r.state, now)
		default:
			continue
		}
		if old.Idle(s) {
			sh.slots[i].word = 0 // idle under any rule
			delete(sh.side, sl.hash)
			continue
		}
		s = sh.rule.Adopt(old, s, now)
		sh.writeLocked(i, sh.rule, &s)
	}
}

func (t *table) sweep(c *clock) {
	steady, wall := c.steady(), c.wall()
	for i := range t.shards {
		sh := &t.shards[i]
		sh.mu.Lock()
		now, sideWas := steady, len(sh.side)
		if sh.rule.Align != meter.FirstUse {
			now = wall
		}
		sh.sweepLocked(sh.tickLocked(now))
		sh.shrinkLocked(sideWas)
		sh.mu.Unlock()
	}
}

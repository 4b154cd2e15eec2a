package memstore

import (
	"math/bits"

	"github.com/weir/weir/internal/meter"
	"github.com/weir/weir/internal/policy"
)

const (
	mostShards = 4096
	// shardKeys is the least share of MaxKeys that is worth a shard of its own. A
	// shard has under twice that, which bounds how long it is locked to grow or be swept.
	shardKeys = 16 << 10
	// roomyKeys is the number of callers up to which a table spends memory on shorter probes.
	roomyKeys = 64 << 10
)

// A table is one limit's balances.
type table struct{ shards []shard }

func shardsFor(l *policy.Limit) int { return min(mostShards, 1<<bits.Len(uint(l.MaxKeys/shardKeys/2))) }

// newTable ranks its shards from rank upward.
func newTable(l *policy.Limit, rank int64, epoch meter.Instant) *table {
	t := &table{shards: make([]shard, shardsFor(l))}
	for i := range t.shards {
		sh := &t.shards[i]
		sh.rank, sh.rule, sh.epoch, sh.roomy = rank+int64(i), l.Rule, epoch, min(1024, roomyKeys/len(t.shards))
		t.sizeLocked(sh, l)
	}
	return t
}

func (t *table) index(hash uint64) uint64 { return hash & uint64(len(t.shards)-1) }

func (t *table) shard(hash uint64) *shard { return &t.shards[t.index(hash)] }

func (t *table) sizeLocked(sh *shard, l *policy.Limit) {
	sh.most, sh.hold = max(1, l.MaxKeys/len(t.shards)), max(1, l.Hold)
}

// configure moves the callers who are under the limit's own numbers to its new
// ones. Those of a tier or an override move at their next call. If next is not
// nil, all of them then move to that table, a shard at a time.
func (t *table) configure(l *policy.Limit, c *clock, next *table) {
	for i := range t.shards {
		sh := &t.shards[i]
		now := c.now(l.Rule)
		sh.mu.Lock()
		old := sh.rule
		if sh.rule, now = l.Rule, sh.tickLocked(now); *old != *l.Rule {
			sh.repackLocked(old, now)
		}
		if next != nil {
			sh.moveLocked(next, now)
		} else {
			t.sizeLocked(sh, l)
			sh.trimLocked(now)
		}
		sh.mu.Unlock()
	}
}

// moveLocked hands the shard's callers to a newer table that has the same rule and epoch.
func (sh *shard) moveLocked(next *table, now meter.Instant) {
	for hash, n := range sh.running {
		to := next.shard(hash).lock(hash)
		to.runLocked(hash, n)
		to.mu.Unlock()
	}
	piles := map[*shard][]slot{}
	for _, sl := range sh.slots {
		if to := next.shard(sl.hash); sl.hash != 0 {
			piles[to] = append(piles[to], sl)
		}
	}
	for to, pile := range piles {
		to.mu.Lock()
		to.reserveLocked(len(pile))
		for _, sl := range pile {
			i, _ := to.findLocked(sl.hash)
			if to.slots[i] = sl; sl.word == inSide {
				put(&to.side, sl.hash, sh.side[sl.hash])
			}
			if amount, ok := sh.denied[sl.hash]; ok {
				put(&to.denied, sl.hash, amount)
			}
		}
		to.used, to.changed = to.used+len(pile), true
		to.trimLocked(to.tickLocked(now))
		to.mu.Unlock()
	}
	first := next.shard(0).lock(0)
	first.evicted, first.overflowed = first.evicted+sh.evicted, first.overflowed+sh.overflowed
	first.mu.Unlock()
	sh.next, sh.slots, sh.used, sh.side, sh.denied, sh.running = next, nil, 0, nil, nil, nil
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

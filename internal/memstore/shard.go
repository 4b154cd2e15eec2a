package memstore

import (
	"maps"
	"math/bits"
	"sync"

	"github.com/weir/weir/internal/meter"
)

// A slot is empty while its hash is 0.
type slot struct{ hash, word uint64 }

// inSide is the word of a slot whose state is in the side map.
const inSide = 1 << 63

// rare is a state that does not fit a word, with the rule that it was written under.
type rare struct {
	state meter.State
	rule  *meter.Rule
}

// A shard is a hash table with linear probing.
type shard struct {
	rank int // shards are locked in this order

	mu    sync.Mutex
	slots []slot
	// rule and epoch are what the words are packed under.
	rule  *meter.Rule
	epoch meter.Instant
	// latest is the latest reading of the clock that a bucket was counted at.
	latest meter.Instant
	// changed is set by a write and cleared by a snapshot.
	changed bool
	decided uint32

	side       map[uint64]rare
	used, most int
	// hold is the charge by which a caller is judged to be refused, unless it was denied a larger one.
	hold   int64
	denied map[uint64]int64
	// crowdedUntil spaces out searches for room that keep failing.
	crowdedUntil        meter.Instant
	evicted, overflowed uint64
}

// tickLocked keeps a bucket's time from going back. The clock is read before
// the lock is taken, so readings arrive slightly out of order.
func (sh *shard) tickLocked(now meter.Instant) meter.Instant {
	if sh.rule.Shape != meter.Bucket {
		return now
	}
	sh.latest = max(sh.latest, now)
	return sh.latest
}

func (sh *shard) home(hash uint64) int {
	i, _ := bits.Mul64(hash, uint64(len(sh.slots)))
	return int(i)
}

// findLocked returns the slot of hash, or the empty one where it belongs.
func (sh *shard) findLocked(hash uint64) (i int, found bool) {
	slots := sh.slots
	for i = sh.home(hash); i < len(slots); {
		if h := slots[i].hash; h == hash || h == 0 {
			return i, h != 0
		}
		if i++; i == len(slots) {
			i = 0
		}
	}
	return 0, false
}

// readLocked advances a slot's state to now, and returns the rule that it is under.
func (sh *shard) readLocked(i int, now meter.Instant, s *meter.State) *meter.Rule {
	if word := sh.slots[i].word; word != inSide {
		*s = sh.rule.Unpack(word, sh.epoch, now)
		return sh.rule
	}
	r := sh.side[sh.slots[i].hash]
	*s = r.rule.Advance(r.state, now)
	return r.rule
}

func (sh *shard) writeLocked(i int, r *meter.Rule, s *meter.State) {
	sl := &sh.slots[i]
	sh.changed = true
	if r == sh.rule || *r == *sh.rule {
		if word, ok := r.Pack(*s, sh.epoch); ok {
			if sl.word == inSide {
				delete(sh.side, sl.hash)
			}
			sl.word = word
			return
		}
	}
	if sh.side == nil {
		sh.side = map[uint64]rare{}
	}
	sl.word, sh.side[sl.hash] = inSide, rare{*s, r}
}

// insertLocked claims the empty slot that findLocked returned, or another if the shard must grow.
func (sh *shard) insertLocked(hash uint64, i int) int {
	if sh.crowded(sh.used + 1) {
		sh.resizeLocked(slotsFor(sh.used + 1))
		i, _ = sh.findLocked(hash)
	}
	sh.slots[i] = slot{hash: hash}
	sh.used++
	return i
}

// removeLocked empties a slot, and moves back those that had probed past it.
func (sh *shard) removeLocked(hole int) {
	if sh.slots[hole].word == inSide {
		delete(sh.side, sh.slots[hole].hash)
	}
	delete(sh.denied, sh.slots[hole].hash)
	n := len(sh.slots)
	behind := func(from, to int) int {
		if to < from {
			return to - from + n
		}
		return to - from
	}
	for i := hole; ; {
		if i++; i == n {
			i = 0
		}
		if sh.slots[i].hash == 0 {
			break
		}
		if behind(sh.home(sh.slots[i].hash), i) >= behind(hole, i) {
			sh.slots[hole], hole = sh.slots[i], i
		}
	}
	sh.slots[hole] = slot{}
	sh.used--
	sh.changed = true
}

// roomy is the number of callers up to which a shard spends memory on shorter probes.
const roomy = 1024

func (sh *shard) crowded(used int) bool {
	if used <= roomy {
		return used*3 > len(sh.slots)
	}
	return used*5 > len(sh.slots)*4
}

func slotsFor(used int) int {
	if used <= roomy {
		return min(used*6, roomy*3)
	}
	return used * 5 / 3
}

func (sh *shard) resizeLocked(size int) {
	old := sh.slots
	sh.slots = make([]slot, size)
	for _, sl := range old {
		if sl.hash != 0 {
			i, _ := sh.findLocked(sl.hash)
			sh.slots[i] = sl
		}
	}
}

// shrinkLocked gives back memory that the callers who are left do not need.
func (sh *shard) shrinkLocked(sideWas int) {
	if size := slotsFor(sh.used); size < len(sh.slots)*2/3 {
		sh.resizeLocked(size)
	}
	if len(sh.denied) == 0 {
		sh.denied = nil
	}
	if len(sh.side) == 0 {
		sh.side = nil
	} else if len(sh.side) < sideWas*7/8 {
		sh.side = maps.Collect(maps.All(sh.side)) // a map never shrinks by itself
	}
}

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
	rank int64 // shards are locked in this order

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
	// roomy is the number of callers up to which the shard spends memory on shorter probes.
	roomy int
	// running counts each caller's charges that are yet to be settled.
	running map[uint64]int
	// next, once set, is the table that has taken over. The shard is then empty for good.
	next *table
	// hold is the charge by which a caller is judged to be refused, unless it was denied a larger one.
	hold   int64
	denied map[uint64]int64
	// crowdedUntil spaces out searches for room that keep failing.
	crowdedUntil        meter.Instant
	evicted, overflowed uint64
	// lottery is the odd multiplier that draws lots in one round of evictions.
	lottery uint32
}

// lock locks the shard that has hash now, which is sh unless its table was replaced.
func (sh *shard) lock(hash uint64) *shard {
	sh.mu.Lock()
	return sh.followLocked(hash)
}

// followLocked trades the lock of a shard whose table was replaced for that of its successor.
func (sh *shard) followLocked(hash uint64) *shard {
	for sh.next != nil {
		next := sh.next.shard(hash)
		sh.mu.Unlock()
		sh = next
		sh.mu.Lock()
	}
	return sh
}

// runLocked counts n more running calls for a caller, or with a negative n, fewer.
func (sh *shard) runLocked(hash uint64, n int) {
	switch {
	case n < 0 && sh.running[hash] <= -n:
		delete(sh.running, hash)
	case sh.running == nil:
		sh.running = map[uint64]int{hash: n}
	default:
		sh.running[hash] += n
	}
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
	sl.word = inSide
	put(&sh.side, sl.hash, rare{*s, r})
}

// put writes to a map that is nil while it is empty, as most are.
func put[V any](m *map[uint64]V, hash uint64, v V) {
	if *m == nil {
		*m = map[uint64]V{}
	}
	(*m)[hash] = v
}

// insertLocked claims the empty slot that findLocked returned, or another if the shard must grow.
func (sh *shard) insertLocked(hash uint64, i int) int {
	if sh.reserveLocked(1) {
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

// reserveLocked makes room for n more callers, and reports whether that moved the slots.
func (sh *shard) reserveLocked(n int) bool {
	used := sh.used + n
	crowded := used*5 > len(sh.slots)*4 || used <= sh.roomy && used*3 > len(sh.slots)
	if crowded {
		sh.resizeLocked(sh.slotsFor(used))
	}
	return crowded
}

func (sh *shard) slotsFor(used int) int {
	if used <= sh.roomy {
		return min(used*6, sh.roomy*3)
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
	if size := sh.slotsFor(sh.used); size < len(sh.slots)*2/3 {
		sh.resizeLocked(size)
	}
	if len(sh.denied) == 0 {
		sh.denied = nil
	}
	if len(sh.running) == 0 {
		sh.running = nil
	}
	if len(sh.side) == 0 {
		sh.side = nil
	} else if len(sh.side) < sideWas*7/8 {
		sh.side = maps.Collect(maps.All(sh.side)) // a map never shrinks by itself
	}
}

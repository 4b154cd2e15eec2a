package memstore

import (
	"math"
	"math/rand/v2"
	"slices"

	"github.com/weir/weir/internal/meter"
)

// sampleSize is about how many callers are looked at to find how little those who go must owe.
const sampleSize = 512

// makeRoomLocked reports whether the shard can take a newcomer, after dropping others if it must.
func (sh *shard) makeRoomLocked(now meter.Instant) bool {
	if sh.used >= sh.most && now >= sh.crowdedUntil {
		sh.shedLocked(now)
	}
	if sh.used >= sh.most {
		sh.overflowed++
	}
	return sh.used < sh.most
}

// trimLocked brings the shard within its cap, as far as its callers can go.
func (sh *shard) trimLocked(now meter.Instant) {
	if sideWas := len(sh.side); sh.used > sh.most {
		sh.shedLocked(now)
		sh.shrinkLocked(sideWas)
	}
}

// shedLocked drops callers until the shard is a batch below its cap, so that a flood costs little for each stranger.
func (sh *shard) shedLocked(now meter.Instant) {
	batch := max(1, sh.most/16)
	sh.sweepLocked(now)
	for more := sh.rule.Shape != meter.Concurrency; more && sh.used > sh.most-(batch+1)/2; {
		// A sample says little of its own top end, so a deep cut is made by halves.
		more = sh.evictLocked(now, min(sh.used-(sh.most-batch), (sh.used+1)/2))
	}
	if sh.used > sh.most-batch/2 && sh.used > sampleSize {
		// Nearly all must stay. Resting a microsecond for each keeps the search to a small part of the time.
		sh.crowdedUntil = now + meter.Instant(sh.used)
	}
}

// sweepLocked drops the callers whose state is as good as none.
func (sh *shard) sweepLocked(now meter.Instant) {
	var s meter.State
	for i := 0; i < len(sh.slots); {
		if sh.slots[i].hash != 0 && sh.readLocked(i, now, &s).Idle(s) {
			sh.removeLocked(i) // another may move into this slot
		} else {
			i++
		}
	}
}

// evictLocked drops about n callers, none of whom owes more than one that could
// have gone and stays. It reports whether there are more that could go.
func (sh *shard) evictLocked(now meter.Instant, n int) (more bool) {
	sh.lottery = rand.Uint32() | 1
	sample := make([]uint64, 0, 2*sampleSize)
	for i, stride := 0, 1+sh.used/sampleSize; i < len(sh.slots); i += stride {
		if sh.slots[i].hash != 0 {
			sample = append(sample, sh.rankLocked(i, now))
		}
	}
	bar := uint64(spared - 1)
	if slices.Sort(sample); len(sample) > 0 {
		bar = min(bar, sample[(n*len(sample)-1)/sh.used])
	}
	for i := 0; i < len(sh.slots); {
		if sh.slots[i].hash != 0 && sh.rankLocked(i, now) <= bar {
			sh.removeLocked(i)
			sh.evicted++
		} else {
			i++
		}
	}
	return bar < spared-1
}

// spared is the rank of a caller that would be refused, or that has a call running.
const spared = math.MaxUint64

// rankLocked orders callers by what they owe.
func (sh *shard) rankLocked(i int, now meter.Instant) uint64 {
	var s meter.State
	hash, r := sh.slots[i].hash, sh.readLocked(i, now, &s)
	left := r.Remaining(s)
	if left < min(max(sh.hold, sh.denied[hash]), r.Size) || sh.running[hash] > 0 {
		return spared
	}
	// Equal debtors go in an order unrelated to their slots, or one end of the array would empty while the other filled.
	const lotBits = 13
	lot := uint32(hash/mostShards) * sh.lottery >> (32 - lotBits)
	return uint64(r.Size-left)<<lotBits | uint64(lot)
}

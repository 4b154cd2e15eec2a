package memstore

import (
	"slices"

	"github.com/weir/weir/internal/meter"
)

// makeRoomLocked reports whether the shard can take a newcomer, after dropping
// others if it must. It drops a batch at a time, so that a flood costs little
// for each stranger.
func (sh *shard) makeRoomLocked(now meter.Instant) bool {
	if sh.used < sh.most {
		return true
	}
	if now >= sh.crowdedUntil {
		batch := max(1, sh.most/16)
		sh.sweepLocked(now)
		if excess := sh.used - (sh.most - batch); excess > 0 {
			sh.evictLocked(now, excess)
		}
		if sh.used > sh.most-batch/2 && sh.used > roomy {
			// Nearly all are refusing. Resting a microsecond for each keeps the search to a small part of the time.
			sh.crowdedUntil = now + meter.Instant(sh.used)
		}
	}
	if sh.used >= sh.most {
		sh.overflowed++
	}
	return sh.used < sh.most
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

// evictLocked drops the n callers that owe least, sparing all that would be refused.
func (sh *shard) evictLocked(now meter.Instant, n int) {
	if sh.rule.Shape == meter.Concurrency {
		return
	}
	var (
		hashes, ranks = make([]uint64, 0, sh.used), make([]uint64, 0, sh.used)
		s             meter.State
		o             meter.Outcome
	)
	for i, sl := range sh.slots {
		if sl.hash == 0 {
			continue
		}
		r := sh.readLocked(i, now, &s)
		if r.Describe(s, now, &o); o.Remaining >= min(max(sh.hold, sh.denied[sl.hash]), r.Size) {
			// Equal debtors go in an order unrelated to their slots, or one end of the array would empty while the other filled.
			const lotBits = 14
			lot := uint32(sl.hash>>8) * uint32(now|1) >> (32 - lotBits)
			hashes, ranks = append(hashes, sl.hash), append(ranks, uint64(r.Size-o.Remaining)<<lotBits|uint64(lot))
		}
	}
	if len(ranks) == 0 {
		return
	}
	sorted := slices.Clone(ranks)
	slices.Sort(sorted)
	for at, rank := range ranks {
		if rank <= sorted[min(n, len(sorted))-1] {
			i, _ := sh.findLocked(hashes[at])
			sh.removeLocked(i)
			sh.evicted++
		}
	}
}

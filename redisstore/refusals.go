package redisstore

import (
	"encoding/binary"
	"sync/atomic"
	"time"

	"github.com/weir/weir/internal/counter"
	"github.com/weir/weir/internal/meter"
	"github.com/weir/weir/internal/recent"
)

const (
	// memoryLife is how long a refusal is remembered, and so how late another node's refund may show.
	memoryLife = 500 * time.Millisecond
	// maxMemories bounds the balances remembered. One that is pushed out costs a round trip.
	maxMemories = 100_000
	// maxDoubts is how many round trips a spent limit allows, in one memoryLife,
	// to requests whose other limits are not remembered. Those few get the exact
	// Retry-After, and a flood that varies the other limits costs no more.
	maxDoubts = 4
)

// refusals remembers the balances of requests that a bucket or a window refused.
type refusals struct {
	memories *recent.Cache[memory]
	// until is the uptime after which no memory is valid.
	until atomic.Int64
	// settled counts this node's settlements, by a few bits of their key. A memory
	// holds only while its count is what it was before the store was asked.
	settled [4096]atomic.Uint32
}

type memory struct {
	rule  *meter.Rule
	state meter.State
	// skew is the store's clock less the uptime, in microseconds.
	skew    int64
	expires time.Duration
	settled uint32
	doubts  int32
}

func (k key) hint() recent.Key { return recent.Key(binary.LittleEndian.Uint64(k.digest[:])) }

func (r *refusals) settlements(k key) *atomic.Uint32 {
	return &r.settled[k.hint()%recent.Key(len(r.settled))]
}

// spent reports whether a charge blocks for a time that is known.
func spent(c *counter.Charge) bool { return c.Blocks() && c.Wait > 0 }

// recall answers a request from memory, and reports whether that is a refusal which can stand.
func (r *refusals) recall(ops []op, charges []counter.Charge, now time.Duration) bool {
	if int64(now) >= r.until.Load() {
		return false
	}
	refusing, doubt := -1, false
	var skew int64
	for i := range ops {
		o := &ops[i]
		m, _ := r.memories.Get(o.hint())
		if now >= m.expires || m.settled != r.settlements(o.key).Load() || *m.rule != *o.rule {
			doubt, charges[i].Verdict = true, meter.Unknown
			continue
		}
		skew = m.skew
		describe(&charges[i], m.state, meter.Instant(skew+now.Microseconds()))
		if spent(&charges[i]) {
			refusing = i
		}
	}
	if refusing < 0 || doubt && r.mayAsk(ops[refusing].key) {
		return false
	}
	for i := range charges {
		if charges[i].Verdict == meter.Unknown {
			describe(&charges[i], meter.State{}, meter.Instant(skew+now.Microseconds()))
		}
	}
	return true
}

func (r *refusals) mayAsk(k key) (may bool) {
	r.memories.Update(k.hint(), func(m memory) memory {
		if may = m.doubts < maxDoubts; may {
			m.doubts++
		}
		return m
	})
	return may
}

// remember keeps the answers to a refused request.
func (r *refusals) remember(ops []op, now time.Duration) {
	r.until.Store(int64(now + memoryLife))
	for _, o := range ops {
		if o.now == 0 {
			continue
		}
		r.memories.Update(o.hint(), func(m memory) memory {
			if now >= m.expires {
				m = memory{expires: now + memoryLife}
			}
			m.rule, m.state, m.skew, m.settled = o.rule, o.state, int64(o.now)-now.Microseconds(), o.settled
			return m
		})
	}
}

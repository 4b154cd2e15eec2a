package queue

import (
	"cmp"
	"context"
	"hash/maphash"
	"math/rand/v2"
	"sync"
	"time"

	"github.com/weir/weir/internal/clock"
	"github.com/weir/weir/internal/policy"
	"github.com/weir/weir/internal/reply"
)

// A Request describes a call that wants a slot.
type Request struct {
	// Tenant is whom the slot time is charged to. Only a hash of it is kept.
	Tenant string
	// Tier picks the tenant's weight.
	Tier     string
	Priority policy.Priority
	// Route groups calls that take about as long as each other. Callers must not be able to choose it.
	Route string
}

// An Outcome is how a call went. The zero value tells auto nothing.
type Outcome struct {
	// Worked is how long the upstream took, without time spent waiting for the caller.
	Worked time.Duration
	// Status is the upstream's, or zero if it gave none.
	Status   int
	TimedOut bool
	// Abandoned reports that the caller hung up before the reply.
	Abandoned bool
}

// A Queue hands out the slots of one upstream. It starts no goroutine, and needs no closing.
type Queue struct {
	seed maphash.Seed

	mu      sync.Mutex
	s       scheduler
	weights map[string]float64
	spare   []*call
}

// A ticket is what a Queue adds to a call.
type ticket struct {
	// turn rises each time the call is reused, which voids its old Slots.
	turn uint64
	wake chan struct{}
}

// A Slot is the right to have one call running at the upstream. The zero value is no slot.
type Slot struct {
	// Began is when it was given, by clock.Now.
	Began time.Duration

	q    *Queue
	k    *call
	turn uint64
}

// New returns an empty queue.
func New(c *policy.Capacity) *Queue {
	q := &Queue{seed: maphash.MakeSeed()}
	q.s.now = clock.Now()
	q.s.ticked = q.s.now
	q.s.init(func(k *call) { k.wake <- struct{}{} })
	q.Configure(c)
	return q
}

// Configure takes new settings. Running calls keep their slots, waiters keep
// their places and their deadlines, and auto keeps what it has learnt.
func (q *Queue) Configure(c *policy.Capacity) {
	q.mu.Lock()
	defer q.mu.Unlock()
	q.weights = c.Weights
	q.s.configure(clock.Now(), c.Concurrency, c.QueueSize, c.QueueWait)
}

func classOf(p policy.Priority) int {
	switch p {
	case policy.Critical:
		return critical
	case policy.Background:
		return background
	}
	return interactive
}

// Acquire waits for a slot, which the caller must release. It refuses if the
// request is shed, or ctx ends while it waits.
func (q *Queue) Acquire(ctx context.Context, r Request) (Slot, *reply.Refusal) {
	slot, started, wait := q.arrive(&r, false)
	if started {
		return slot, nil
	}
	if refusal := q.await(ctx, slot.k, wait); refusal != nil {
		return Slot{}, refusal
	}
	slot.Began = clock.Now()
	return slot, nil
}

// Seize takes a slot at once, over the limit if need be, for a call that is at the upstream already.
func (q *Queue) Seize(r Request) Slot {
	slot, _, _ := q.arrive(&r, true)
	return slot
}

func (q *Queue) arrive(r *Request, seize bool) (_ Slot, started bool, wait time.Duration) {
	a := arrival{class: classOf(r.Priority), tenant: maphash.String(q.seed, r.Tenant), weight: 1, route: r.Route, seize: seize}
	now := clock.Now()
	q.mu.Lock()
	defer q.mu.Unlock()
	var k *call
	if n := len(q.spare); n > 0 {
		k, q.spare = q.spare[n-1], q.spare[:n-1]
	} else {
		k = &call{wake: make(chan struct{}, 1)}
	}
	if len(q.weights) > 0 {
		a.weight = cmp.Or(q.weights[r.Tier], 1)
	}
	return Slot{now, q, k, k.turn}, q.s.arrive(now, k, &a), q.s.wait
}

func (q *Queue) await(ctx context.Context, k *call, wait time.Duration) *reply.Refusal {
	timer := time.NewTimer(wait / 2)
	defer timer.Stop()
	for last := false; ; last = true {
		select {
		case <-k.wake:
		case <-timer.C:
		case <-ctx.Done():
		}
		gone := ctx.Err() != nil
		q.mu.Lock()
		if gone {
			q.s.abandon(clock.Now(), k)
		} else {
			q.s.remind(clock.Now(), k, last)
		}
		if k.state == waiting {
			q.mu.Unlock()
			timer.Reset(wait - wait/2)
			continue
		}
		defer q.mu.Unlock()
		select {
		case <-k.wake:
		default:
		}
		if k.state == running {
			if !gone {
				return nil
			}
			q.s.finish(clock.Now(), k, Outcome{Abandoned: true})
		}
		q.recycleLocked(k)
		return &reply.Refusal{
			Code:       reply.Overloaded,
			Detail:     "The service has more work than it can do just now.",
			RetryAfter: q.s.gauge.retryAfter(rand.Float64()),
		}
	}
}

func (q *Queue) recycleLocked(k *call) {
	k.turn++
	q.spare = append(q.spare, k)
}

// Release gives the slot back at now, a reading of clock.Now. Only the first call does anything.
func (s Slot) Release(now time.Duration, out Outcome) {
	q := s.q
	if q == nil {
		return
	}
	q.mu.Lock()
	if s.k.turn == s.turn {
		q.s.finish(now, s.k, out)
		q.recycleLocked(s.k)
	}
	q.mu.Unlock()
}

// Stats is a queue at one moment.
type Stats struct {
	// Saturation is the slot time that was wanted over the last five seconds
	// or so, shed calls included, as a multiple of the slot time that there was.
	Saturation float64 `json:"saturation"`
	Slots      int     `json:"slots"`
	Running    int     `json:"running"`
	Waiting    int     `json:"waiting"`
	// Auto is why the number of slots is what it is, or empty if it is fixed.
	Auto Reason `json:"auto,omitempty"`
	// These count the calls that got a slot, were refused one, and hung up while they waited.
	Admitted  uint64 `json:"admitted"`
	Shed      uint64 `json:"shed"`
	Abandoned uint64 `json:"abandoned"`
}

// Stats reads the queue.
func (q *Queue) Stats() Stats {
	q.mu.Lock()
	defer q.mu.Unlock()
	s, g := &q.s, &q.s.gauge
	s.advance(clock.Now())
	stats := Stats{
		Saturation: g.saturation, Slots: s.limit, Running: s.running, Waiting: s.waiting,
		Admitted: g.admitted, Shed: g.shed, Abandoned: g.abandoned,
	}
	if s.auto != nil {
		stats.Auto = s.auto.reason
	}
	return stats
}

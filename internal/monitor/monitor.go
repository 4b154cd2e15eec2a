package monitor

import (
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/weir/weir/internal/policy"
	"github.com/weir/weir/internal/reply"
)

// What becomes of a request that Weir does not refuse.
const (
	Served   = "admitted"
	Replayed = "replayed"
)

// LatencyBounds are the upper bounds of the buckets of [Latency].
var LatencyBounds = [...]time.Duration{
	100 * time.Microsecond, 250 * time.Microsecond, 500 * time.Microsecond,
	time.Millisecond, 2500 * time.Microsecond, 5 * time.Millisecond, 10 * time.Millisecond,
	25 * time.Millisecond, 50 * time.Millisecond, 100 * time.Millisecond, 250 * time.Millisecond, time.Second,
}

// A Monitor holds one gate's figures. It is safe for concurrent use.
type Monitor struct {
	ranked bool
	// bound is the limits in force, in the policy's order.
	bound atomic.Pointer[[]binding]

	served, replayed atomic.Uint64
	refused          map[reply.Code]*atomic.Uint64 // never changed

	latency    [len(LatencyBounds) + 1]atomic.Uint64
	latencySum atomic.Int64

	mu      sync.Mutex
	byName  map[string]*tally
	reloads Reloads
	// began is when the period before this one began, and turned when this one did.
	began, turned time.Time
}

type binding struct {
	limit *policy.Limit
	tally *tally
}

// New returns an empty monitor. If ranked, it also ranks each limit's callers,
// and its owner calls [Monitor.Turn] now and then.
func New(ranked bool) *Monitor {
	m := &Monitor{ranked: ranked, refused: map[reply.Code]*atomic.Uint64{}, began: time.Now(), turned: time.Now()}
	for _, code := range reply.Codes() {
		m.refused[code] = new(atomic.Uint64)
	}
	m.bound.Store(new([]binding))
	return m
}

// Configure sets the limits in force. One that keeps its name and meaning keeps its figures.
func (m *Monitor) Configure(limits []*policy.Limit) {
	m.mu.Lock()
	defer m.mu.Unlock()
	bound, byName := make([]binding, len(limits)), map[string]*tally{}
	for i, l := range limits {
		t := m.byName[l.Name]
		if t == nil || !t.suits(l) {
			t = &tally{first: l}
		}
		bound[i], byName[l.Name] = binding{l, t}, t
	}
	m.byName = byName
	m.bound.Store(&bound)
}

// of returns a limit's tally, or nil if a reload has done away with it.
func (m *Monitor) of(l *policy.Limit) *tally {
	if bound := *m.bound.Load(); l.Index < len(bound) && bound[l.Index].limit == l {
		return bound[l.Index].tally
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	if t := m.byName[l.Name]; t != nil && t.suits(l) {
		return t
	}
	return nil
}

// Answered counts a request. refusal is nil if it was admitted.
func (m *Monitor) Answered(refusal *reply.Refusal) {
	if refusal == nil {
		m.served.Add(1)
	} else {
		m.refused[refusal.Code].Add(1)
	}
}

// Replayed counts a request that was answered with a stored reply.
func (m *Monitor) Replayed() { m.replayed.Add(1) }

// Requests counts the requests so far, under [Served], [Replayed] and every refusal's code.
func (m *Monitor) Requests() map[string]uint64 {
	counts := map[string]uint64{Served: m.served.Load(), Replayed: m.replayed.Load()}
	for code, n := range m.refused {
		counts[string(code)] = n.Load()
	}
	return counts
}

// Waited records one decision's wait for the shared store.
func (m *Monitor) Waited(d time.Duration) {
	bucket, _ := slices.BinarySearch(LatencyBounds[:], d)
	m.latency[bucket].Add(1)
	m.latencySum.Add(int64(d))
}

// Latency is a histogram of the waits for the shared store.
type Latency struct {
	// Within counts the waits that were no longer than each of LatencyBounds.
	Within [len(LatencyBounds)]uint64
	Count  uint64
	Sum    time.Duration
}

// Latency reads the waits so far.
func (m *Monitor) Latency() (l Latency) {
	for i := range m.latency {
		if l.Count += m.latency[i].Load(); i < len(l.Within) {
			l.Within[i] = l.Count
		}
	}
	l.Sum = time.Duration(m.latencySum.Load())
	return l
}

// Reloads counts the attempts to change the policy.
type Reloads struct {
	Succeeded, Failed uint64
	// Stale reports that the last one failed, so that the policy in force is not the one asked for.
	Stale bool
}

// Reloaded counts an attempt to change the policy.
func (m *Monitor) Reloaded(ok bool) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.reloads.Stale = !ok; ok {
		m.reloads.Succeeded++
	} else {
		m.reloads.Failed++
	}
}

// Reloads reads the attempts so far.
func (m *Monitor) Reloads() Reloads {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.reloads
}

// Turn begins a new period for the rankings, and forgets the one before last.
func (m *Monitor) Turn() {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.began, m.turned = m.turned, time.Now()
	for _, t := range m.byName {
		t.heaviest.turn()
		t.refused.turn()
	}
}

// Ranked is how far back the rankings go.
func (m *Monitor) Ranked() time.Duration {
	m.mu.Lock()
	defer m.mu.Unlock()
	return time.Since(m.began)
}

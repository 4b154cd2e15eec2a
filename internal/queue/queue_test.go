package queue

import (
	"context"
	"fmt"
	"math/rand/v2"
	"strconv"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/weir/weir/internal/clock"
	"github.com/weir/weir/internal/policy"
	"github.com/weir/weir/internal/reply"
)

func capacity(slots, size int) *policy.Capacity {
	return &policy.Capacity{Concurrency: slots, QueueSize: size, QueueWait: time.Second}
}

func take(t *testing.T, q *Queue) Slot {
	t.Helper()
	slot, refusal := q.Acquire(t.Context(), Request{})
	if refusal != nil {
		t.Fatalf("refused: %+v", refusal)
	}
	return slot
}

func expect(t *testing.T, q *Queue, running, waiting int) {
	t.Helper()
	synctest.Wait()
	if s := q.Stats(); s.Running != running || s.Waiting != waiting {
		t.Fatalf("%d running and %d waiting, want %d and %d", s.Running, s.Waiting, running, waiting)
	}
}

func TestAWaiterIsRefusedAfterTheWaitAndToldASpreadOutTime(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		q := New(capacity(1, 100))
		take(t, q)
		refusals, start := make(chan *reply.Refusal), time.Now()
		for range 100 {
			go func() {
				_, refusal := q.Acquire(t.Context(), Request{})
				refusals <- refusal
			}()
		}
		seconds := map[time.Duration]bool{}
		for range 100 {
			f := <-refusals
			if f.Code != reply.Overloaded || f.RetryAfter < time.Second || f.RetryAfter > 30*time.Second || time.Since(start) != time.Second {
				t.Fatalf("%+v after %v", f, time.Since(start))
			}
			seconds[f.RetryAfter/time.Second] = true
		}
		if len(seconds) < 3 {
			t.Errorf("everyone was told one of %v", seconds)
		}
	})
}

func TestWaitersWhoHangUpLeaveNothingBehind(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		q := New(capacity(2, 1000))
		a, b := take(t, q), take(t, q)
		ctx, hangUp := context.WithCancel(t.Context())
		for i := range 100 {
			go q.Acquire(ctx, Request{Tenant: strconv.Itoa(i % 7)})
		}
		expect(t, q, 2, 100)
		hangUp()
		a.Release(clock.Now(), Outcome{}) // some are handed a slot as they leave
		expect(t, q, 1, 0)
		b.Release(clock.Now(), Outcome{})
		take(t, q)
		take(t, q)
		expect(t, q, 2, 0)
	})
}

func TestASlotIsReleasedOnce(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		q := New(capacity(1, 1))
		old := take(t, q)
		old.Release(clock.Now(), Outcome{})
		take(t, q)
		old.Release(clock.Now(), Outcome{})
		Slot{}.Release(clock.Now(), Outcome{})
		expect(t, q, 1, 0)
	})
}

func TestNewSettingsKeepCallsAndWaiters(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		q := New(capacity(2, 10))
		slots := make(chan Slot, 6)
		for range 6 {
			go func() { slots <- take(t, q) }()
		}
		expect(t, q, 2, 4)
		q.Configure(capacity(3, 1))
		expect(t, q, 3, 3)
		q.Configure(capacity(1, 1))
		(<-slots).Release(clock.Now(), Outcome{})
		(<-slots).Release(clock.Now(), Outcome{})
		expect(t, q, 1, 3)
		q.Configure(capacity(0, 1))
		expect(t, q, 4, 0)
		for range 4 {
			(<-slots).Release(clock.Now(), Outcome{Status: 200, Worked: time.Millisecond})
		}
		expect(t, q, 0, 0)
	})
}

func TestTiersAndPrioritiesReachTheScheduler(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c := capacity(8, 100)
		c.Weights = map[string]float64{"pro": 2}
		q := New(c)
		ctx, stop := context.WithTimeout(t.Context(), 5*time.Second)
		defer stop()
		var served [4]atomic.Int64
		var crowd sync.WaitGroup
		for i, r := range []Request{{Tenant: "a", Tier: "pro"}, {Tenant: "b", Tier: "free"}, {Priority: policy.Critical}, {Priority: policy.Background}} {
			for range 10 {
				crowd.Go(func() {
					for ctx.Err() == nil {
						if slot, refusal := q.Acquire(ctx, r); refusal == nil {
							time.Sleep(20 * time.Millisecond)
							served[i].Add(1)
							slot.Release(clock.Now(), Outcome{})
						}
					}
				})
			}
		}
		crowd.Wait()
		for i, want := range []int64{933, 467, 500, 100} {
			if got := served[i].Load(); got < want*3/4 || got > want*5/4 {
				t.Errorf("caller %d was served %d times, want about %d", i, got, want)
			}
		}
	})
}

func TestEveryCallIsAnsweredWhateverHappens(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		q := New(capacity(4, 20))
		var crowd sync.WaitGroup
		const callers, each = 60, 60
		for seed := range uint64(callers) {
			crowd.Go(func() {
				rng := rand.New(rand.NewPCG(seed, 0))
				upTo := func(d time.Duration) time.Duration { return time.Duration(rng.Int64N(int64(d))) }
				for range each {
					if rng.IntN(100) == 0 {
						q.Configure(capacity(rng.IntN(6), rng.IntN(30)))
					}
					ctx, stop := context.WithTimeout(t.Context(), upTo(2*time.Second))
					priority := []policy.Priority{policy.Critical, "", policy.Background}[rng.IntN(3)]
					slot, _ := q.Acquire(ctx, Request{Tenant: strconv.Itoa(rng.IntN(8)), Priority: priority})
					stop()
					worked := upTo(3 * time.Second >> rng.IntN(10))
					time.Sleep(worked)
					slot.Release(clock.Now(), Outcome{Worked: worked, Status: []int{200, 200, 200, 404, 503, 0}[rng.IntN(6)]})
				}
			})
		}
		crowd.Wait()
		expect(t, q, 0, 0)
		if s := q.Stats(); s.Admitted+s.Shed+s.Abandoned != callers*each || s.Shed == 0 || s.Abandoned == 0 || q.s.long != 0 {
			t.Errorf("%+v after %d calls", s, callers*each)
		}
	})
}

func TestAnUncontendedSlotAllocatesNothing(t *testing.T) {
	for _, slots := range []int{8, 0} {
		q := New(capacity(slots, 10))
		if n := testing.AllocsPerRun(100, func() { take(t, q).Release(clock.Now(), Outcome{Status: 200}) }); n > 0 {
			t.Errorf("%v allocations with %d slots", n, slots)
		}
	}
}

func BenchmarkUncontendedSlot(b *testing.B) {
	for name, slots := range map[string]int{"fixed": 8, "auto": 0} {
		for _, n := range []int{1, 1024, 1 << 20} {
			b.Run(fmt.Sprintf("%s/tenants=%d", name, n), func(b *testing.B) {
				q, ctx, tenants := New(capacity(slots, 1000)), b.Context(), make([]string, n)
				for i := range tenants {
					tenants[i] = "tenant-" + strconv.Itoa(i)
				}
				for i := 0; b.Loop(); i++ {
					slot, _ := q.Acquire(ctx, Request{Tenant: tenants[i&(n-1)], Route: "GET /v1/things"})
					slot.Release(clock.Now(), Outcome{Status: 200, Worked: time.Millisecond})
				}
			})
		}
	}
}

// Each step sheds one waiter from a full queue, and gives a slot to another.
func BenchmarkFullQueue(b *testing.B) {
	for _, size := range []int{100, 100_000} {
		b.Run(fmt.Sprint("waiters=", size), func(b *testing.B) {
			var s scheduler
			s.init(func(*call) {})
			s.configure(0, 8, size, time.Hour)
			arrive := func() {
				s.arrive(s.now+time.Microsecond, new(call), &arrival{class: interactive, tenant: rand.Uint64N(uint64(size)), weight: 1})
			}
			for range size + 8 {
				arrive()
			}
			for b.Loop() {
				arrive()
				s.finish(s.now, s.calls.first(), Outcome{})
				arrive()
			}
		})
	}
}

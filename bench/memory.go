package main

import (
	"context"
	"runtime"
	"strconv"
	"time"

	"github.com/go-chi/httprate"
	"github.com/throttled/throttled/v2"
	"github.com/throttled/throttled/v2/store/memstore"

	"github.com/weir/weir"
)

func init() { rows["memory"] = memory }

const memoryKeys = 1_000_000

func liveHeap() float64 {
	var m runtime.MemStats
	runtime.GC()
	runtime.GC()
	runtime.ReadMemStats(&m)
	return float64(m.HeapAlloc)
}

func httprateCounter(*run) (func(string) bool, func()) {
	counter, window := httprate.NewLocalLimitCounter(time.Hour), time.Now().UTC().Truncate(time.Hour)
	return func(key string) bool { return counter.Increment(key, window) == nil }, func() {}
}

func throttledLimiter(r *run) (func(string) bool, func()) {
	store, err := memstore.NewCtx(0)
	r.check(err)
	l, err := throttled.NewGCRARateLimiterCtx(store, throttled.RateQuota{MaxRate: throttled.PerHour(1), MaxBurst: 100})
	r.check(err)
	return func(key string) bool {
		limited, _, err := l.RateLimitCtx(context.Background(), key, 1)
		return !limited && err == nil
	}, func() {}
}

// heapPerKey is what a limiter holds, after a pause, for each of a million callers.
func heapPerKey(r *run, open keyedLimiter, pause time.Duration) float64 {
	time.Sleep(2500 * time.Millisecond) // a busy store of Weir's is held by its clock for two seconds after it is closed
	before := liveHeap()
	allow, stop := open(r)
	defer stop()
	for i := range memoryKeys {
		if !allow("user-" + strconv.Itoa(i)) {
			r.Fatalf("a caller was refused")
		}
	}
	time.Sleep(pause)
	defer runtime.KeepAlive(allow)
	return (liveHeap() - before) / memoryKeys
}

func memory(r *run) {
	r.rounds = 1 // the heap does not vary as time does
	// This comes first, while no other limiter's memory can be freed under it.
	idle := heapPerKey(r, weirLimiter(weir.Limit{Name: "calls", Per: []string{"user"}, Rate: "1/5s", OnFailure: weir.Closed}), 11*time.Second)
	turn := func(open keyedLimiter) func() float64 { return func() float64 { return heapPerKey(r, open, 0) } }
	bucket := r.compare("heap a key, 1,000,000 keys", unit{"B", true},
		contender{name: "weir", measure: turn(weirLimiter(ampleBucket))},
		contender{name: "httprate", measure: turn(httprateCounter)},
		contender{name: "throttled", measure: turn(throttledLimiter)},
		contender{name: "go-limiter", measure: turn(goLimiter)})[0]
	r.atMost("a bucket", bucket, 30, "B")
	r.atMost("a window", heapPerKey(r, weirLimiter(ampleWindow), 0), 30, "B")
	r.atMost("once all have refilled", idle, 1, "B")
}

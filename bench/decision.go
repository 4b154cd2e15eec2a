package main

import (
	"context"
	"fmt"
	"math/rand/v2"
	"runtime"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/sethvargo/go-limiter/memorystore"
	"golang.org/x/time/rate"

	"github.com/weir/weir"
)

func init() { rows["decision"] = decision }

// allowance is so large that nobody is refused, and comes back so slowly that every key stays in memory.
const (
	allowance       = 1_000_000_000
	allowancePeriod = 10_000 * 24 * time.Hour
)

var (
	ampleBucket = weir.Limit{Name: "calls", Per: []string{"user"}, Rate: "1/1m", Burst: strconv.Itoa(allowance), OnFailure: weir.Closed}
	// fullBucket is Weir's slow case: a bucket that has refilled needs a fresh reading of the clock.
	fullBucket  = weir.Limit{Name: "calls", Per: []string{"user"}, Rate: "1000000000/1s", OnFailure: weir.Closed}
	ampleWindow = weir.Limit{Name: "calls", Per: []string{"user"}, Window: strconv.Itoa(allowance) + "/1h", OnFailure: weir.Closed}
)

// gateOf returns a gate on which every request pays limit.
func gateOf(r *run, limit weir.Limit) *weir.Gate {
	policy, err := weir.NewPolicy(limit)
	r.check(err)
	gate, err := weir.New(policy)
	r.check(err)
	return gate
}

// A keyedLimiter makes a fresh limiter, and returns its decision and its end.
type keyedLimiter func(r *run) (allow func(key string) bool, stop func())

func weirLimiter(limit weir.Limit) keyedLimiter {
	return func(r *run) (func(string) bool, func()) {
		gate := gateOf(r, limit)
		l, err := gate.Limiter(limit.Name)
		r.check(err)
		return func(key string) bool { return l.Allow(context.Background(), key).Allowed }, func() { r.check(gate.Close()) }
	}
}

func goLimiter(r *run) (func(string) bool, func()) {
	store, err := memorystore.New(&memorystore.Config{Tokens: allowance, Interval: allowancePeriod})
	r.check(err)
	return func(key string) bool {
		_, _, _, ok, _ := store.Take(context.Background(), key)
		return ok
	}, func() { r.check(store.Close(context.Background())) }
}

func timeRateMap(*run) (func(string) bool, func()) {
	var mu sync.RWMutex
	limiters := map[string]*rate.Limiter{}
	return func(key string) bool {
		mu.RLock()
		l := limiters[key]
		mu.RUnlock()
		if l == nil {
			l = rate.NewLimiter(rate.Every(time.Minute), allowance)
			mu.Lock()
			limiters[key] = l
			mu.Unlock()
		}
		return l.Allow()
	}, func() {}
}

// callerKeys returns n keys in random order. They lie in memory in that order,
// as a key that has just been read from a request is in the cache.
func callerKeys(n int) []string {
	var text strings.Builder
	for _, i := range rand.Perm(n) {
		fmt.Fprintf(&text, "user-%07d ", i)
	}
	return strings.Fields(text.String())
}

func decision(r *run) {
	for _, size := range []struct {
		keys   int
		target float64
	}{{1, 1.5}, {10_000, 2}, {1_000_000, 2}} {
		keys := callerKeys(size.keys)
		turn := func(open keyedLimiter) func() float64 {
			return func() float64 {
				allow, stop := open(r)
				defer stop()
				for _, i := range rand.Perm(len(keys)) { // not the order that they are asked in
					allow(strings.Clone(keys[i]))
				}
				runtime.GC()
				next := 0
				return r.nanosPerOp(func(n int) {
					for range n {
						if !allow(keys[next]) {
							r.Fatalf("a caller was refused")
						}
						if next++; next == len(keys) {
							next = 0
						}
					}
				})
			}
		}
		r.compare(fmt.Sprintf("one keyed decision, %d keys", size.keys), nanoseconds,
			contender{name: "weir", measure: turn(weirLimiter(ampleBucket))},
			contender{name: "go-limiter", measure: turn(goLimiter), target: size.target},
			contender{name: "x/time/rate in a map", measure: turn(timeRateMap), target: size.target},
			contender{name: "weir, a window", measure: turn(weirLimiter(ampleWindow))},
			contender{name: "weir, a bucket that is full at each call", measure: turn(weirLimiter(fullBucket))})
	}
	allow, stop := weirLimiter(ampleBucket)(r)
	defer stop()
	r.atMost("allocations a decision", testing.AllocsPerRun(1000, func() { allow("user") }), 0, "")
}

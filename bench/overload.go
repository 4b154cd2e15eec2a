package main

import (
	"context"
	"fmt"
	"math"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/weir/weir/internal/clock"
	"github.com/weir/weir/internal/policy"
	"github.com/weir/weir/internal/queue"
	"github.com/weir/weir/internal/testbed"
)

// Each guard stands before a pool of 8 workers, with one global cap and nothing
// set for any tenant. Every turn starts new processes, so each starts cold.
func init() {
	rows["overload-goodput"] = goodputRow
	rows["overload-light"] = lightRow
	rows["overload-greedy"] = greedyRow
	rows["overload-auto"] = autoRow
	rows["overload-slot"] = slotRow
}

type guard struct {
	name string
	// start returns the URL to call.
	start func(r *run, api string) string
}

var guards = []guard{
	{"weir, 8 slots", func(r *run, api string) string { return weirGuard(r, api, "8") }},
	{"weir, auto", func(r *run, api string) string { return weirGuard(r, api, "auto") }},
	{"no protection", func(_ *run, api string) string { return api }},
	{"nginx limit_conn 8", func(r *run, api string) string {
		return testbed.Nginx(r, 1,
			"limit_conn_zone $server_port zone=all:1m; upstream api { server "+strings.TrimPrefix(api, "http://")+"; keepalive 64; }",
			`location / { limit_conn all 8; proxy_pass http://api; proxy_http_version 1.1; proxy_set_header Connection ""; }`)
	}},
	{"failsafe-go, held at 8", func(r *run, api string) string { return r.child("failsafe", api, "capped") }},
	{"failsafe-go, adaptive", func(r *run, api string) string { return r.child("failsafe", api, "adaptive") }},
}

// weirs is how many of the guards are Weir.
const weirs = 2

func weirGuard(r *run, api, concurrency string) string {
	return testbed.Serve(r, fmt.Sprintf(`upstream: %s
attributes: {tenant: {header: X-Tenant, trust: client}}
capacity: {concurrency: %s}
routes: [{match: /slow, limits: []}, {match: /, limits: []}]
`, api, concurrency)).URL
}

// apart runs do as a row of its own, whose processes end with it.
func (r *run) apart(do func(*run)) {
	inner := &run{name: r.name, rounds: r.rounds, turn: r.turn}
	if inner.do(do); inner.broken {
		r.Fatalf("a turn failed")
	}
}

// compareGuards measures every guard. target is how many times better than each peer Weir with 8 slots must be.
func (r *run) compareGuards(title string, u unit, target float64, measure func(r *run, guard int, api, url string) float64) []float64 {
	all := make([]contender, len(guards))
	for i, g := range guards {
		all[i] = contender{name: g.name, measure: func() (figure float64) {
			r.apart(func(r *run) {
				api := r.child("pool")
				figure = measure(r, i, api, g.start(r, api))
			})
			return figure
		}}
		if i >= weirs {
			all[i].target = target
		}
	}
	return r.compare(title, u, all[0], all[1:]...)
}

const poolCall = 50 * time.Millisecond

func goodputRow(r *run) {
	const capacity = poolWorkers * float64(time.Second/poolCall)
	span := max(3*r.turn, 3*time.Second)
	medians := r.compareGuards(fmt.Sprintf("replies within a 500 ms deadline, at ten times the capacity for %v", span), unit{"% of capacity", false}, 0,
		func(r *run, _ int, _, url string) float64 {
			t := r.tenant("flood", url, poolCall)
			t.deadline = 500 * time.Millisecond
			t.send(10*capacity, span)
			served, _ := t.score()
			return 100 * float64(served) / span.Seconds() / capacity
		})
	for i := range weirs {
		r.atMost(guards[i].name+", capacity lost", 100-medians[i], 10, "%")
	}
}

// Retry-After is ignored, and the light tenant retries ten times as eagerly as the heavy one: both favour the peers.
func lightRow(r *run) {
	const rate = 20
	span := max(3*r.turn, 3*time.Second)
	var unloaded float64
	r.apart(func(r *run) {
		light := r.tenant("light", guards[0].start(r, r.child("pool")), poolCall)
		light.send(rate, span)
		unloaded = light.p99()
	})
	refusals := make([]int, len(guards))
	medians := r.compareGuards("a light tenant's p99, retries included, while another keeps 200 calls of 50 ms waiting", unit{"ms", true}, 2,
		func(r *run, guard int, _, url string) float64 {
			r.tenant("heavy", url, poolCall).keep(200+poolWorkers, poolCall)
			time.Sleep(r.turn)
			light := r.tenant("light", url, poolCall)
			light.pause = poolCall / 10
			light.send(rate, span)
			p99 := light.p99()
			refusals[guard] += light.refused
			return p99
		})
	for i, g := range guards[1:] {
		r.Logf("%s, refusals of the light tenant: %d", g.name, refusals[i+1])
	}
	r.atMost(guards[0].name+", refusals of the light tenant", float64(refusals[0]), 0, "calls")
	r.atMost(fmt.Sprintf("%s, p99 above the unloaded %.0f ms", guards[0].name, unloaded), medians[0]-unloaded, 60, "ms")
}

func greedyRow(r *run) {
	medians := r.compareGuards("worker time of two greedy tenants with 5 ms and 500 ms calls, the larger over the smaller", unit{"times", true}, 0,
		func(r *run, _ int, api, url string) float64 {
			r.tenant("quick", url, 5*time.Millisecond).keep(20, poolCall)
			r.tenant("slow", url, 500*time.Millisecond).keep(20, poolCall)
			time.Sleep(r.turn)
			mean := r.watchPool(api, max(3*r.turn, 3*time.Second))
			return max(mean["quick"], mean["slow"]) / min(mean["quick"], mean["slow"])
		})
	r.atMost(guards[0].name+", the difference", 100*(medians[0]-1), 10, "%")
}

// The stories of auto take as long as they take, so they run once, side by side.
func autoRow(r *run) {
	const call = 20 * time.Millisecond
	type story struct{ api, url string }
	stories := make([]story, 6)
	for i, workers := range []string{"32", "100", "100", "200", "8", "8"} {
		api := r.child("pool")
		r.askPool(api, "workers="+workers)
		stories[i] = story{api, weirGuard(r, api, "auto")}
	}
	slower, cold := r.tenant("a", stories[1].url, call), r.tenant("a", stories[2].url, call)
	quick, slow := r.tenant("a", stories[3].url, time.Millisecond), r.tenant("a", stories[3].url+"/slow", 2*time.Second)
	var sending sync.WaitGroup
	sending.Go(func() {
		slower.send(300, 5*time.Second)
		slower.work.Store(int64(5 * call))
		slower.send(300, 15*time.Second)
	})
	sending.Go(func() { cold.send(200, 5*time.Second) })
	sending.Go(func() { quick.send(200, 20*time.Second) })
	sending.Go(func() {
		slow.send(5, 8*time.Second)
		slow.send(40, 12*time.Second)
	})
	// The rows that compare guards show auto from a cold start. These two show it once it has found the limit.
	const settling, span = 20 * time.Second, 7 * time.Second
	r.tenant("heavy", stories[4].url, poolCall).keep(200+poolWorkers, poolCall)
	r.tenant("quick", stories[5].url, 5*time.Millisecond).keep(20, poolCall)
	r.tenant("slow", stories[5].url, 500*time.Millisecond).keep(20, poolCall)
	light, settled := r.tenant("light", stories[4].url, poolCall), time.Now().Add(settling)
	sending.Go(func() {
		time.Sleep(time.Until(settled))
		light.send(20, span)
	})
	var mean poolTotals
	sending.Go(func() {
		time.Sleep(time.Until(settled))
		mean = r.watchPool(stories[5].api, span)
	})

	fmt.Printf("\n%s: concurrency: auto, with 20 ms calls\n", r.name)
	r.tenant("a", stories[0].url, call).keep(100, poolCall)
	time.Sleep(5 * time.Second)
	for _, workers := range []float64{8, 32} {
		r.askPool(stories[0].api, fmt.Sprint("workers=", workers))
		time.Sleep(9 * time.Second)
		inside := r.watchPool(stories[0].api, 2*time.Second)[everyone]
		r.atMost(fmt.Sprintf("%.1f calls at the upstream 9 to 11 s after it went to %g workers, off by", inside, workers), 100*math.Abs(inside/workers-1), 25, "%")
	}
	sending.Wait()
	shed := func(when string, tenants ...*tenant) {
		var all, refused int
		for _, t := range tenants {
			t.calls.Wait()
			all, refused = all+len(t.latencies)+t.refused, refused+t.refused
		}
		r.atMost(fmt.Sprintf("refused %s, of %d", when, all), float64(refused), 0, "calls")
	}
	shed("when calls got five times slower", slower)
	shed("at a cold start under light load", cold)
	shed("from a mix of 1 ms and 2 s routes", quick, slow)
	shed("from a light tenant beside a heavy one", light)
	r.Logf("after %v, the light tenant's p99: %.0f ms", settling, light.p99())
	r.Logf("after %v, workers held by greedy tenants with 5 ms and 500 ms calls: %.2f and %.2f", settling, mean["quick"], mean["slow"])
}

func slotRow(r *run) {
	fmt.Printf("\n%s: taking and freeing an uncontended slot, with both readings of the clock, among 1,024 tenants\n", r.name)
	var tenants [1024]string
	for i := range tenants {
		tenants[i] = fmt.Sprint("tenant-", i)
	}
	for i, slots := range []int{poolWorkers, 0} {
		q := queue.New(&policy.Capacity{Concurrency: slots, QueueWait: time.Second, QueueSize: 1000})
		samples := make([]float64, r.rounds)
		for round := range samples {
			samples[round] = r.nanosPerOp(func(n int) {
				for i := range n {
					slot, _ := q.Acquire(context.Background(), queue.Request{Tenant: tenants[i%len(tenants)], Route: "/"})
					slot.Release(clock.Now(), queue.Outcome{Worked: time.Millisecond, Status: 200})
				}
			})
		}
		slices.Sort(samples)
		r.atMost(guards[i].name, samples[len(samples)/2], 150, "ns")
	}
}

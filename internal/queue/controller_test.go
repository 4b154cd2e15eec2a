//go:build !race

package queue

import (
	"fmt"
	"math/rand/v2"
	"testing"
	"time"
)

// kinds are upstreams whose calls take 20 ms on average.
var kinds = []struct {
	name   string
	up     func(workers int) upstream
	length length
	// off is how far auto may be from the capacity over two seconds.
	off float64
}{
	{"pool", newPool, steady(20 * ms), 0.25},
	{"noisy pool", newPool, lognormal(20*ms, 0.5), 0.25},
	{"exponential pool", newPool, exponential(20 * ms), 0.35}, // a round has too few calls to do better
	{"shared cores", newSharer, steady(20 * ms), 0.25},
	{"noisy shared cores", newSharer, lognormal(20*ms, 0.5), 0.25},
	{"pool that sheds", func(n int) upstream { return &pool{workers: n, sheds: true} }, lognormal(20*ms, 0.25), 0.25},
}

func newPool(n int) upstream   { return &pool{workers: n} }
func newSharer(n int) upstream { return &sharer{cores: n} }

// goodput runs the world, and fails unless c is served in time at nine tenths of capacity, in calls a second.
func (w *world) goodput(c *caller, d time.Duration, capacity float64) {
	w.Helper()
	c.score = score{}
	w.run(d)
	if share := float64(c.served) / d.Seconds() / capacity; share < 0.9 {
		w.Errorf("served %.0f%% of capacity in time (%d late, %d failed)", 100*share, c.late, c.failed)
	}
}

func TestTenfoldOverloadKeepsGoodput(t *testing.T) {
	for _, kind := range kinds {
		for name, slots := range map[string]int{"fixed": 8, "auto": auto} {
			simulate(t, kind.name+"/"+name+"/from cold", 2, slots, func(w *world) {
				w.up = kind.up(8)
				w.goodput(w.send(&caller{tenant: 1, rate: 4000, length: kind.length, deadline: 500 * ms}), 10*sec, 400)
			})
		}
		simulate(t, kind.name+"/auto/after calm", 2, auto, func(w *world) {
			w.up = kind.up(8)
			c := w.send(&caller{tenant: 1, rate: 100, length: kind.length, deadline: 500 * ms})
			w.run(10 * sec)
			c.rate = 4000
			w.goodput(c, 10*sec, 400)
		})
	}
}

func TestAutoFollowsCapacityBothWays(t *testing.T) {
	for _, kind := range kinds {
		simulate(t, kind.name, 2, auto, func(w *world) {
			w.up = kind.up(32)
			w.send(&caller{tenant: 1, rate: 2400, length: kind.length})
			for _, workers := range []int{32, 8, 32} {
				w.up.resize(w, workers)
				w.run(9 * sec)
				w.near("the number of calls at the upstream", w.run(2*sec), float64(workers), kind.off)
			}
		})
	}
}

func TestAutoFindsAFallInCapacityUnderSteadyDemand(t *testing.T) {
	for _, kind := range kinds {
		simulate(t, kind.name, 2, auto, func(w *world) {
			w.up = kind.up(32)
			c := w.send(&caller{tenant: 1, rate: 800, length: kind.length})
			w.run(5 * sec)
			w.up.resize(w, 8)
			w.run(9 * sec)
			w.near("the number of calls at the upstream", w.run(2*sec), 8, kind.off)
			w.up.resize(w, 32)
			w.run(9 * sec)
			c.score = score{}
			if w.run(2 * sec); c.shed > 0 {
				w.Errorf("shed %d calls after capacity came back", c.shed)
			}
		})
	}
}

func TestAutoDoesNotDriftInAnHour(t *testing.T) {
	for _, kind := range kinds[:2] {
		simulate(t, kind.name, 1, auto, func(w *world) {
			w.up = kind.up(8)
			c := w.keep(40, &caller{tenant: 1, length: kind.length})
			for minute := 0; minute < 60 && !w.Failed(); minute++ {
				c.score = score{}
				w.near("the number of calls at the upstream", w.run(time.Minute), 8, 0.25)
				w.near("calls served a second", float64(c.served)/60, 400, 0.1)
			}
		})
	}
}

func (w *world) nothingShed() {
	w.Helper()
	if n := w.s.gauge.shed; n > 0 {
		w.Errorf("shed %d calls from an upstream that was coping", n)
	}
}

func TestAutoShedsNothingWhenCallsGetSlower(t *testing.T) {
	for _, tc := range []struct {
		name          string
		rate          float64
		before, after length
	}{
		{"steady", 300, steady(20 * ms), steady(100 * ms)},
		{"busy", 2000, steady(20 * ms), steady(100 * ms)},
		{"quiet", 20, steady(20 * ms), steady(100 * ms)},
		{"noisy", 300, exponential(20 * ms), exponential(100 * ms)},
		{"slow", 50, steady(sec), steady(5 * sec)},
		{"slow and noisy", 50, lognormal(sec, 1), lognormal(5*sec, 1)},
	} {
		simulate(t, tc.name, 3, auto, func(w *world) {
			usual := tc.after(w.rng)
			w.up = newPool(1000)
			c := w.send(&caller{tenant: 1, rate: tc.rate, length: tc.before})
			w.run(max(5*sec, 10*usual) + time.Duration(w.rng.Int64N(int64(sec))))
			c.length = tc.after
			w.run(max(10*sec, 30*usual))
			w.nothingShed()
		})
	}
}

func TestAutoShedsNothingAtColdStart(t *testing.T) {
	for name, c := range map[string]caller{
		"quiet":          {rate: 20, length: steady(20 * ms)},
		"busy":           {rate: 3000, length: exponential(20 * ms)},
		"slow":           {rate: 100, length: steady(2 * sec)},
		"slow and noisy": {rate: 100, length: exponential(2 * sec)},
		"very slow":      {rate: 10, length: lognormal(20*sec, 0.7)},
		"flaky":          {rate: 500, length: exponential(50 * ms), broken: 0.15},
	} {
		simulate(t, name, 3, auto, func(w *world) {
			c := c
			c.tenant, w.up = 1, newPool(1000)
			w.send(&c)
			w.run(time.Duration(10000 / c.rate * float64(sec)))
			w.nothingShed()
		})
	}
}

func TestAutoShedsNothingFromAMixOfRoutes(t *testing.T) {
	for name, slowRoute := range map[string]string{"two routes": "slow", "one route": "quick"} {
		simulate(t, name, 3, auto, func(w *world) {
			w.up = newPool(500)
			w.send(&caller{tenant: 1, route: "quick", rate: 200, length: lognormal(ms, 0.3)})
			slow := w.send(&caller{tenant: 1, route: slowRoute, length: steady(2 * sec), rate: 2})
			for _, slow.rate = range []float64{2, 20, 100, 5, 60} {
				w.run(15 * sec)
			}
			w.nothingShed()
		})
	}
}

func TestAutoIgnoresOneBrokenRoute(t *testing.T) {
	simulate(t, "", 3, auto, func(w *world) {
		w.up = newPool(100)
		w.send(&caller{tenant: 1, route: "sound", rate: 400, length: exponential(50 * ms)})
		w.run(2 * sec)
		w.send(&caller{tenant: 2, route: "broken", rate: 1000, broken: 1})
		w.run(10 * sec)
		w.nothingShed()
	})
}

func TestAutoKeepsAMixOfRoutesBusyInOverload(t *testing.T) {
	simulate(t, "", 3, auto, func(w *world) {
		w.up = newPool(32)
		w.send(&caller{tenant: 1, route: "quick", rate: 300, length: steady(ms)})
		slow := w.send(&caller{tenant: 1, route: "slow", rate: 4, length: lognormal(2*sec, 0.2)})
		w.run(20 * sec)
		slow.rate = 48
		w.run(60 * sec)
		slow.score = score{}
		w.near("the number of calls at the upstream", w.run(60*sec), 32, 0.25)
		w.near("slow calls served a second", float64(slow.served)/60, 16, 0.1)
	})
}

func TestAutoFollowsCallsThatGetSlowerInOverload(t *testing.T) {
	simulate(t, "", 3, auto, func(w *world) {
		w.up = newPool(16)
		c := w.send(&caller{tenant: 1, rate: 1600, deadline: sec})
		for _, usual := range []time.Duration{20 * ms, 100 * ms, 20 * ms} {
			c.length = lognormal(usual, 0.25)
			w.run(10 * sec)
			w.goodput(c, 5*sec, 16/usual.Seconds())
			w.near("the number of calls at the upstream", w.run(5*sec), 16, 0.25)
		}
	})
}

func TestAutoClosesDownWhenEveryCallTimesOut(t *testing.T) {
	for name, calm := range map[string]time.Duration{"from cold": 0, "after calm": 5 * sec} {
		simulate(t, name, 3, auto, func(w *world) {
			w.up, w.timeout = newPool(1e6), sec
			c := w.send(&caller{tenant: 1, rate: 500, length: steady(20 * ms)})
			w.run(calm)
			c.length = steady(time.Hour)
			w.run(15 * sec)
			if crowd := w.run(30 * sec); crowd > 4 {
				w.Errorf("kept %.1f calls at an upstream that answers none", crowd)
			}
			c.length = steady(20 * ms)
			w.run(10 * sec)
			w.goodput(c, 5*sec, 500)
		})
	}
}

func TestAutoHoldsBackACrowdThatKeepsItsCallsOpen(t *testing.T) {
	for name, calm := range map[string]time.Duration{"from cold": 0, "after calm": 10 * sec} {
		simulate(t, name, 3, auto, func(w *world) {
			w.up = newPool(8)
			light := w.send(&caller{tenant: 1, rate: 20, length: steady(50 * ms)})
			w.run(calm)
			light.score = score{}
			w.keep(208, &caller{tenant: 2, length: steady(50 * ms)})
			if w.run(3 * sec); light.shed > 0 || light.p99() > 400*ms {
				w.Errorf("at the onset, %d calls shed and a p99 of %v", light.shed, light.p99())
			}
		})
	}
}

func TestNodesThatShareAnUpstreamDoNotDrift(t *testing.T) {
	for _, nodes := range []int{2, 8} {
		for _, kind := range kinds[:2] {
			simulate(t, fmt.Sprint(kind.name, "/", nodes), 1, auto, func(w *world) {
				up := &pool{workers: 64}
				w.up = up
				var callers []*caller
				for range nodes {
					node := new(scheduler)
					node.init(w.decided)
					node.configure(w.now, auto, 1000, sec)
					callers = append(callers, w.send(&caller{node: node, tenant: 1, rate: 200 / float64(nodes), length: func(r *rand.Rand) time.Duration { return 5 * kind.length(r) }}))
					w.run(130 * ms)
				}
				w.run(10 * sec)
				for _, c := range callers {
					c.rate *= 10
				}
				for _, up.workers = range []int{64, 32} {
					w.run(30 * sec)
					var inside, busy float64
					for range 300 {
						w.run(100 * ms)
						inside, busy = inside+float64(up.busy+len(up.line))/300, busy+float64(up.busy)/300
					}
					w.near("the number of calls at the upstream", inside, float64(up.workers), 0.5)
					w.near("the number of busy workers", busy, float64(up.workers), 0.1)
				}
			})
		}
	}
}

//go:build !race

package queue

import (
	"fmt"
	"testing"
	"time"
)

func TestLightTenantBarelyNoticesAHeavyOne(t *testing.T) {
	for name, slots := range map[string]int{"fixed": 8, "auto": auto} {
		simulate(t, name, 5, slots, func(w *world) {
			w.up = newPool(8)
			light := w.send(&caller{tenant: 1, rate: 10, length: steady(50 * ms)})
			w.run(20 * sec)
			unloaded := light.p99()
			w.keep(208, &caller{tenant: 2, length: steady(50 * ms)})
			if slots == auto {
				w.run(10 * sec)
			}
			light.latencies = nil
			w.run(60 * sec)
			if light.shed > 0 || light.p99() > unloaded+60*ms {
				w.Errorf("%d calls shed, and a p99 of %v where it was %v", light.shed, light.p99(), unloaded)
			}
		})
	}
}

func TestGreedyTenantsGetEqualSlotTime(t *testing.T) {
	for _, slow := range []time.Duration{500 * ms, 5 * sec} {
		simulate(t, slow.String(), 3, 8, func(w *world) {
			w.up = newPool(8)
			a := w.keep(50, &caller{tenant: 1, length: steady(5 * ms)})
			b := w.keep(50, &caller{tenant: 2, length: lognormal(slow, 0.2)})
			w.run(30 * slow)
			w.near("the ratio of slot times", float64(b.slotTime)/float64(a.slotTime), 1, 0.1)
		})
	}
}

// The limit has to be found first, and with calls of half a second that takes many of them.
func TestGreedyTenantsGetEqualSlotTimeOnceAutoHasFoundTheLimit(t *testing.T) {
	for name, slowRoute := range map[string]string{"two routes": "slow", "one route": ""} {
		simulate(t, name, 3, auto, func(w *world) {
			w.up = newPool(8)
			a := w.keep(20, &caller{tenant: 1, length: steady(5 * ms)})
			b := w.keep(20, &caller{tenant: 2, route: slowRoute, length: steady(500 * ms)})
			w.run(20 * sec)
			a.score, b.score = score{}, score{}
			w.near("the number of calls at the upstream", w.run(20*sec), 8, 0.25)
			w.near("the ratio of slot times", float64(b.slotTime)/float64(a.slotTime), 1, 0.1)
		})
	}
}

func TestOneSlowCallAtATimeIsStillChargedFor(t *testing.T) {
	simulate(t, "", 2, 1, func(w *world) {
		w.up = newPool(1)
		a := w.keep(5, &caller{tenant: 1, length: steady(5 * ms)})
		b := w.keep(1, &caller{tenant: 2, length: steady(200 * ms)})
		w.run(20 * sec)
		w.near("the ratio of slot times", float64(b.slotTime)/float64(a.slotTime), 1, 0.1)
	})
}

func TestWeightsDivideSlotTime(t *testing.T) {
	simulate(t, "", 3, 8, func(w *world) {
		w.up = newPool(8)
		a := w.keep(30, &caller{tenant: 1, length: exponential(50 * ms)})
		b := w.keep(30, &caller{tenant: 2, length: exponential(10 * ms), weight: 3})
		w.run(10 * sec)
		w.near("the ratio of slot times", float64(b.slotTime)/float64(a.slotTime), 3, 0.05)
	})
}

func TestThePastEarnsAndCostsNothing(t *testing.T) {
	for _, open := range []int{7, 30} { // with slots to spare, and without
		simulate(t, fmt.Sprint(open), 2, 8, func(w *world) {
			w.up = newPool(8)
			a, b := &caller{tenant: 1, length: steady(20 * ms)}, &caller{tenant: 2, length: steady(20 * ms)}
			w.call(b, func() {})
			w.keep(open, a)
			w.run(30 * sec)
			a.score = score{}
			w.keep(30, a)
			w.keep(30, b)
			w.run(sec)
			w.near("the ratio of slot times", float64(b.slotTime)/float64(a.slotTime), 1, 0.1)
		})
	}
}

func TestALongCallDoesNotHoldUpItsTenant(t *testing.T) {
	simulate(t, "", 2, 8, func(w *world) {
		w.up = newPool(8)
		w.keep(100, &caller{tenant: 2, length: steady(50 * ms)})
		light := w.send(&caller{tenant: 1, rate: 5, length: steady(50 * ms)})
		w.call(&caller{tenant: 1, length: steady(60 * sec)}, func() {})
		if w.run(90 * sec); light.shed > 0 {
			w.Errorf("shed %d of its short calls", light.shed)
		}
	})
}

func TestALoneTenantLeavesRoomOnlyIfItsCallsAreLong(t *testing.T) {
	for _, tc := range []struct {
		slots int
		call  time.Duration
		want  float64
	}{{8, 900 * ms, 8}, {8, 3 * sec, 7}, {32, 3 * sec, 28}, {2, 3 * sec, 1}, {1, 3 * sec, 1}} {
		simulate(t, fmt.Sprint(tc), 1, tc.slots, func(w *world) {
			w.up = newPool(100)
			w.keep(100, &caller{tenant: 1, length: steady(tc.call)})
			w.run(5 * sec)
			w.near("the number of slots in use", w.run(10*sec), tc.want, 0.01)
			light := w.send(&caller{tenant: 2, rate: 5, length: steady(10 * ms)})
			if w.run(20 * sec); light.shed > 0 && tc.slots > 1 {
				w.Errorf("shed %d of a newcomer's calls", light.shed)
			}
		})
	}
}

func TestSeveralTenantsWithLongCallsLeaveRoomToo(t *testing.T) {
	simulate(t, "", 2, 8, func(w *world) {
		w.up = newPool(8)
		a := w.keep(20, &caller{tenant: 1, length: lognormal(5*sec, 0.2)})
		b := w.keep(20, &caller{tenant: 2, length: lognormal(10*sec, 0.2)})
		w.run(30 * sec)
		light := w.send(&caller{tenant: 3, rate: 5, length: steady(10 * ms)})
		if w.run(300 * sec); light.shed > 0 {
			w.Errorf("shed %d of a newcomer's calls", light.shed)
		}
		w.near("the ratio of slot times", float64(b.slotTime)/float64(a.slotTime), 1, 0.15)
	})
}

func TestFloodsOfEachPriorityGetTheirShares(t *testing.T) {
	for _, slots := range []int{1, 2, 8} {
		for _, tc := range []struct{ critical, interactive, background float64 }{
			{0.25, 0.75, 0}, {0, 0.95, 0.05}, {0.25, 0, 0.75}, {0.25, 0.70, 0.05}, {1, 0, 0}, {0, 0, 1},
		} {
			simulate(t, fmt.Sprint(slots, tc), 1, slots, func(w *world) {
				w.up = newPool(slots)
				w.s.configure(0, slots, 40, sec)
				shares := map[*caller]float64{}
				for i, share := range []float64{tc.critical, tc.interactive, tc.background} {
					if share > 0 {
						shares[w.send(&caller{tenant: 1, critical: i == 0, background: i == 2, rate: 100 * float64(slots), length: steady(50 * ms)})] = share
					}
				}
				w.run(30 * sec)
				for c, share := range shares {
					w.near("a share of slot time", c.slotTime.Seconds()/30/float64(slots), share, 0.2)
				}
			})
		}
	}
}

func TestAFullQueueShedsTheHeaviestTenantOfTheLowestClass(t *testing.T) {
	simulate(t, "", 1, 1, func(w *world) {
		w.up = newPool(1)
		w.s.configure(0, 1, 8, sec)
		of := func(tenant uint64, background bool) *caller {
			return &caller{tenant: tenant, background: background, length: steady(50 * ms)}
		}
		heavy, light, heavyBack, lightBack := of(1, false), of(2, false), of(3, true), of(4, true)
		for _, step := range []struct {
			by    *caller
			calls int
			shed  [4]int
		}{
			{heavy, 5, [4]int{}},
			{lightBack, 1, [4]int{}},
			{heavyBack, 3, [4]int{}},
			{heavy, 2, [4]int{0, 0, 2, 0}},
			{light, 2, [4]int{0, 0, 3, 1}},
			{light, 1, [4]int{1, 0, 3, 1}},
			{heavy, 2, [4]int{3, 0, 3, 1}},
		} {
			for range step.calls {
				w.call(step.by, func() {})
			}
			if got := [4]int{heavy.shed, light.shed, heavyBack.shed, lightBack.shed}; got != step.shed {
				w.Fatalf("shed %v, want %v", got, step.shed)
			}
		}
	})
}

func TestGoodputHoldsWhateverTheDeadlineAndTheCrowd(t *testing.T) {
	for _, deadline := range []time.Duration{100 * ms, 300 * ms, sec} {
		for _, load := range []float64{1.2, 1.9, 10} {
			for _, tenants := range []int{0, 1, 200} { // none means a stranger each time
				simulate(t, fmt.Sprint(deadline, load, tenants), 1, 4, func(w *world) {
					w.up = newPool(4)
					callers := make([]*caller, max(tenants, 1))
					for i := range callers {
						callers[i] = w.send(&caller{tenant: uint64(min(i+1, tenants)), rate: 200 * load / float64(len(callers)), length: steady(20 * ms), deadline: deadline})
					}
					w.run(15 * sec)
					served := 0
					for _, c := range callers {
						served += c.served
					}
					w.near("calls served in time, a second", float64(served)/15, 200, 0.1)
				})
			}
		}
	}
}

func TestALineThatCanKeepUpGoesBackToOldestFirst(t *testing.T) {
	simulate(t, "", 2, 8, func(w *world) {
		w.up = newPool(8)
		c := w.keep(100, &caller{tenant: 1, length: steady(50 * ms)})
		flood := w.send(&caller{tenant: 1, rate: 1000, length: steady(50 * ms)})
		w.run(3 * sec)
		flood.stopped = true
		w.run(10 * sec)
		c.score = score{}
		if w.run(10 * sec); c.shed > 0 {
			w.Errorf("still shed %d calls, which all fit within the wait", c.shed)
		}
	})
}

func TestAFloodOfStrangersTakesBoundedMemoryAndStarvesNobody(t *testing.T) {
	simulate(t, "", 1, 8, func(w *world) {
		w.up = newPool(8)
		strangers := w.send(&caller{rate: 1000, length: steady(20 * ms)})
		regular := w.keep(10, &caller{tenant: 1, length: steady(20 * ms)})
		w.run(10 * sec)
		regular.score = score{}
		if w.run(10 * sec); regular.served == 0 {
			w.Error("a regular tenant was never served")
		}
		c := &w.s.classes[interactive]
		if n, most := c.flows.count, maxIdle+w.s.size+w.s.limit+1; n > most {
			w.Errorf("%d flows after %d strangers, want at most %d", n, w.strangers, most)
		}
		strangers.stopped, regular.stopped = true, true
		w.run(2 * sec)
		if w.s.running+w.s.waiting+w.s.long+len(c.ahead)+len(c.bulk) != 0 || w.s.idles != c.flows.count {
			w.Errorf("something is left behind: %+v", c)
		}
	})
}

func TestSaturationIsDemandOverCapacity(t *testing.T) {
	for _, load := range []float64{0.3, 3, 10} {
		simulate(t, fmt.Sprint(load), 1, 8, func(w *world) {
			w.up = newPool(8)
			c := w.send(&caller{tenant: 1, rate: 160 * load, length: steady(50 * ms)})
			w.run(20 * sec)
			w.near("saturation", w.s.gauge.saturation, load, 0.15)
			c.stopped = true
			w.run(time.Minute)
			if w.s.advance(w.now); w.s.gauge.saturation > 0.05 {
				w.Errorf("saturation is %.2f after a minute of quiet", w.s.gauge.saturation)
			}
		})
	}
}

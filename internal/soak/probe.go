//go:build linux

package main

import (
	"crypto/rand"
	"fmt"
	"sync"
	"time"

	"github.com/weir/weir/internal/soak/history"
)

// probeWork is how long a probe's call runs.
const probeWork = 1500 * time.Millisecond

// A pool is slots that can be filled. nth makes each of the requests that take one.
type pool struct {
	name  string
	slots int
	nth   func(i int) request
}

// overfill asks for one slot more than there are. Each caller hangs up after leave, if that is set.
func (f *fleet) overfill(p pool, leave time.Duration) history.Probe {
	probe := history.Probe{Of: p.name, Slots: p.slots, Calls: make([]*history.Call, p.slots+1)}
	var all sync.WaitGroup
	for i := range probe.Calls {
		r := p.nth(i)
		r.work, r.leave = probeWork, leave
		all.Go(func() {
			probe.Calls[i] = f.send(f, r)
			probe.Calls[i].Probe = true
		})
	}
	all.Wait()
	return probe
}

// fill tries for some time to take every slot at once, and records its last try.
func (f *fleet) fill(p pool, within time.Duration) {
	for end, last := time.Now().Add(within), false; !last && sleep(f, retryPause); {
		last = time.Now().After(end)
		probe := f.overfill(p, 0)
		f.journal.note(func(h *history.History) {
			if last = last || probe.Taken() >= p.slots; last {
				h.Probes = append(h.Probes, probe)
			}
		})
	}
}

// probeSlots fills every concurrency limit and each node's capacity, once the load is over.
// A killed node's slots have a lease in which to come back. The lease would also hide
// slots that hang-ups leak, so each pool is then abandoned, and must be free again much sooner.
func (f *fleet) probeSlots() {
	probe := func(name string, slots int, nth func(i int) request) func() {
		return func() {
			f.fill(pool{name, slots, nth}, lease+time.Second)
			sleep(f, retryPause)
			abandoned := pool{name + ", after hang-ups,", slots, nth}
			f.overfill(abandoned, probeWork/3)
			f.fill(abandoned, lease/2)
		}
	}

	var capacities, limits []func()
	for n := range nodeCount {
		for _, kind := range []history.Kind{history.Plain, history.Crowd} {
			capacities = append(capacities, probe(fmt.Sprintf("node %d's capacity for %s calls", n, kind), capacity, func(int) request {
				return request{kind: kind, node: n, caller: rand.Text()} // a tenant known for long calls is not given every slot
			}))
		}
	}
	for _, holder := range slotHolders {
		limits = append(limits, probe("the limit slots, for "+holder, slots, func(i int) request {
			return request{kind: history.Slots, node: i % nodeCount, caller: holder}
		}))
	}
	together(capacities...)
	together(limits...)
	probe("the limit open-calls", openCalls, func(i int) request {
		return request{kind: history.Stream, node: i % nodeCount, caller: rand.Text()}
	})()
}

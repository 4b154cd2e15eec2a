//go:build linux

package main

import (
	"crypto/rand"
	"fmt"
	"sync"
	"time"

	"github.com/weir/weir/internal/soak/history"
)

// probeSlots tries to fill every concurrency limit and each node's capacity, once the load is over.
// A killed node's slots come back only when their lease lapses, so it tries again until then.
func (f *fleet) probeSlots() {
	lapsed := time.Now().Add(lease + time.Second)
	probe := func(of string, slots int, nth func(i int) request) func() {
		return func() {
			for {
				last := time.Now().After(lapsed)
				p := history.Probe{Of: of, Slots: slots, Calls: make([]*history.Call, slots+1)}
				var all sync.WaitGroup
				for i := range p.Calls {
					r := nth(i)
					r.work = 1500 * time.Millisecond
					all.Go(func() {
						p.Calls[i] = f.send(f, r)
						p.Calls[i].Probe = true
					})
				}
				all.Wait()
				f.journal.note(func(h *history.History) {
					if last = last || p.Taken() >= slots; last {
						h.Probes = append(h.Probes, p)
					}
				})
				if last || !sleep(f, retryPause) {
					return
				}
			}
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

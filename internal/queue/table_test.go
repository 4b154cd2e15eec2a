package queue

import (
	"math/rand/v2"
	"testing"
)

func TestATableAgreesWithAMap(t *testing.T) {
	rng, want := rand.New(rand.NewPCG(1, 2)), map[uint64]*flow{}
	flows := table{chains: make([]*flow, minChains)}
	for range 20_000 {
		key := rng.Uint64N(200) | rng.Uint64N(5)<<40 // five keys to a chain
		f := *flows.place(key)
		if f != want[key] || flows.count != len(want) {
			t.Fatalf("key %#x gave %p among %d, want %p among %d", key, f, flows.count, want[key], len(want))
		}
		if f == nil {
			want[key] = &flow{key: key}
			flows.add(want[key])
		} else {
			delete(want, key)
			flows.remove(f)
		}
	}
}

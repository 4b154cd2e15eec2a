//go:build linux

package main

import (
	"math/rand/v2"
	"slices"
	"time"

	"github.com/weir/weir/internal/soak/history"
)

const (
	// round is the usual time in which every fault comes once.
	round = time.Minute
	// Faults are held for less than a lease on Redis, and some for more than one on PostgreSQL.
	shortestHold, longestHold = time.Second, 3500 * time.Millisecond
)

// A blow is a fault that is yet to come.
type blow struct {
	mishap history.Mishap
	node   int
	// after is its delay from the start of its step, and hold how long it is left unmended.
	after, hold time.Duration
}

// A step is blows that overlap. It begins at its time, or once the step before it is over.
type step struct {
	at    time.Duration
	blows []blow
}

// schedule deals every fault once in each round. In every second round, a node's fault falls within each of a store's.
func schedule(seed uint64, length time.Duration) (steps []step) {
	dice := rand.New(rand.NewPCG(seed, 0))
	rounds := max(1, int(length.Round(round)/round))
	pace := length / time.Duration(rounds*len(history.Mishaps)+1)
	deal := func(m history.Mishap) blow {
		b := blow{mishap: m, node: dice.IntN(nodeCount)}
		b.hold = shortestHold + time.Duration(dice.Int64N(int64(min(longestHold, pace*3/4)-shortestHold)))
		if m == history.KillNode || m == history.DrainNode {
			b.node = (steady + 1 + dice.IntN(nodeCount-1)) % nodeCount
		}
		return b
	}
	for r := range rounds {
		for _, i := range dice.Perm(len(history.Mishaps)) {
			first := deal(history.Mishaps[i])
			s := step{at: pace * time.Duration(len(steps)+1), blows: []blow{first}}
			if r%2 == 1 && !slices.Contains(history.OfNodes, first.mishap) {
				second := deal(history.OfNodes[dice.IntN(len(history.OfNodes))])
				second.after = time.Duration(dice.Int64N(int64(first.hold)))
				s.blows = append(s.blows, second)
			}
			steps = append(steps, s)
		}
	}
	return steps
}

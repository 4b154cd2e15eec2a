package redisstore

import (
	"math/rand/v2"
	"sync"
	"time"
)

const (
	// renewals is how many times a lease is renewed in its length.
	renewals = 4
	// leaseGroups take turns at being renewed, so that a node with many calls never floods its queue.
	leaseGroups = 32
)

// leases are the concurrency slots that calls on this node hold.
type leases struct {
	length time.Duration

	mu   sync.Mutex
	held [leaseGroups]map[int64]op
}

// newID returns an id that is not zero and that the script's floats hold.
func newID() int64 { return 1 + rand.Int64N(1<<53-1) }

func (l *leases) add(granted op) {
	l.mu.Lock()
	defer l.mu.Unlock()
	group := &l.held[granted.mark%leaseGroups]
	if *group == nil {
		*group = map[int64]op{}
	}
	granted.kind = renew
	(*group)[granted.mark] = granted
}

func (l *leases) remove(id int64) {
	l.mu.Lock()
	defer l.mu.Unlock()
	delete(l.held[id%leaseGroups], id)
}

// renewLeases runs until the store is closed. A renewal also restores a lease that the server has lost.
func (s *store) renewLeases() {
	turn := s.leases.length / renewals / leaseGroups
	var next int64
	s.every(turn, func() {
		// Queueing under the lock keeps a renewal from following its lease's release.
		s.leases.mu.Lock()
		defer s.leases.mu.Unlock()
		due := int64(s.uptime() / turn)
		for next = max(next, due-leaseGroups); next < due; next++ { // a busy node misses ticks, but no turns
			for _, renewal := range s.leases.held[next%leaseGroups] {
				s.lane(renewal.tag).post(renewal)
			}
		}
	})
}

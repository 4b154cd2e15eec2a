package redisstore

import (
	"math/rand/v2"
	"sync"
	"time"
)

// leases are the concurrency slots that calls on this node hold.
type leases struct {
	length time.Duration

	mu   sync.Mutex
	held map[int64]op
}

// newLeaseID returns an id that is not zero and that the script's floats hold.
func newLeaseID() int64 { return 1 + rand.Int64N(1<<53-1) }

func (l *leases) add(granted op) {
	l.mu.Lock()
	defer l.mu.Unlock()
	granted.kind = renew
	l.held[granted.mark] = granted
}

func (l *leases) remove(id int64) {
	l.mu.Lock()
	defer l.mu.Unlock()
	delete(l.held, id)
}

// renewLeases extends every lease, and restores one that the store has lost.
// Queueing under the lock keeps a renewal from following its lease's release.
func (s *Store) renewLeases() {
	s.leases.mu.Lock()
	defer s.leases.mu.Unlock()
	for _, renewal := range s.leases.held {
		s.lane(renewal.tag).post(renewal)
	}
}

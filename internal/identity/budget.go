package identity

import (
	"context"
	"runtime"
	"sync"

	"github.com/weir/weir/internal/policy"
)

// smallBody is how much of each body is outside the budget. Like a request's
// headers, it is bounded by the cap on connections.
const smallBody = 16 << 10

// A Budget bounds the memory of the bodies that are read for attributes.
//
// A body takes from it as its bytes arrive, so a length that is only claimed
// costs nothing. An address may hold more than one body's worth only while half
// the budget stays free, so it takes many addresses to spend it all. Nothing
// waits for room: the wait would be for the slowest sender.
type Budget struct {
	// parsing has a place for each core. Decoding and searching a body takes several
	// times its size, but never waits for a caller.
	parsing chan struct{}

	mu    sync.Mutex
	total int64
	byIP  map[string]int64
}

// NewBudget returns one with nothing spent. Its size is that of each request's policy, so it outlives a reload.
func NewBudget() *Budget {
	return &Budget{parsing: make(chan struct{}, runtime.GOMAXPROCS(0)), byIP: map[string]int64{}}
}

// A share is what one body holds of a budget.
type share struct {
	budget *Budget
	ip     string
	// size is guarded by the budget's lock.
	size int64
}

// grow makes the share n bytes in all, and reports whether there was room.
func (s *share) grow(n int64, sizes *policy.Sizes) bool {
	b := s.budget
	b.mu.Lock()
	defer b.mu.Unlock()
	more, most := n-s.size, sizes.AttributeBodies
	if b.byIP[s.ip]+more > sizes.AttributeBody {
		most /= 2
	}
	if b.total+more > most {
		return false
	}
	s.size, b.total = n, b.total+more
	b.byIP[s.ip] += more
	return true
}

// release may be called on nil, more than once, and from any goroutine.
func (s *share) release() {
	if s == nil {
		return
	}
	b := s.budget
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.byIP[s.ip] -= s.size; b.byIP[s.ip] == 0 {
		delete(b.byIP, s.ip)
	}
	s.size, b.total = 0, b.total-s.size
}

// beginParsing waits for a core, and reports whether it got one before ctx ended.
func (b *Budget) beginParsing(ctx context.Context) bool {
	select {
	case b.parsing <- struct{}{}:
		return true
	case <-ctx.Done():
		return false
	}
}

func (b *Budget) endParsing() { <-b.parsing }

package client

import (
	"sync"
	"sync/atomic"
	"time"
)

// successesPerRetry is how many successes earn one retry back. A second earns one too.
const successesPerRetry = 10

// A budget bounds the retries that one host has not invited, so that an outage is not multiplied.
type budget struct {
	successes atomic.Int64 // since at

	mu    sync.Mutex
	spent float64
	at    time.Time
}

// take spends one retry of size, if there is one.
func (b *budget) take(size int, now time.Time) bool {
	b.mu.Lock()
	defer b.mu.Unlock()
	earned := float64(b.successes.Swap(0))/successesPerRetry + max(now.Sub(b.at).Seconds(), 0)
	b.spent, b.at = max(b.spent-earned, 0), now
	if b.spent+1 > float64(size) {
		return false
	}
	b.spent++
	return true
}

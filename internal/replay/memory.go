package replay

import (
	"context"
	"time"

	"golang.org/x/sync/semaphore"

	"github.com/weir/weir/internal/reply"
)

const (
	// PartSize is how much of a reply any call may keep in memory.
	PartSize = 64 << 10
	// mostLoans calls at once may keep loanSize, and so go to the store less often.
	loanSize, mostLoans = 8 * PartSize, 32
	// mostParsed is the bytes of long documents that are parsed at once. A longer one goes alone.
	mostParsed = 32 << 20
	// mostExpanded is the replies that are expanded from br or zstd at once, whose windows take up to 16 MiB each.
	mostExpanded = 16
)

// A memory is what a node's calls share, beyond a part each.
type memory struct{ loans, parsing, expanding *semaphore.Weighted }

func newMemory() memory {
	return memory{semaphore.NewWeighted(mostLoans), semaphore.NewWeighted(mostParsed), semaphore.NewWeighted(mostExpanded)}
}

// A loan is one call's share. Nobody waits for one, so slow callers that hold them all only cost the others some speed.
type loan struct{ from *semaphore.Weighted }

func (l *loan) size() int {
	if l.from == nil {
		return PartSize
	}
	return loanSize
}

func (l *loan) ask(m *memory) {
	if l.from == nil && m.loans.TryAcquire(1) {
		l.from = m.loans
	}
}

func (l *loan) repay() {
	if l.from != nil {
		l.from.Release(1)
		l.from = nil
	}
}

// Parse runs f, which may hold a few times size bytes, in its turn. f must not wait for a caller.
func (l *Ledger) Parse(ctx context.Context, size int64, f func()) *reply.Refusal {
	if size > PartSize {
		if l.parsing.Acquire(ctx, min(size, mostParsed)) != nil {
			return reply.Invalid("The request was cancelled.")
		}
		defer l.parsing.Release(min(size, mostParsed))
	}
	f()
	return nil
}

// awaitExpanding takes a turn to expand a reply, which must be released.
func (m *memory) awaitExpanding() *reply.Refusal {
	ctx, cancel := context.WithTimeout(context.Background(), time.Second)
	defer cancel()
	if m.expanding.Acquire(ctx, 1) != nil {
		return overloaded("This node can expand no more stored replies now. Send the first request's Accept-Encoding.")
	}
	return nil
}

func overloaded(detail string) *reply.Refusal {
	return &reply.Refusal{Code: reply.Overloaded, Detail: detail, RetryAfter: time.Second}
}

package redisstore

import (
	"slices"
	"time"

	"github.com/weir/weir/internal/meter"
)

// receiptLife is how long the store keeps a receipt, and so the longest outage
// after which a node can still learn what became of a script. The script has the same number.
const receiptLife = 10 * time.Minute

// A receipt names the copy of its reply that a script leaves in the store. A
// script that finds its own receipt does nothing, and gives that reply again.
// Each replaces the last of its book, so a book with a script in doubt is not used again.
type receipt struct{ book, serial int64 }

// doubt returns what to send in place of a script that may have run. That makes
// the settlements if they were not made, admits nothing, and tells what was
// admitted, so that it can be given back. The callers are not kept waiting for it.
func (s *script) doubt() script {
	d := script{tag: s.tag, receipt: s.receipt, chores: slices.Clone(s.chores), void: s.from + meter.Instant(receiptLife.Microseconds())}
	for _, c := range s.calls {
		left := &call{ops: slices.Clone(c.ops)}
		left.claimed.Store(true)
		d.calls = append(d.calls, left)
	}
	return d
}

func (s *script) isDoubt() bool { return s.void != 0 }

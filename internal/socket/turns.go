package socket

import (
	"runtime"
	"sync/atomic"
)

// crowd is the number of callers from which taking turns saves more than it costs.
const crowd = 16

// callers is of the whole process, as its scheduler is.
var callers atomic.Int64

// CountCallers records that callers have connected, or with a negative n, left.
func CountCallers(n int64) { callers.Add(n) }

// TakeTurn lets the other goroutines go first, if there is a crowd. Before a read,
// that makes it likelier that there is something to read. Before a write, it
// gathers writes into runs, so that the process at the other end wakes once for
// many of them. Together these halve the context switches of a busy gateway.
func TakeTurn() {
	if callers.Load() >= crowd {
		runtime.Gosched()
	}
}

package queue

import "time"

const (
	// A line turns once its losses, weighed against its served calls, reach turnAt.
	lossWeight = 4
	turnAt     = 16
	// A turned line is reviewed after this many times the queue's wait.
	reviewWaits = 4
)

// An order decides which end of a line is served: the oldest call, until the
// line loses a fifth of its calls, and then the newest.
type order struct {
	newestFirst bool
	since       time.Duration
	// strain rises with calls lost and falls with calls served.
	strain int
}

// lost notes a call that was shed, or whose caller gave up.
func (o *order) lost(now, arrived time.Duration) {
	switch {
	case o.newestFirst:
		o.strain++
	case arrived >= o.since: // earlier calls grew old under the other order
		if o.strain += lossWeight; o.strain >= turnAt {
			*o = order{newestFirst: true, since: now}
		}
	}
}

// serve notes a call served, and reports whether it should be the newest.
func (o *order) serve(now, wait time.Duration) bool {
	if o.newestFirst && now-o.since > reviewWaits*wait {
		// A line that serves more than it loses may be losing only because it is turned.
		*o = order{newestFirst: o.strain > 0, since: now}
	}
	if o.newestFirst || o.strain > 0 {
		o.strain--
	}
	return o.newestFirst
}

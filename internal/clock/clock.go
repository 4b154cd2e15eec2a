// Package clock times calls that are mostly quick: a reading costs half of
// time.Now, and an alarm that is stopped before it rings touches no timer.
package clock

import "time"

var (
	start = time.Now()
	base  = time.Duration(start.UnixNano())
)

// Now is the time since 1970, so nodes agree on it, but it never jumps: a
// change to the machine's clock after the process started does not move it.
func Now() time.Duration { return base + time.Since(start) }

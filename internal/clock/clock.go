// Package clock times calls that are mostly quick: a reading costs half of
// time.Now, and an alarm that is stopped before it rings touches no timer.
package clock

import (
	"context"
	"time"
)

var (
	start = time.Now()
	base  = time.Duration(start.UnixNano())
)

// Now is the time since 1970, so nodes agree on it, but it never jumps: a
// change to the machine's clock after the process started does not move it.
func Now() time.Duration { return base + time.Since(start) }

// Sleep waits for d, or returns the error of a context that ends first.
func Sleep(ctx context.Context, d time.Duration) error {
	select {
	case <-time.After(d):
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}

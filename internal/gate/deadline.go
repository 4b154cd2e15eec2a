package gate

import (
	"context"
	"sync/atomic"
	"time"

	"github.com/weir/weir/internal/clock"
	"github.com/weir/weir/internal/policy"
)

// A deadline is a route's timeout in the middleware. It cancels the handler's
// context if the reply has not begun in time, leaving out waits for the caller's
// body. It cannot stop a handler that ignores its context. A nil deadline never passes.
type deadline struct {
	timeout time.Duration
	cancel  context.CancelCauseFunc
	expired atomic.Bool
	// The gauge's lock guards these.
	timer   *time.Timer
	stopped bool
}

// deadlineOf returns nil unless a route sets a timeout: timeouts.upstream is for the proxy alone.
func deadlineOf(plan *policy.Plan) *deadline {
	for _, r := range plan.Routes {
		if r.Timeout != 0 {
			return &deadline{timeout: plan.Timeout}
		}
	}
	return nil
}

func (d *deadline) start(ctx context.Context, g *gauge) context.Context {
	if d == nil {
		return ctx
	}
	ctx, d.cancel = context.WithCancelCause(ctx)
	g.mu.Lock()
	defer g.mu.Unlock()
	d.timer = time.AfterFunc(d.timeout, func() {
		g.mu.Lock()
		defer g.mu.Unlock()
		if d.stopped || g.call == nil {
			return
		}
		if left := d.timeout - g.watch.worked(clock.Now()); left > 0 {
			d.timer.Reset(max(left, 10*time.Millisecond))
			return
		}
		d.expired.Store(true)
		d.cancel(context.DeadlineExceeded)
	})
	return ctx
}

func (d *deadline) passed() bool { return d != nil && d.expired.Load() }

// stop is called when the reply begins.
func (d *deadline) stop() {
	if d != nil {
		d.stopped = true
	}
}

func (d *deadline) end() {
	if d != nil && d.timer != nil {
		d.timer.Stop()
		d.cancel(nil)
	}
}

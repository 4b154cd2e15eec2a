package gate

import (
	"context"
	"net/http"
	"strconv"
	"time"

	"github.com/weir/weir/internal/clock"
	"github.com/weir/weir/internal/meter"
	"github.com/weir/weir/internal/usage"
)

// A gauge measures what one call costs: the time that the upstream works, and
// the usage that its reply reports. A handler may keep its writer or its context
// too long, so a gauge is not pooled, but holds both and is one allocation.
type gauge struct {
	writer writer
	scope  handlerContext
	linger lingering

	// This group belongs to the goroutine that writes the reply.
	usage *usage.Reader
	// left is how much of a reply of known length is still to be written. Its last
	// byte, the tail, waits until the call is settled, so that a caller who sends
	// its next request at once finds its balance corrected and its slot free.
	left    int64
	tail    [1]byte
	hasTail bool
	// failed is an error reply, and broken one that could not be written.
	failed, broken bool

	// The tab's lock guards the rest. call is nil once it has ended.
	Tab
	call   *call
	upload *upload
}

// newWriter returns the writer for the call's reply, with a gauge if there is anything to measure.
func (c *call) newWriter(out http.ResponseWriter) *writer {
	if !c.ticket.Unsettled() && !c.slot.held() && (c.target.proxy != nil || !c.ticket.Metered()) {
		return &writer{out: out, call: c}
	}
	g := &gauge{call: c}
	g.writer.out, g.writer.call, g.writer.gauge = out, c, g
	start := c.slot.taken.Began
	if !c.slot.fresh {
		start = clock.Now()
	}
	g.open(c.gate, &c.ticket, g, start)
	return &g.writer
}

// Ring is for the gauge's alarm.
func (g *gauge) Ring() {
	g.mu.Lock()
	defer g.mu.Unlock()
	now := clock.Now()
	g.topUpLocked(now)
	g.mindSlotLocked(now)
}

// forHandler returns the request that the middleware passes on, and its context.
func (g *gauge) forHandler(ctx context.Context, c *call) (context.Context, *http.Request) {
	c.narrowCodings()
	g.scope = handlerContext{c.slot.deadline.start(ctx, g), g}
	r := c.request.WithContext(&g.scope)
	if mayWait(r) {
		g.watchBody(r)
	}
	return g.scope.Context, r
}

// forProxy returns the request that the proxy forwards, and the context that it is to obey.
func (g *gauge) forProxy(ctx context.Context, c *call) (context.Context, *http.Request) {
	c.narrowCodings()
	r := c.request
	if mayWait(r) {
		r = r.WithContext(ctx) // net/http goes on using the body of its own
		g.watchBody(r)
	}
	if (c.slot.held() || c.occupies()) && ctx.Err() == nil {
		g.linger.caller = ctx
		return &g.linger, r
	}
	return ctx, r
}

// occupies reports whether a limit counts the call's time, or that it is running.
func (c *call) occupies() bool {
	for i := range c.ticket.Charges {
		if charge := &c.ticket.Charges[i]; charge.Taken && charge.Rule.Shape == meter.Concurrency {
			return true
		}
	}
	return c.ticket.Timed()
}

// mayWait reports whether reading r's body may mean waiting for the caller.
func mayWait(r *http.Request) bool {
	_, held := r.Body.(*heldBody)
	return !held && r.Body != nil && r.Body != http.NoBody
}

func (g *gauge) watchBody(r *http.Request) {
	g.mu.Lock()
	defer g.mu.Unlock()
	g.upload = &upload{ReadCloser: r.Body, gauge: g, length: r.ContentLength}
	r.Body = g.upload
}

// quick is a call so short that the balance seen at its admission still does for its reply's head.
const quick = 2 * time.Millisecond

func (g *gauge) headLocked(status int, h http.Header) {
	c, now := g.call, clock.Now()
	if status >= http.StatusBadRequest {
		// A handler whose context has ended answers with an error, whatever work it had done.
		g.failed = c.target.proxy != nil || c.request.Context().Err() == nil && !c.slot.deadline.passed()
	}
	if g.uploadingLocked(c) {
		// The upstream answered without the rest of the body, so it was not waiting for it.
		// Otherwise a caller could make any call free by never finishing its request.
		g.watch.chargeWaits(now)
	}
	c.worked = g.watch.worked(now)
	stream := status == http.StatusSwitchingProtocols || usage.IsEventStream(h)
	if stream {
		g.watch.stop(now)
	}
	if g.topUpAt != 0 && (stream || c.worked > quick) {
		g.engine.TopUp(g.ticket, c.worked)
	}
	c.slot.head(now, c.worked, status, stream)
	c.reclaimSlot(&g.watch, now)
	g.mindSlotLocked(now)
	if length := h["Content-Length"]; len(length) == 1 {
		g.left, _ = strconv.ParseInt(length[0], 10, 64) // unknown is 0
	}
	g.openUsage(c, h)
	if g.linger.caller != nil {
		g.linger.head()
	}
}

func (g *gauge) write(out http.ResponseWriter, p []byte) (int, error) {
	if err := g.releaseTail(out); err != nil {
		return 0, err
	}
	now := p
	if g.left -= int64(len(p)); g.left == 0 && len(p) > 0 {
		now, g.tail[0], g.hasTail = p[:len(p)-1], p[len(p)-1], true
	}
	g.block()
	n, err := out.Write(now)
	g.unblock()
	if g.usage != nil {
		g.usage.Write(p)
	}
	if err != nil {
		g.broken = true
		return n, err
	}
	return len(p), nil
}

func (g *gauge) flush(out http.ResponseWriter) error {
	if g.hasTail && g.call.target.proxy != nil {
		return nil // the upstream has finished, so the settlement is a moment away
	}
	g.block()
	defer g.unblock()
	if err := g.releaseTail(out); err != nil {
		return err
	}
	return http.NewResponseController(out).Flush()
}

func (g *gauge) releaseTail(out http.ResponseWriter) (err error) {
	if g.hasTail {
		g.hasTail = false
		_, err = out.Write(g.tail[:])
	}
	return err
}

// uploadingLocked reports whether the proxy has yet to read the end of the request's body.
func (g *gauge) uploadingLocked(c *call) bool {
	return g.upload != nil && !g.upload.ended && c.target.proxy != nil
}

// block and unblock surround a wait for the caller to take some of the reply.
// A stream's are not timed. Only this goroutine stops the watch, so it can see that without the lock.
func (g *gauge) block() {
	if g.watch.stopped {
		return
	}
	g.mu.Lock()
	defer g.mu.Unlock()
	now := clock.Now()
	if c := g.call; c != nil && g.uploadingLocked(c) {
		g.watch.chargeWait(now) // the upstream went on without the next piece of the body
	}
	g.blockLocked(now)
}

func (g *gauge) blockLocked(now time.Duration) {
	g.watch.block(now)
	g.mindSlotLocked(now)
}

func (g *gauge) unblock() {
	if !g.watch.stopped {
		g.mu.Lock()
		defer g.mu.Unlock()
		g.watch.unblock(clock.Now())
	}
}

// stopLocked ends the measuring, frees the slot, and puts what it found on the call.
func (g *gauge) stopLocked(end *ending) {
	c, now := g.call, clock.Now()
	g.call = nil
	g.closeLocked()
	if g.linger.caller != nil {
		if g.writer.status == 0 && g.uploadingLocked(c) {
			g.watch.chargeWaits(now) // no reply came, so nothing shows that the upstream was waiting
		}
		g.linger.end()
	}
	c.worked = g.watch.worked(now)
	c.slot.release(now, c.worked, g.writer.status, end)
	if g.writer.status == 0 && !end.unsent {
		g.openUsage(c, nil) // it has only estimates
	}
	if g.usage != nil {
		g.readUsage(c, end.cut || g.broken || end.abandoned)
	}
}

package gate

import (
	"context"
	"net/http"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/weir/weir/internal/engine"
	"github.com/weir/weir/internal/policy"
	"github.com/weir/weir/internal/usage"
)

// A gauge measures what one call costs: the time that the upstream works, and
// the usage that its reply reports.
type gauge struct {
	timed bool
	// outer measures the same request for a gate further out, if there is one.
	outer *gauge
	// The rest of this group belongs to the goroutine that writes the reply.
	usage *usage.Reader
	// left is how much of a reply of known length is still to be written. Its last
	// byte, the tail, waits until the call is settled, so that a caller who sends
	// its next request at once finds its balance corrected and its slot free.
	left     int64
	tail     []byte
	tailRoom [1]byte
	// failed is an error reply, and broken one that could not be written.
	failed, broken bool
	// hangUp ends a lingering call, and caller is the context that it was cut loose from.
	hangUp  context.CancelFunc
	caller  context.Context
	unwatch func() bool

	mu sync.Mutex
	// call is nil once it has ended. Until then mu guards its ticket too.
	call   *call
	watch  stopwatch
	upload *upload
	timer  *time.Timer
}

type gaugeKey struct{}

func newGauge(c *call) *gauge {
	g := &gauge{call: c, timed: c.ticket.Timed(), watch: stopwatch{start: time.Now()}}
	if g.timed {
		g.mu.Lock()
		defer g.mu.Unlock()
		g.timer = time.AfterFunc(engine.TopUpEvery, g.topUp)
	}
	return g
}

// ReportCost records what the call whose context is ctx really cost in a unit.
// Time is in microseconds. It does nothing if no limit on the call has that unit.
func ReportCost(ctx context.Context, unit string, amount int64) {
	for g, _ := ctx.Value(gaugeKey{}).(*gauge); g != nil; g = g.outer {
		g.mu.Lock()
		if g.call != nil {
			g.call.ticket.Report(unit, amount)
		}
		g.mu.Unlock()
	}
}

func (g *gauge) topUp() {
	g.mu.Lock()
	defer g.mu.Unlock()
	if c := g.call; c != nil && !g.watch.stopped {
		c.gate.engine.TopUp(&c.ticket, g.watch.worked())
		g.timer.Reset(engine.TopUpEvery)
	}
}

// watchRequest readies r, a copy of the call's request, for measuring.
func (g *gauge) watchRequest(r *http.Request) {
	g.mu.Lock()
	defer g.mu.Unlock()
	if r.Body != nil && r.Body != http.NoBody {
		g.upload = &upload{body: r.Body, gauge: g, length: r.ContentLength}
		r.Body = g.upload
	}
	if g.call.sources() != nil && r.Header["Accept-Encoding"] != nil {
		r.Header = r.Header.Clone()
		usage.NarrowAcceptEncoding(r.Header)
	}
}

// linger returns a context that outlasts ctx until the reply's head has come.
// An upstream works on whether or not its caller has left, so only by waiting
// can Weir know what the call cost and when its slot is really free.
func (g *gauge) linger(ctx context.Context) context.Context {
	g.caller = ctx
	ctx, g.hangUp = context.WithCancel(context.WithoutCancel(ctx))
	return ctx
}

// sources lists where the reply says what it cost, or is nil if no charge asks.
func (c *call) sources() (costs []policy.Cost) {
	for i := range c.ticket.Terms {
		if source := c.ticket.Terms[i].Source; !source.IsFixed() {
			costs = append(costs, source)
		}
	}
	return costs
}

func (g *gauge) headLocked(status int, h http.Header) {
	c := g.call
	// A handler whose context has ended answers with an error, whatever work it had done.
	interrupted := c.target.proxy == nil && (c.request.Context().Err() != nil || c.slot.deadline.passed())
	g.failed = status >= http.StatusBadRequest && !interrupted
	if g.uploadingLocked(c) {
		// The upstream answered without the rest of the body, so it was not waiting for it.
		// Otherwise a caller could make any call free by never finishing its request.
		g.watch.chargeWaits()
	}
	c.worked = g.watch.worked()
	contentType := h.Get("Content-Type")
	stream := len(contentType) >= len(eventStream) && strings.EqualFold(contentType[:len(eventStream)], eventStream)
	if stream || status == http.StatusSwitchingProtocols {
		g.watch.stop()
	}
	if g.timed {
		c.gate.engine.TopUp(&c.ticket, c.worked)
	}
	c.slot.headed(c.worked, status, stream)
	if length := h["Content-Length"]; len(length) == 1 {
		g.left, _ = strconv.ParseInt(length[0], 10, 64) // unknown is 0
	}
	if costs := c.sources(); costs != nil {
		g.usage = usage.NewReader(costs, h, c.policy.Sizes.JSONDepth)
	}
	if g.hangUp != nil {
		g.unwatch = context.AfterFunc(g.caller, g.hangUp)
	}
}

const eventStream = "text/event-stream"

func (g *gauge) write(out http.ResponseWriter, p []byte) (int, error) {
	if err := g.releaseTail(out); err != nil {
		return 0, err
	}
	now := p
	if g.left -= int64(len(p)); g.left == 0 && len(p) > 0 {
		now, g.tail = p[:len(p)-1], append(g.tailRoom[:0], p[len(p)-1])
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
	if g.tail != nil && g.call.target.proxy != nil {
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
	if g.tail != nil {
		_, err = out.Write(g.tail)
		g.tail = nil
	}
	return err
}

// uploadingLocked reports whether the proxy has yet to read the end of the request's body.
func (g *gauge) uploadingLocked(c *call) bool {
	return g.upload != nil && !g.upload.ended && c.target.proxy != nil
}

// block and unblock surround a wait for the caller to take some of the reply.
func (g *gauge) block() {
	g.mu.Lock()
	defer g.mu.Unlock()
	if c := g.call; c != nil && g.uploadingLocked(c) {
		g.watch.chargeWait() // the upstream went on without the next piece of the body
	}
	g.watch.block()
}

func (g *gauge) unblock() {
	g.mu.Lock()
	defer g.mu.Unlock()
	g.watch.unblock()
}

// stopLocked ends the measuring, and puts what it found on the call.
func (g *gauge) stopLocked(end *ending) {
	c := g.call
	g.call = nil
	if g.timer != nil {
		g.timer.Stop()
	}
	if g.hangUp != nil {
		if g.unwatch != nil {
			g.unwatch()
		} else if g.uploadingLocked(c) {
			g.watch.chargeWaits() // no reply came, so nothing shows that the upstream was waiting
		}
		g.hangUp()
	}
	c.worked = g.watch.worked()
	if !end.unsent {
		g.readUsage(c, end.cut || g.broken || end.abandoned)
	}
}

// readUsage gives a cost to each charge that reads its own from the reply, unless the upstream reported one outright.
func (g *gauge) readUsage(c *call, cut bool) {
	if g.usage == nil {
		costs := c.sources()
		if costs == nil {
			return
		}
		g.usage = usage.NewReader(costs, nil, c.policy.Sizes.JSONDepth) // no reply came, so it has only estimates
	}
	if cut {
		g.usage.Cut()
	}
	g.usage.Close()
	sent := max(0, c.request.ContentLength)
	if g.upload != nil {
		sent = g.upload.read
	}
	source := -1
	for i := range c.ticket.Terms {
		term, charge := &c.ticket.Terms[i], &c.ticket.Charges[i]
		if term.Source.IsFixed() {
			continue
		}
		if source++; term.Known {
			continue
		}
		switch cost, ok := g.usage.Cost(source); {
		case ok:
			term.Set(engine.Measure(charge.Limit.Unit, cost))
		case !g.failed && charge.Limit.Unit != policy.UnitTime:
			term.Set(max(charge.Amount, g.usage.Estimate(source, sent)))
			term.Guessed = true
		}
	}
}

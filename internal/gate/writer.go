package gate

import (
	"bufio"
	"context"
	"net"
	"net/http"
	"slices"
	"strings"

	"github.com/weir/weir/internal/engine"
	"github.com/weir/weir/internal/usage"
)

const (
	costHeader  = "Weir-Cost"
	costTrailer = http.TrailerPrefix + costHeader
)

// A writer passes a reply to the caller, reading its cost and adding Weir's
// headers. It is not pooled, so a handler that keeps it too long cannot reach
// another caller's reply.
type writer struct {
	out http.ResponseWriter
	// call is nil once the reply has ended.
	call *call
	// gauge is nil for a call with nothing to measure.
	gauge *gauge
	// status is 0 until the head is written.
	status int
	// fields is how many the header had then. More at the end are trailers.
	fields int
}

func (w *writer) Header() http.Header { return w.out.Header() }

// Unwrap lets http.ResponseController reach deadlines and full duplex.
func (w *writer) Unwrap() http.ResponseWriter { return w.out }

func (w *writer) WriteHeader(status int) {
	if w.status == 0 && (status >= http.StatusOK || status == http.StatusSwitchingProtocols) {
		w.head(status)
	}
	w.out.WriteHeader(status)
}

// head runs once, just before the reply's head goes out.
func (w *writer) head(status int) {
	c, h := w.call, w.out.Header()
	if w.status = status; c == nil {
		return
	}
	if g := w.gauge; g != nil {
		g.mu.Lock()
		defer g.mu.Unlock()
	}
	if len(h) > 0 {
		c.takeCost(h, costHeader)
		c.takeCost(h, costTrailer)
		if declared := h["Trailer"]; declared != nil {
			undeclareCost(h, declared)
		}
	}
	if w.gauge != nil {
		w.gauge.headLocked(status, h)
	}
	c.decorate(h, false)
	w.fields = len(h)
}

// takeCost records and strips what the upstream reports under a name in h.
func (c *call) takeCost(h http.Header, name string) {
	if values, ok := h[name]; ok {
		usage.ParseHeader(values, c.ticket.Report)
		delete(h, name)
		c.reported = true
	}
}

func undeclareCost(h http.Header, declared []string) {
	names := slices.DeleteFunc(strings.Split(strings.Join(declared, ","), ","), func(name string) bool {
		return strings.EqualFold(strings.TrimSpace(name), costHeader)
	})
	if h["Trailer"] = []string{strings.TrimSpace(strings.Join(names, ","))}; len(names) == 0 {
		delete(h, "Trailer")
	}
}

func (w *writer) Write(p []byte) (int, error) {
	if w.status == 0 {
		w.head(http.StatusOK)
	}
	if w.gauge != nil && w.call != nil {
		return w.gauge.write(w.out, p)
	}
	return w.out.Write(p)
}

func (w *writer) Flush() { _ = w.FlushError() }

func (w *writer) FlushError() error {
	if w.status == 0 {
		w.head(http.StatusOK)
	}
	if w.gauge != nil && w.call != nil {
		return w.gauge.flush(w.out)
	}
	return http.NewResponseController(w.out).Flush()
}

func (w *writer) Hijack() (net.Conn, *bufio.ReadWriter, error) {
	conn, rw, err := http.NewResponseController(w.out).Hijack()
	if err == nil && w.status == 0 {
		w.head(http.StatusSwitchingProtocols)
	}
	return conn, rw, err
}

// CloseNotify is deprecated, but gin's Stream and its like panic on a writer that lacks it.
func (w *writer) CloseNotify() <-chan bool {
	gone := make(chan bool, 1)
	if c := w.call; c != nil {
		context.AfterFunc(c.request.Context(), func() { gone <- true })
	}
	return gone
}

// finish reads the trailers and settles the call.
func (w *writer) finish(end *ending) {
	c, g := w.call, w.gauge
	w.call = nil
	if g != nil {
		g.mu.Lock()
		g.stopLocked(end)
	}
	if h := w.out.Header(); len(h) != w.fields {
		c.takeCost(h, costHeader)
		c.takeCost(h, costTrailer)
	}
	if g != nil {
		g.mu.Unlock()
	}
	c.report.Status, c.report.Served = w.status, !end.unsent
	if end.unsent {
		c.refund()
	} else if g != nil || c.reported {
		timedInFull := g != nil && g.watch.stopped // a stream's time ended at its head
		c.gate.engine.Settle(&c.ticket, engine.Ending{Worked: c.worked, Cut: end.cut && !timedInFull, Failed: g != nil && g.failed})
	}
	if g != nil {
		_ = g.releaseTail(w.out) // a caller that has gone cannot be told
	}
}

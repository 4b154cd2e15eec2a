package gate

import (
	"context"
	"maps"
	"net/http"

	"github.com/weir/weir/internal/policy"
	"github.com/weir/weir/internal/proxy"
	"github.com/weir/weir/internal/reply"
)

// serve passes a charged call to its target, frees its slot and settles it. The
// call ends early when ctx does. If the upstream fails before its reply begins,
// serve returns the refusal to give. If the reply breaks off later, it panics
// with http.ErrAbortHandler, as a handler would.
func (c *call) serve(ctx context.Context, out http.ResponseWriter) *reply.Refusal {
	w := c.newWriter(out)
	// Until the target returns, the call counts as cut short: that is how a panic is settled.
	end := ending{cut: true}
	defer w.finish(&end)
	if c.target.proxy != nil {
		return c.forward(ctx, w, &end)
	}
	return c.handle(ctx, w, &end)
}

// An ending is how serve's target came back.
type ending struct {
	// cut is a reply that was not completed, and unsent a request that never left.
	cut, unsent, timedOut bool
	// abandoned is a handler that returned after its caller left. Its time was seen in full, but its reply may stop short.
	abandoned bool
}

// handle serves a call in the middleware.
func (c *call) handle(ctx context.Context, w *writer, end *ending) *reply.Refusal {
	if c.told != nil {
		maps.Copy(c.edit().Header, c.told)
	}
	r := c.request
	if w.gauge != nil {
		ctx, r = w.gauge.forHandler(ctx, c)
	}
	c.target.next.ServeHTTP(w, r)
	end.cut, end.abandoned = false, w.gauge != nil && ctx.Err() != nil
	if end.timedOut = c.slot.deadline.passed(); end.timedOut && w.status == 0 {
		end.cut = true
		delete(w.Header(), "Content-Length")
		return &reply.Refusal{Code: reply.UpstreamFailed, Status: http.StatusGatewayTimeout, Sent: true, Detail: "The upstream did not answer in time."}
	}
	if w.status == 0 {
		w.head(http.StatusOK)
	}
	return nil
}

// forward serves a call in the proxy.
func (c *call) forward(ctx context.Context, w *writer, end *ending) *reply.Refusal {
	r := c.request
	if w.gauge != nil {
		ctx, r = w.gauge.forProxy(ctx, c)
	}
	failure := c.target.proxy.Forward(ctx, w, r, proxy.Call{
		Upstream: c.plan.Upstream, Timeout: c.plan.Timeout, Trusted: c.caller.Trusted, Header: c.told,
		OwnHost: c.plan.UpstreamHost == policy.HostOfUpstream,
	})
	if failure == nil {
		end.cut = false
		return nil
	}
	end.unsent, end.timedOut = !failure.Sent, failure.Timeout && !failure.Caller
	if failure.Started {
		panic(http.ErrAbortHandler)
	}
	refusal := &reply.Refusal{Code: reply.UpstreamFailed, Sent: failure.Sent, Detail: "The upstream could not be reached."}
	switch {
	case failure.Caller && failure.Timeout:
		refusal.Code, refusal.Status, refusal.Detail = reply.InvalidRequest, http.StatusRequestTimeout, "The request's body stopped coming."
	case failure.Caller:
		refusal.Code, refusal.Detail = reply.InvalidRequest, "The request broke off, or cannot be forwarded."
	case failure.Timeout:
		refusal.Status, refusal.Detail = http.StatusGatewayTimeout, "The upstream did not answer in time."
	case failure.Sent:
		refusal.Detail = "The upstream gave no valid reply, and may have acted on the request."
	}
	return refusal
}

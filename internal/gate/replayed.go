package gate

import (
	"net/http"
	"slices"
	"strings"

	"github.com/weir/weir/internal/engine"
	"github.com/weir/weir/internal/replay"
	"github.com/weir/weir/internal/reply"
)

// chargeRepeat takes the limits on requests, for a call that the upstream will
// not see. A caller who is blocked on one of the others is refused too.
func (c *call) chargeRepeat() *reply.Refusal {
	c.ticket.Reset()
	for i := range c.plan.Limits {
		if pl := &c.plan.Limits[i]; !engine.CountsRequests(pl.Limit) {
			if refusal := c.gate.engine.Add(&c.ticket, pl, c.caller.Values); refusal != nil && refusal.Code == reply.AuthorizationFailed {
				return refusal
			}
		}
	}
	return c.charge(c.request.Context(), requestLimits)
}

// An ownWriter adds Weir's headers to an answer that is neither a refusal nor fresh from the upstream.
type ownWriter struct {
	http.ResponseWriter
	call     *call
	replayed bool
}

func (w *ownWriter) WriteHeader(status int) {
	if w.replayed {
		w.Header().Set(replay.ReplayedHeader, "true")
	}
	h, cors := w.Header(), w.call.policy.Style.CORS != nil
	if cors { // a stored reply has what Weir told the first caller's origin
		delete(h, "Access-Control-Allow-Origin")
		delete(h, "Access-Control-Allow-Credentials")
	}
	if w.call.decorate(h, false); cors {
		listOnce(h, "Access-Control-Expose-Headers")
		listOnce(h, "Vary")
	}
	w.call.report.Status, w.call.report.Replayed = status, w.replayed
	w.ResponseWriter.WriteHeader(status)
}

func (w *ownWriter) Unwrap() http.ResponseWriter { return w.ResponseWriter }

// listOnce takes the repeats out of a header that is a list.
func listOnce(h http.Header, name string) {
	var items []string
	for item := range strings.SplitSeq(strings.Join(h[name], ","), ",") {
		if item = strings.TrimSpace(item); item != "" && !slices.Contains(items, item) {
			items = append(items, item)
		}
	}
	if items != nil {
		h.Set(name, strings.Join(items, ", "))
	}
}

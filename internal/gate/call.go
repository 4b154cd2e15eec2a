package gate

import (
	"context"
	"net/http"
	"time"

	"github.com/weir/weir/internal/engine"
	"github.com/weir/weir/internal/identity"
	"github.com/weir/weir/internal/policy"
	"github.com/weir/weir/internal/reply"
)

// A call is one request on its way through the steps. It goes back to a pool
// when its handler returns, unless it is kept.
type call struct {
	gate    *Gate
	caller  identity.Caller
	ticket  engine.Ticket
	text    reply.Text
	voucher voucher
	// report is filled in along the way, but only a watched gate clears and reads it.
	report Report
	perCall
}

// perCall is the part of a call that is cleared between requests.
type perCall struct {
	target *target
	policy *policy.Policy
	plan   *policy.Plan
	// request is the caller's own until edit replaces it with a copy.
	request *http.Request
	edited  bool
	// told is the headers that Weir sets on the request for the upstream, or nil.
	told http.Header
	slot slot
	// worked is the time that the upstream has spent, as of the reply's head and again at its end.
	worked time.Duration
	// reported is set once the upstream has reported a cost.
	reported bool
	// kept is set by whoever goes on using the call after its handler returns.
	kept bool
}

// run takes the call through every step. The refusal that it returns is not yet written.
func (c *call) run(w http.ResponseWriter) *reply.Refusal {
	defer c.caller.Release()
	if taken, refusal := c.serveRunURL(w); taken {
		return refusal
	}
	if refusal := c.identify(); refusal != nil {
		return refusal
	}
	if c.plan.Idempotency != nil || c.plan.Runs {
		if taken, refusal := c.serveKeyed(w); taken {
			return refusal
		}
	}
	ctx := c.request.Context()
	if refusal := c.charge(ctx, allLimits); refusal != nil {
		return refusal
	}
	if c.plan.Preflight && c.answerPreflight(w) {
		return nil
	}
	if refusal := c.awaitSlot(ctx); refusal != nil {
		c.refund()
		return refusal
	}
	return c.serve(ctx, w)
}

// identify finds the request's routes and its caller.
func (c *call) identify() (refusal *reply.Refusal) {
	if c.plan, refusal = c.policy.Match(c.request); refusal != nil {
		return refusal
	}
	return c.identifyCaller()
}

// identifyCaller reads the attributes that the call's plan needs, and checks its credential.
func (c *call) identifyCaller() *reply.Refusal {
	if refusal := identity.Identify(c.policy, c.plan, c.request, &c.caller); refusal != nil {
		return refusal
	}
	for _, name := range identity.Untrusted(c.policy, c.request, &c.caller) {
		delete(c.edit().Header, name)
	}
	if supplied := c.gate.options.Attributes; supplied != nil {
		c.askApplication(supplied)
	}
	return c.authenticate()
}

func (c *call) askApplication(supplied map[string]func(*http.Request) string) {
	for _, a := range c.plan.Attributes {
		fromCredential := c.plan.Auth != "" && a.Index.OfCredential()
		if read := supplied[a.Name]; a.Source == policy.FromApp && read != nil && !fromCredential {
			c.caller.Values[a.Index] = identity.Canonical(a, read(c.request))
		}
	}
}

// edit returns the request, ready to have its headers changed. A middleware's request is not its own, so it is copied first.
func (c *call) edit() *http.Request {
	if !c.edited && c.target.proxy == nil {
		r := *c.request
		r.Header = r.Header.Clone()
		c.request, c.edited = &r, true
	}
	return c.request
}

// A scope says which of a plan's limits a request pays.
type scope bool

const (
	allLimits scope = false
	// requestLimits leaves out time, named units and concurrency, for a request that the upstream will not see.
	requestLimits scope = true
)

// charge takes the plan's limits, all or none. A charge of requestLimits needs no settlement.
func (c *call) charge(ctx context.Context, s scope) *reply.Refusal {
	if refusal := c.list(s); refusal != nil {
		return refusal
	}
	return c.gate.engine.Admit(ctx, &c.ticket)
}

// list puts the plan's limits on the ticket, and takes nothing yet.
func (c *call) list(s scope) *reply.Refusal {
	e := c.gate.engine
	c.ticket.Reset()
	for i := range c.plan.Limits {
		pl := &c.plan.Limits[i]
		if s == requestLimits && !engine.CountsRequests(pl.Limit) {
			continue
		}
		if refusal := e.Add(&c.ticket, pl, c.caller.Values); refusal != nil {
			return refusal
		}
	}
	c.ticket.Patient = true
	return nil
}

// refund undoes charge, for a call that will not be served.
func (c *call) refund() { c.gate.engine.Refund(&c.ticket) }

// answerPreflight answers a browser where the policy lists origins. Otherwise
// it takes the body off, so that a preflight cannot smuggle in an unmetered call.
func (c *call) answerPreflight(w http.ResponseWriter) (answered bool) {
	if cors := c.policy.Style.CORS; cors != nil {
		c.gate.engine.Settle(&c.ticket, engine.Ending{})
		cors.Preflight(w, c.request)
		c.report.Status = http.StatusNoContent
		return true
	}
	r := c.request.Clone(c.request.Context())
	r.Body, r.ContentLength, r.TransferEncoding, r.Trailer = http.NoBody, 0, nil, nil
	for _, name := range append([]string{"Content-Length", "Expect", "Upgrade"}, policy.MethodOverrideHeaders...) {
		delete(r.Header, name)
	}
	c.request, c.edited = r, true
	return false
}

// decorate adds Weir's own headers to the head of a reply.
func (c *call) decorate(h http.Header, refused bool) {
	var standing reply.Standing
	standing.Refused = refused
	c.ticket.Standing(c.worked, &standing)
	c.policy.Style.SetLimits(h, &standing, &c.text)
	if cors := c.policy.Style.CORS; cors != nil {
		cors.Allow(h, c.request.Header)
	}
}

// refuse writes Weir's own answer.
func (c *call) refuse(w http.ResponseWriter, f *reply.Refusal) {
	c.decorate(w.Header(), true)
	c.policy.Style.Write(w, c.request, f)
}

func (c *call) release() {
	if !c.kept {
		c.perCall = perCall{}
		c.ticket.Reset()
		c.gate.calls.Put(c)
	}
}

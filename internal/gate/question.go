package gate

import (
	"net/http"
	"slices"
	"time"

	"github.com/weir/weir/internal/engine"
	"github.com/weir/weir/internal/policy"
	"github.com/weir/weir/internal/reply"
)

// A Question asks about a request that someone else will serve.
type Question struct {
	// Request has no body. The gate takes secrets out of its header, as it would before forwarding it.
	Request *http.Request
	// Plan, if not nil, stands in for that of the routes.
	Plan *policy.Plan
	// Identified, if not nil, may change the caller's attributes, or end the question with an error.
	Identified func(plan *policy.Plan, values []string) error
	// Listed, if not nil, may change the charges before they are taken.
	Listed func(*engine.Ticket)
}

// An Answer is the gate's decision on a Question.
type Answer struct {
	// Plan is nil if no route matched.
	Plan *policy.Plan
	// Refusal is nil if the request is admitted. Otherwise Body is what to answer it with.
	Refusal *reply.Refusal
	Body    []byte
	// Told is the headers to give the upstream.
	Told http.Header
	// Ticket is nil unless there is something to settle, which is then up to the asker.
	Ticket *engine.Ticket
}

// Ask takes a request as far as its charge under p, and puts the headers for its
// caller in h. The only errors are those of q.Identified.
func (g *Gate) Ask(p *policy.Policy, q *Question, h http.Header) (Answer, error) {
	c := g.calls.Get().(*call)
	defer c.release()
	c.target, c.policy, c.plan, c.request, c.edited = &target{gate: g}, p, q.Plan, q.Request, true
	var a Answer
	if c.plan != nil {
		a.Refusal = c.identifyCaller()
	} else {
		a.Refusal = c.identify()
	}
	if a.Refusal == nil && c.plan.Preflight && overridesMethod(c.request.Header) {
		a.Refusal = reply.Invalid("A CORS preflight cannot have a header that overrides its method.")
	}
	if a.Plan = c.plan; a.Refusal == nil && q.Identified != nil {
		if err := q.Identified(c.plan, c.caller.Values); err != nil {
			return a, err
		}
	}
	if a.Refusal == nil {
		a.Refusal = c.list(allLimits)
	}
	if a.Refusal == nil && q.Listed != nil {
		q.Listed(&c.ticket)
	}
	if a.Refusal == nil {
		a.Refusal = g.engine.Admit(c.request.Context(), &c.ticket)
	}
	if c.decorate(h, a.Refusal != nil); a.Refusal != nil {
		a.Body = p.Style.Render(h, c.request.Header, a.Refusal)
	}
	c.report = Report{Request: c.request, Arrived: time.Now(), Asked: true, RequestID: h.Get("X-Request-Id")}
	if c.sendReport(a.Refusal); a.Refusal != nil {
		return a, nil
	}
	if a.Told = c.told; c.ticket.Unsettled() {
		a.Ticket = &engine.Ticket{Charges: slices.Clone(c.ticket.Charges), Terms: slices.Clone(c.ticket.Terms)}
	}
	return a, nil
}

// Tell passes on the report of a question that was decided without [Gate.Ask].
func (g *Gate) Tell(r *Report) {
	if r.Arrived, r.Asked = time.Now(), true; r.Refusal != nil {
		r.Status = r.Refusal.HTTPStatus()
	}
	if send := g.options.Report; send != nil {
		send(r)
	}
}

// overridesMethod finds what the gateway would take off a preflight. An asker would pass it on, with no key checked.
func overridesMethod(h http.Header) bool {
	return slices.ContainsFunc(policy.MethodOverrideHeaders, func(name string) bool { return h[name] != nil })
}

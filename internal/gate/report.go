package gate

import (
	"net/http"
	"time"

	"github.com/weir/weir/internal/engine"
	"github.com/weir/weir/internal/monitor"
	"github.com/weir/weir/internal/policy"
	"github.com/weir/weir/internal/reply"
)

// A Report says what became of one request. It and all that it points to are
// good only until Options.Report returns. Request and Values may hold secrets.
type Report struct {
	Policy *policy.Policy
	// Plan is nil if no route matched, and Values, the caller's attributes by index, is then nil too.
	Plan    *policy.Plan
	Values  []string
	Request *http.Request
	Arrived time.Time
	// Asked marks a [Question], whose status, length and cost only the asker learns.
	Asked bool
	// Status is 0 if no reply began.
	Status   int
	Refusal  *reply.Refusal
	Replayed bool
	// RequestID is the one that a refusal was sent with.
	RequestID string
	// Served reports that the request was passed on, so that Ticket has been settled.
	Served bool
	Ticket *engine.Ticket
	// Worked is the upstream's time, or 0 if nothing measured it.
	Worked time.Duration
}

// Outcome is a refusal's code, or else [monitor.Replayed] or [monitor.Served].
func (r *Report) Outcome() string {
	switch {
	case r.Refusal != nil:
		return string(r.Refusal.Code)
	case r.Replayed:
		return monitor.Replayed
	}
	return monitor.Served
}

// Monitor is Options.Monitor.
func (g *Gate) Monitor() *monitor.Monitor { return g.options.Monitor }

// runWatched is run and refuse for a gate that has a monitor or makes reports.
func (c *call) runWatched(w http.ResponseWriter) {
	o := &c.gate.options
	if c.report = (Report{Request: c.request}); o.Report != nil {
		c.report.Arrived = time.Now()
	}
	var refusal *reply.Refusal
	defer func() { // a reply that breaks off ends in a panic
		if !c.kept && c.report.Replayed && o.Monitor != nil {
			o.Monitor.Replayed()
		} else {
			c.gate.engine.Answered(refusal)
		}
		if !c.kept {
			c.sendReport(refusal)
		}
	}()
	if refusal = c.run(w); refusal != nil {
		c.refuse(w, refusal)
		c.report.RequestID = w.Header().Get("X-Request-Id")
	}
}

// sendReport runs when a call ends: for a run, that is after its request was answered.
func (c *call) sendReport(refusal *reply.Refusal) {
	r := &c.report
	if send := c.gate.options.Report; send != nil {
		r.Policy, r.Plan, r.Ticket, r.Worked = c.policy, c.plan, &c.ticket, c.worked
		if r.Refusal = refusal; refusal != nil {
			r.Status = refusal.HTTPStatus()
		}
		if c.plan != nil {
			r.Values = c.caller.Values
		}
		send(r)
	}
	*r = Report{}
}

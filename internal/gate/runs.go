package gate

import (
	"cmp"
	"net/http"
	"net/url"
	"slices"
	"strings"

	"github.com/weir/weir/internal/policy"
	"github.com/weir/weir/internal/replay"
	"github.com/weir/weir/internal/reply"
	"github.com/weir/weir/internal/runs"
)

// startRun accepts a call that holds its slot, and leaves it running.
func (k *keyedCall) startRun(w http.ResponseWriter, key *replay.Claim) *reply.Refusal {
	var run *runs.Run
	owner, refusal := k.scope(false)
	if refusal == nil {
		run, refusal = runs.Accept(k.ledger, k.request, replay.NameOf(owner...), k.terms, key)
	}
	if refusal != nil {
		k.slot.giveBack()
		return refusal
	}
	run.Acknowledge(&ownWriter{w, k.call, false}, k.policy.RunsPrefix)
	k.request = k.request.WithContext(run.Context())
	runs.Prepare(k.request.Header)
	k.kept = true
	go func() {
		defer k.leave()
		defer k.sendReport(nil)
		run.Execute(func(w http.ResponseWriter) *reply.Refusal { return k.serve(run.Context(), w) }, k.gate.log)
	}()
	return nil
}

func (k *keyedCall) acknowledgeAgain(w http.ResponseWriter, id string) *reply.Refusal {
	run, refusal := runs.Find(k.ledger, k.policy.RunsPrefix, id)
	if run == nil || refusal != nil {
		return cmp.Or(refusal, replay.NotStored())
	}
	run.Acknowledge(&ownWriter{w, k.call, true})
	return nil
}

// serveRunURL runs first for every request, and takes those that ask about a run.
func (c *call) serveRunURL(w http.ResponseWriter) (taken bool, refusal *reply.Refusal) {
	path, ok := strings.CutPrefix(c.request.URL.Path, c.policy.RunsPrefix)
	if !ok || !strings.HasPrefix(path, "/") {
		return false, nil
	}
	first := slices.IndexFunc(c.policy.Routes, func(r *policy.Route) bool { return r.Runs })
	if first < 0 {
		return false, nil
	}
	if cors := c.policy.Style.CORS; cors != nil && c.request.Method == http.MethodOptions {
		cors.Preflight(w, c.request)
		c.report.Status = http.StatusNoContent
		return true, nil
	}
	id, rest, _ := strings.Cut(path[1:], "/")
	run, refusal := runs.Find(c.gate.Ledger(), c.policy.RunsPrefix, id)
	if refusal != nil {
		return true, refusal
	}
	asking := c.request
	if run == nil || !c.standIn(run.Origin()) {
		// A guess at an id is authenticated and charged like any other request.
		run, c.plan = nil, c.policy.PlanOf(c.policy.Routes[first])
	}
	if refusal := c.admitFollower(); refusal != nil {
		return true, refusal
	}
	owner, refusal := c.scope(false)
	if refusal == nil && (run == nil || !run.OwnedBy(replay.NameOf(owner...))) {
		refusal = runs.NotFound()
	}
	if refusal != nil {
		return true, refusal
	}
	return true, run.Serve(&ownWriter{w, c, false}, asking, rest)
}

// standIn makes the call that of the request which started a run, with the
// present headers and no body. It reports whether any route still takes that.
func (c *call) standIn(o runs.Origin) bool {
	u, err := url.ParseRequestURI(string(o.URI))
	if err != nil {
		return false
	}
	r := c.request.Clone(c.request.Context())
	r.Method, r.Host, r.URL, r.RequestURI, r.Body, r.ContentLength = o.Method, o.Host, u, string(o.URI), http.NoBody, 0
	plan, refusal := c.policy.Match(r)
	if refusal == nil {
		c.plan, c.request, c.edited = plan, r, true
	}
	return refusal == nil
}

// admitFollower authenticates a request for a run's URL, and charges the plan's
// request limits, but for those counted by something in a body that it does not have.
func (c *call) admitFollower() *reply.Refusal {
	plan := *c.plan
	inBody := func(a *policy.Attribute) bool { return a.Source == policy.FromJSON || a.Source == policy.FromForm }
	plan.Attributes = slices.DeleteFunc(slices.Clone(plan.Attributes), inBody)
	plan.Limits = slices.DeleteFunc(slices.Clone(plan.Limits), func(pl policy.PlanLimit) bool {
		return slices.ContainsFunc(pl.Limit.Per, inBody) && pl.Limit.OnMissing != policy.MissingIP
	})
	c.plan = &plan
	if refusal := c.identifyCaller(); refusal != nil {
		return refusal
	}
	return c.charge(c.request.Context(), requestLimits)
}

package gate

import (
	"net/http"
	"net/url"
	"slices"
	"strings"

	"github.com/weir/weir/internal/policy"
	"github.com/weir/weir/internal/replay"
	"github.com/weir/weir/internal/reply"
	"github.com/weir/weir/internal/runs"
)

// serveRunURL runs first for every request, and takes those that ask about a run.
// The owner is admitted as the request that started the run would be. For anyone
// else nothing depends on whether the run exists: not the answer, nor who is charged.
func (c *call) serveRunURL(w http.ResponseWriter) (taken bool, refusal *reply.Refusal) {
	path, ok := strings.CutPrefix(c.request.URL.Path, c.policy.RunsPrefix)
	if !ok || !strings.HasPrefix(path, "/") {
		return false, nil
	}
	doors := c.gate.keyed.doorsOf(c.policy)
	if len(doors) == 0 {
		return false, nil
	}
	if cors := c.policy.Style.CORS; cors != nil && c.request.Method == http.MethodOptions {
		cors.Preflight(w, c.request)
		c.report.Status = http.StatusNoContent
		return true, nil
	}
	id, rest, _ := strings.Cut(path[1:], "/")
	before := c.perCall
	door, mayOwn := c.chooseDoor(doors)
	if c.plan = door; mayOwn {
		run, refusal := c.ownRun(id)
		if run != nil {
			if refusal = c.admitOwner(); refusal == nil {
				refusal = run.Serve(&ownWriter{w, c, false}, before.request, rest)
			}
		}
		if run != nil || refusal != nil {
			return true, refusal
		}
	}
	c.perCall, c.plan = before, door
	return true, c.refuseStranger()
}

// doors have a plan for each kind of auth under which a policy starts runs.
type doors struct {
	policy *policy.Policy
	plans  []*policy.Plan
}

func (k *keeper) doorsOf(p *policy.Policy) []*policy.Plan {
	if d := k.doors.Load(); d != nil && d.policy == p {
		return d.plans
	}
	var plans []*policy.Plan
	for _, route := range p.Routes {
		if !route.Runs {
			continue
		}
		plan := planAround(p, route)
		if !slices.ContainsFunc(plans, func(other *policy.Plan) bool { return other.Auth == plan.Auth }) {
			plans = append(plans, without(plan, (*policy.Attribute).OfOneRequest))
		}
	}
	k.doors.Store(&doors{p, plans})
	return plans
}

// planAround is the plan of a request spelled like the route's pattern, and so has what wider routes add to it.
func planAround(p *policy.Policy, route *policy.Route) *policy.Plan {
	words := strings.Fields(http.MethodPost + " " + route.Match)
	host, path, _ := strings.Cut(strings.TrimSuffix(words[len(words)-1], "{$}"), "/")
	r := &http.Request{Method: words[len(words)-2], Host: host, URL: &url.URL{Path: "/" + path}}
	if plan, refusal := p.Match(r); refusal == nil && slices.Contains(plan.Routes, route) {
		return plan
	}
	return p.PlanOf(route)
}

// without copies a plan, less the attributes that a request cannot have and the limits that need them.
func without(plan *policy.Plan, absent func(*policy.Attribute) bool) *policy.Plan {
	less := *plan
	less.Attributes = slices.DeleteFunc(slices.Clone(plan.Attributes), absent)
	less.Limits = slices.DeleteFunc(slices.Clone(plan.Limits), func(pl policy.PlanLimit) bool {
		return slices.ContainsFunc(pl.Limit.Per, absent) && pl.Limit.OnMissing != policy.MissingIP
	})
	return &less
}

// chooseDoor prefers one that the request has a good credential for. A request
// that fits none can own no run, and so costs the database no look-up.
func (c *call) chooseDoor(doors []*policy.Plan) (_ *policy.Plan, mayOwn bool) {
	for _, door := range doors {
		if door.Auth == "" {
			mayOwn = true
		} else if refusal := c.tryCredential(door.Auth); refusal == nil || refusal.Code == reply.LimiterUnavailable {
			return door, refusal == nil || len(doors) > 1
		}
	}
	return doors[0], mayOwn
}

// ownRun returns the run if it is the caller's, and then leaves the call standing in for the
// request that started it: with the present headers, and no body. Its only refusal is an outage.
func (c *call) ownRun(id string) (*runs.View, *reply.Refusal) {
	run, refusal := runs.Find(c.gate.Ledger(), c.policy.RunsPrefix, id)
	if run == nil || refusal != nil {
		return nil, refusal
	}
	origin := run.Origin()
	u, err := url.ParseRequestURI(string(origin.URI))
	if err != nil {
		return nil, nil
	}
	r := c.request.Clone(c.request.Context())
	r.Method, r.Host, r.URL, r.RequestURI, r.Body, r.ContentLength = origin.Method, origin.Host, u, string(origin.URI), http.NoBody, 0
	plan, refusal := c.policy.Match(r)
	if refusal == nil {
		refusal = c.tryCredential(plan.Auth)
	}
	if refusal == nil {
		c.plan = without(plan, func(a *policy.Attribute) bool { return a.Source == policy.FromJSON || a.Source == policy.FromForm })
		c.request, c.edited, c.plan.Scopes = r, true, nil
		refusal = c.identifyCaller()
		c.plan.Scopes = plan.Scopes
	}
	if refusal != nil && refusal.Code == reply.LimiterUnavailable {
		return nil, refusal
	} else if refusal != nil {
		return nil, nil
	}
	if owner, refusal := c.scope(false); refusal != nil || !run.OwnedBy(replay.NameOf(owner...)) {
		return nil, nil
	}
	return run, nil
}

func (c *call) admitOwner() *reply.Refusal {
	if refusal := c.checkScopes(); refusal != nil {
		return refusal
	}
	return c.chargeRepeat()
}

// refuseStranger authenticates and charges a guess at an id like any other request.
func (c *call) refuseStranger() *reply.Refusal {
	if refusal := c.identifyCaller(); refusal != nil {
		return refusal
	}
	if refusal := c.chargeRepeat(); refusal != nil {
		return refusal
	}
	if _, refusal := c.scope(false); refusal != nil {
		return refusal
	}
	return runs.NotFound()
}

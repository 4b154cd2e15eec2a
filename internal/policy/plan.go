package policy

import (
	"cmp"
	"fmt"
	"net/url"
	"slices"
	"time"

	"github.com/weir/weir/internal/reply"
	"github.com/weir/weir/internal/route"
)

// A Plan is what the routes that a request matched ask for, taken together. It
// is shared between requests, and never changes.
//
// The first route that sets a single-valued setting decides it, unless that
// route matched only through a respelling. The upstream may then not agree that
// it matched, so the routes after it are heard too, up to the first exact one,
// and the strictest wins.
type Plan struct {
	// Routes are in file order. Exact says of each whether the request was spelled as it is.
	Routes []*Route
	Exact  []bool
	// Name is that of the first route that the file names, or else of the most specific.
	Name string
	// Preflight marks the plan of a CORS preflight, which keeps only the limits on
	// requests that are counted per ip alone, and has no auth, idempotency or runs.
	Preflight bool

	// Limits holds each limit once.
	Limits []PlanLimit
	// Attributes are those that something in the plan needs, but for ip, which is always known.
	Attributes []*Attribute
	// ShadowOnly, indexed by Attr, marks those that only shadow limits need. A fault in one refuses nothing.
	ShadowOnly []bool

	// Upstream, UpstreamHost and Timeout are a route's, or else the policy's.
	Upstream     *url.URL
	UpstreamHost Host
	Timeout      time.Duration
	// Priority is never empty.
	Priority Priority

	Auth        Auth
	Scopes      []string
	Idempotency *Idempotency
	Runs        bool

	hits []route.Hit
	// final says that a route ended the matching, and ambiguous that the routes have no strictest reading.
	final, ambiguous bool
	// loophole says that only respellings matched, and that they ask for nothing.
	loophole bool
	// wildcards lists, for each wildcard that an attribute reads, the patterns that have a say in it.
	wildcards map[string][]*route.Pattern
}

// A PlanLimit is a limit as one plan pays it.
type PlanLimit struct {
	Limit *Limit
	// Route is the first that names it.
	Route *Route
	// Posture is the limit's, after a route's on_failure and auth: key have tightened it.
	Posture Posture
	// Cost is the routes' cost in the limit's unit, if HasCost.
	Cost    Cost
	HasCost bool
}

// PlanOf returns the plan of a request that matches just these routes of p, each exactly.
func (p *Policy) PlanOf(routes ...*Route) *Plan {
	hits := make([]route.Hit, len(routes))
	for i, r := range routes {
		hits[i] = route.ExactHit(r.Index)
	}
	return p.plan(hits, false)
}

// PathValue returns the value in u of the wildcard that one of the plan's
// attributes reads, or "" if no route of the plan has it.
func (pl *Plan) PathValue(name string, u *url.URL) (string, *reply.Refusal) {
	var value string
	for _, pattern := range pl.wildcards[name] {
		v, ok := pattern.Value(name, u)
		if !ok || value != "" && v != value {
			return "", reply.Invalid(fmt.Sprintf("The path can be read with different values for {%s}.", name))
		}
		value = v
	}
	return value, nil
}

// outline begins the plan for hits, which it keeps: the routes that apply, and where they send a request.
func (p *Policy) outline(hits []route.Hit) *Plan {
	pl := &Plan{hits: hits, Upstream: p.Upstream, UpstreamHost: p.UpstreamHost, Timeout: p.Timeouts.Upstream}
	pl.Routes, pl.Exact = make([]*Route, 0, len(hits)), make([]bool, 0, len(hits))
	for _, h := range hits {
		if pl.final {
			break
		}
		r := p.Routes[h.Rule()]
		pl.Routes, pl.Exact = append(pl.Routes, r), append(pl.Exact, h.Exact())
		pl.final = r.Final && h.Exact()
	}
	for _, r := range slices.Backward(pl.Routes) {
		if r.Upstream != nil {
			pl.Upstream, pl.UpstreamHost = r.Upstream, cmp.Or(r.UpstreamHost, p.UpstreamHost)
		}
		if r.Timeout != 0 {
			pl.Timeout = r.Timeout
		}
	}
	return pl
}

// merge builds the whole plan for hits.
func (p *Policy) merge(hits []route.Hit, preflight bool) *Plan {
	pl := p.outline(hits)
	pl.Preflight = preflight
	pl.chooseName()
	pl.choosePriority()
	if !preflight {
		pl.mergeDuties()
	}
	pl.mergeLimits()
	if !preflight {
		pl.listAttributes(p)
		pl.loophole = len(pl.Limits) == 0 && pl.Auth == "" && !slices.Contains(pl.Exact, true)
	}
	return pl
}

// deciders returns the routes that have a say in a setting: those that set it,
// up to the first exact one. settled says that no reading of the request leaves
// the setting at its default, as one would that stopped at a respelled final route.
func (pl *Plan) deciders(sets func(*Route) bool) (routes []*Route, settled bool) {
	mayStop := false
	for i, r := range pl.Routes {
		if !sets(r) {
			mayStop = mayStop || r.Final
		} else if routes = append(routes, r); pl.Exact[i] {
			return routes, !mayStop
		}
	}
	return routes, false
}

func (pl *Plan) chooseName() {
	best := -1
	for _, r := range pl.Routes {
		if r.Name != r.Written.Match {
			pl.Name = r.Name
			return
		}
		if n := r.pattern.Depth() + len(r.Query); n > best {
			pl.Name, best = r.Name, n
		}
	}
}

func (pl *Plan) choosePriority() {
	pl.Priority = Interactive
	routes, settled := pl.deciders(func(r *Route) bool { return r.Priority != "" })
	is := func(p Priority) bool {
		return slices.ContainsFunc(routes, func(r *Route) bool { return r.Priority == p })
	}
	switch {
	case is(Background):
		pl.Priority = Background
	case settled && !is(Interactive):
		pl.Priority = Critical
	}
}

func (pl *Plan) mergeDuties() {
	routes, _ := pl.deciders(func(r *Route) bool { return r.Auth != "" })
	for _, r := range routes {
		pl.ambiguous = pl.ambiguous || r.Auth != routes[0].Auth
		pl.Auth = r.Auth
	}
	routes, _ = pl.deciders(func(r *Route) bool { return r.Idempotency != nil })
	for _, r := range routes {
		if pl.Idempotency == nil || r.Idempotency.Required && !pl.Idempotency.Required {
			pl.Idempotency = r.Idempotency
		}
	}
	listed := map[string]bool{}
	for _, r := range pl.Routes {
		pl.Runs = pl.Runs || r.Runs
		for _, scope := range r.Scopes {
			if !listed[scope] {
				pl.Scopes, listed[scope] = append(pl.Scopes, scope), true
			}
		}
	}
}

func (pl *Plan) mergeLimits() {
	at := map[*Limit]int{}
	// uncosted says of each limit whether some route names it without giving its cost.
	var uncosted []bool
	for _, r := range pl.Routes {
		for _, l := range r.Limits {
			if pl.Preflight && (l.Unit != UnitRequests || len(l.Per) != 1 || l.Per[0].Index != AttrIP) {
				continue
			}
			i, ok := at[l]
			if !ok {
				i, at[l] = len(pl.Limits), len(pl.Limits)
				pl.Limits, uncosted = append(pl.Limits, PlanLimit{Limit: l, Route: r, Posture: l.OnFailure}), append(uncosted, false)
			}
			if r.FailClosed || pl.Auth == AuthKey {
				pl.Limits[i].Posture = Closed
			}
			if _, ok := r.Costs[l.Unit]; !ok {
				uncosted[i] = true
			}
		}
	}
	if pl.Preflight {
		return
	}
	// The costs of a unit are looked up once, however many limits share it.
	type costs struct {
		routes  []*Route
		settled bool
	}
	byUnit := map[string]costs{}
	for i := range pl.Limits {
		l := &pl.Limits[i]
		c, ok := byUnit[l.Limit.Unit]
		if !ok {
			c.routes, c.settled = pl.deciders(func(r *Route) bool { _, ok := r.Costs[l.Limit.Unit]; return ok })
			byUnit[l.Limit.Unit] = c
		}
		if !l.chooseCost(c.routes, uncosted[i] && !c.settled) {
			pl.ambiguous = true
		}
	}
}

// chooseCost takes the highest of the routes' costs, and reports whether one is.
// orNone says that the request may also be one for which no route names a cost.
func (l *PlanLimit) chooseCost(routes []*Route, orNone bool) bool {
	var fixed int64
	for _, r := range routes {
		switch c := r.Costs[l.Limit.Unit]; {
		case c.IsFixed():
			fixed = max(fixed, c.Fixed)
		case l.Cost.IsFixed():
			l.Cost = c
		case c != l.Cost:
			return false
		}
	}
	if !l.Cost.IsFixed() {
		// A reply that lacks the measured cost keeps the hold.
		l.HasCost = true
		return fixed <= l.Limit.Hold
	}
	if len(routes) > 0 && (!orNone || fixed >= l.Limit.Hold) {
		l.Cost, l.HasCost = Cost{Fixed: fixed}, true
	}
	return true
}

func (pl *Plan) listAttributes(p *Policy) {
	needed := make([]bool, len(p.Attributes))
	need := func(attributes ...*Attribute) {
		for _, a := range attributes {
			needed[a.Index] = true
		}
	}
	needLimits := func(shadow bool) {
		for _, l := range pl.Limits {
			if l.Limit.Shadow == shadow {
				need(l.Limit.Per...)
				needed[AttrTier] = needed[AttrTier] || len(l.Limit.Tiers) > 0
			}
		}
	}
	needLimits(false)
	if c := p.Capacity; c != nil && c.FairBy != nil {
		need(c.FairBy)
		needed[AttrTier] = needed[AttrTier] || len(c.Weights) > 0
	}
	if pl.Idempotency != nil {
		need(pl.Idempotency.Per...)
	}
	if pl.Idempotency != nil || pl.Runs {
		need(p.Attributes[AttrTenant], p.Attributes[AttrUser], p.Attributes[AttrKey])
		if version := p.Attribute("version"); version != nil {
			need(version)
		}
	}
	enforced := slices.Clone(needed)
	needLimits(true)
	pl.ShadowOnly = make([]bool, len(needed))
	for _, a := range p.Attributes {
		if a.Index == AttrIP || !needed[a.Index] {
			continue
		}
		pl.ShadowOnly[a.Index] = !enforced[a.Index]
		pl.Attributes = append(pl.Attributes, a)
		if a.Source == FromPath {
			pl.findWildcard(a.Field)
		}
	}
}

func (pl *Plan) findWildcard(name string) {
	routes, _ := pl.deciders(func(r *Route) bool { return slices.Contains(r.pattern.Wildcards(), name) })
	patterns := make([]*route.Pattern, len(routes))
	for i, r := range routes {
		patterns[i] = &r.pattern
	}
	if pl.wildcards == nil {
		pl.wildcards = map[string][]*route.Pattern{}
	}
	pl.wildcards[name] = patterns
}

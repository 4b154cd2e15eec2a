package policy

import (
	"cmp"
	"errors"
	"maps"
	"net/url"
	"slices"
	"strings"
	"time"

	"go.yaml.in/yaml/v4"

	"github.com/weir/weir/internal/route"
)

// A Route says which requests pay which limits. A setting that the file leaves
// out has its zero value, so that a later route can supply it.
type Route struct {
	// Name is the file's name for it, or else its Written.Match.
	Name string
	// Index is its place in Policy.Routes, and Line its place in the file.
	Index, Line int
	// Match is the pattern, which route.Parse accepts.
	Match string
	// Query lists the values that the request's query must have.
	Query map[string]string
	// Written is what to show people, since a variable may hold a secret, as in a webhook's path.
	Written Written
	Final   bool

	Limits []*Limit
	// Costs is keyed by unit.
	Costs map[string]Cost
	// FailClosed tightens the posture of the route's limits.
	FailClosed bool

	Upstream *url.URL
	// UpstreamHost goes with Upstream.
	UpstreamHost Host
	// Timeout bounds the wait for the head of the reply.
	Timeout  time.Duration
	Priority Priority

	Auth        Auth
	Scopes      []string
	Idempotency *Idempotency
	Runs        bool

	pattern route.Pattern
}

// Written is a route's pattern and query as the file has them, with each ${NAME} left in place.
type Written struct {
	Match string            `json:"match"`
	Query map[string]string `json:"query,omitempty"`
}

// A Cost says what a call really costs in one unit. At most one of JSON and
// Preset is set; with neither, the cost is Fixed.
type Cost struct {
	Fixed int64
	// JSON is a dotted path to a number in the reply, or in its events.
	JSON string
	// Preset is "openai" or "anthropic".
	Preset string
}

// IsFixed reports whether the cost is known before the call.
func (c Cost) IsFixed() bool { return c.JSON == "" && c.Preset == "" }

func (d *decoder) routes(top *mapping) {
	p := d.p
	d.asked, d.wildcards = map[Auth]bool{}, map[string]bool{}
	p.OtherHosts = choice(top.get("other_hosts"), "refuse", "refuse", "allow") == "allow"
	// Those who ask for a decision can name their limits, so only requests need routes.
	get := top.need
	if !p.ReadsRequests() {
		get = func(key, _ string) *value { return top.get(key) }
	}
	routes := get("routes", "such as [{match: /, limits: []}]")
	items := routes.list()
	if int64(len(items)) > p.Sizes.Routes {
		routes.failf("there are %d, and the most is %d; raise sizes.routes to allow more", len(items), p.Sizes.Routes)
		return
	}
	if routes.set() && len(items) == 0 && p.ReadsRequests() {
		routes.failf("needs at least one route, or every request gets no_route")
	}
	units := map[string]bool{}
	for _, l := range p.Limits {
		units[l.Unit] = true
	}
	names := map[string]int{}
	for i, v := range items {
		r := &Route{Index: i, Line: v.line}
		m := v.mapping()
		match, name := m.need("match", "such as / or POST /login"), m.get("name")
		r.Match, r.Name = match.text(""), name.text("")
		for _, label := range []*value{match, name} {
			if label.set() && !label.failed {
				v.subject = &subject{"route", label.written()}
			}
		}
		if first, twice := names[r.Name]; twice && name.set() {
			name.failf("is already used on line %d", first)
		}
		names[r.Name] = r.Line
		d.pattern(r, match)
		r.Name = cmp.Or(r.Name, r.Written.Match)
		d.route(r, m, units)
		m.close()
		p.Routes = append(p.Routes, r)
	}
}

func (d *decoder) pattern(r *Route, match *value) {
	if r.Match == "" {
		return
	}
	r.Written.Match = strings.TrimSpace(match.written())
	match.needVariables()
	var err error
	if r.pattern, err = route.Parse(r.Match); err != nil && r.Written.Match != r.Match {
		match.failf("with its variables filled in, it is not a pattern: [METHOD ][host]/path")
	} else if err != nil {
		match.failf("%.300v", err)
	}
	for _, name := range r.pattern.Wildcards() {
		d.wildcards[name] = true
	}
}

// needVariables refuses an empty variable in what a route matches. It would turn
// /hooks/${SECRET} into a subtree that anyone can reach.
func (v *value) needVariables() {
	for _, ref := range reference.FindAllString(v.written(), -1) {
		if content, err := expand(ref); err == nil && strings.TrimSpace(content) == "" {
			v.failf("%s is empty, so the route would match other requests", ref)
		}
	}
}

func (d *decoder) route(r *Route, m *mapping, units map[string]bool) {
	for _, v := range m.get("query").entries() {
		if r.Query == nil {
			r.Query, r.Written.Query = map[string]string{}, map[string]string{}
		}
		r.Query[v.key], _ = v.scalar()
		r.Written.Query[v.key] = v.written()
		v.needVariables()
	}
	r.Final = m.get("final").boolean(false)
	r.Limits = m.need("limits", "the names of the limits that it pays, or [] for none").limits()
	for _, v := range m.get("cost").entries() {
		if r.Costs == nil {
			r.Costs = map[string]Cost{}
		}
		unit := strings.ToLower(v.key)
		if _, twice := r.Costs[unit]; twice {
			v.failf("is set twice; letter case does not tell units apart")
		} else if !units[unit] {
			v.failf("no limit has this unit; %s", advice(d.nearest(unit, maps.Keys(units)), "give one that unit, or remove the cost"))
		}
		r.Costs[unit] = v.cost(unit)
	}
	r.FailClosed = read(m.get("on_failure"), false, func(text string) (bool, error) {
		if !strings.EqualFold(text, string(Closed)) {
			return false, errors.New("must be closed: a route can only tighten its limits")
		}
		return true, nil
	})
	r.Upstream = read(m.get("upstream"), nil, ParseUpstream)
	host := m.get("upstream_host")
	if r.UpstreamHost = choice(host, "", HostOfCaller, HostOfUpstream); host.set() && r.Upstream == nil {
		host.failf("is for a route that names its own upstream; otherwise set it at the top of the file")
	}
	r.Timeout = m.get("timeout").duration(0, time.Millisecond)
	r.Priority = choice(m.get("priority"), "", Critical, Interactive, Background)
	d.routeAuth(r, m)
	d.routeReplay(r, m)
}

// limits reads a list of declared limits, and returns each once.
func (v *value) limits() []*Limit {
	items := v.list()
	limits, named := slices.Grow([]*Limit(nil), len(items)), make(map[*Limit]bool, len(items))
	for _, item := range items {
		name := item.text("")
		if l := v.d.p.Limit(name); l != nil && !named[l] {
			limits, named[l] = append(limits, l), true
		} else if l == nil && name != "" {
			near := v.d.nearest(name, maps.Keys(v.d.p.limits))
			item.failf("there is no limit %.64q; %s", item.written(), advice(near, "declare it under limits"))
		}
	}
	return limits
}

func (v *value) cost(unit string) Cost {
	var c Cost
	if v.node.Kind == yaml.MappingNode {
		m := v.mapping()
		c.JSON = read(m.need("json", "the path to a number in the reply, such as usage.total_tokens"), "", parseJSONPath)
		m.close()
	} else if unit != UnitTime {
		c = read(v, c, func(text string) (Cost, error) {
			if preset := strings.ToLower(text); preset == "openai" || preset == "anthropic" {
				return Cost{Preset: preset}, nil
			}
			fixed, err := ParseAmount(text, unit)
			if err != nil {
				return c, errors.New("must be a whole number, openai, anthropic, or {json: path}")
			}
			return Cost{Fixed: fixed}, nil
		})
	}
	if unit == UnitTime {
		v.failf("Weir measures time itself; an upstream can report its own figure in a Weir-Cost header")
	} else if unit == UnitRequests && !c.IsFixed() {
		v.failf("a cost in requests must be a fixed number")
	}
	return c
}

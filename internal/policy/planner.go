package policy

import (
	"math/bits"
	"net"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"sync/atomic"

	"github.com/weir/weir/internal/reply"
	"github.com/weir/weir/internal/route"
)

const (
	// planWays is how many slots of the cache one plan may sit in.
	planWays = 4
	// smallPlan is the most routes and limits that a plan can have and always be cached.
	smallPlan = 128
	// mostCached bounds those of all larger plans together, since callers choose which routes they match at once.
	mostCached = 2 << 20
)

// A planner matches requests, and remembers the plans that they led to.
type planner struct {
	index *route.Index
	// only is the plan of every ordinary request, in a policy whose routes all match everything.
	only *Plan
	// overridable says that some route would match a POST only through a method override.
	overridable  bool
	listenPort   string
	proxyHeaders []string
	// cache has a fixed size. When a plan's slots are all taken it replaces one, which is merged again when next needed.
	cache []atomic.Pointer[Plan]
	// cached sums the weights of the plans in it.
	cached atomic.Int64
}

// compile readies a policy for Match.
func (p *Policy) compile() {
	pl := &planner{cache: make([]atomic.Pointer[Plan], 1<<bits.Len(uint(1000+4*len(p.Routes))))}
	rules := make([]route.Rule, len(p.Routes))
	for i, r := range p.Routes {
		rules[i] = route.Rule{Pattern: r.pattern, Query: r.Query}
		pl.overridable = pl.overridable || r.pattern.Method != "" && r.pattern.Method != http.MethodPost
	}
	pl.index = route.NewIndex(rules)
	_, pl.listenPort = route.SplitHost(p.Listen)
	for _, a := range p.Attributes {
		if a.Source == FromHeader && !a.TrustClient {
			pl.proxyHeaders = append(pl.proxyHeaders, a.Field)
		}
	}
	p.plans = pl
	if len(p.Routes) > 0 && !slices.ContainsFunc(p.Routes, func(r *Route) bool { return r.Match != "/" || len(r.Query) > 0 }) {
		pl.only = p.PlanOf(p.Routes...)
	}
}

// ProxyHeaders names the headers that hold attributes and are believed only from a trusted proxy.
func (p *Policy) ProxyHeaders() []string { return p.plans.proxyHeaders }

// Match returns the plan for a request. A CORS preflight is matched by the method
// that it asks about. A plain path whose plan has been seen before costs no allocation.
func (p *Policy) Match(r *http.Request) (*Plan, *reply.Refusal) {
	if only := p.plans.only; only != nil && r.Method != http.MethodOptions && route.IsPlain(r.URL) {
		return only, nil
	}
	var room [8]route.Hit
	hits, preflight, hostNamed, err := p.plans.match(room[:0], r)
	if err != nil {
		return nil, reply.Invalid("The URL is refused: " + err.Error() + ".")
	}
	if len(hits) == 0 {
		return nil, &reply.Refusal{Code: reply.NoRoute, Detail: "No route matches this request."}
	}
	plan := p.plan(hits, preflight)
	if !hostNamed && !plan.final && !p.OtherHosts {
		return nil, &reply.Refusal{Code: reply.NoRoute, Detail: "No route names this host."}
	}
	if plan.loophole && !p.plans.exactButForHost(r) {
		return nil, &reply.Refusal{Code: reply.NoRoute, Detail: "No route matches this request as it is spelled."}
	}
	if plan.ambiguous {
		return nil, reply.Invalid("This spelling of the request could mean routes that differ in credential or cost. Spell it as the API documents it.")
	}
	return plan, nil
}

// match appends the routes that r matches, final or not. hostNamed is also true where no route names any host.
func (pl *planner) match(hits []route.Hit, r *http.Request) (_ []route.Hit, preflight, hostNamed bool, err error) {
	q := route.Request{Method: r.Method, URL: r.URL}
	switch r.Method {
	case http.MethodOptions:
		if asked := r.Header.Get("Access-Control-Request-Method"); asked != "" && r.Header.Get("Origin") != "" && r.URL.Path != "*" {
			q.Method, preflight = asked, true
		}
	case http.MethodPost:
		if pl.overridable {
			q.Overrides = methodOverrides(r)
		}
	case "":
		q.Method = http.MethodGet
	}
	if !pl.index.NamesHosts() {
		hits, _, err = pl.index.Match(hits, &q)
		return hits, preflight, true, err
	}
	q.Host, q.Port = route.SplitHost(r.Host)
	if q.Port == "" {
		q.HostRespelled = r.Host != q.Host
	} else {
		q.HostRespelled = r.Host[:len(r.Host)-len(q.Port)-1] != q.Host
		q.OwnPort = pl.arrivedOn(r, q.Port)
	}
	hits, hostNamed, err = pl.index.Match(hits, &q)
	return hits, preflight, hostNamed, err
}

// exactButForHost reports whether r would match some route exactly if its host had no port, capital or trailing dot.
func (pl *planner) exactButForHost(r *http.Request) bool {
	plain := *r
	plain.Host, _ = route.SplitHost(r.Host)
	hits, _, _, _ := pl.match(nil, &plain)
	return slices.ContainsFunc(hits, route.Hit.Exact)
}

func (pl *planner) arrivedOn(r *http.Request, port string) bool {
	if addr, ok := r.Context().Value(http.LocalAddrContextKey).(*net.TCPAddr); ok {
		var digits [8]byte
		return string(strconv.AppendInt(digits[:0], int64(addr.Port), 10)) == port
	}
	return port == pl.listenPort
}

// MethodOverrideHeaders are those in which frameworks let a request name another method, in canonical form.
var MethodOverrideHeaders = []string{"X-Http-Method-Override", "X-Http-Method", "X-Method-Override"}

// methodOverrides lists the methods that frameworks would take a POST for.
func methodOverrides(r *http.Request) (methods []string) {
	route.Params(r.URL.RawQuery, func(p route.Param) {
		if p.Name() == "_method" { // Symfony, Laravel, Spring and Express
			methods = append(methods, route.Trim(p.Value()))
		}
	})
	for _, name := range MethodOverrideHeaders {
		for _, line := range r.Header[name] {
			for method := range strings.SplitSeq(line, ",") {
				methods = append(methods, strings.TrimSpace(method))
			}
		}
	}
	return methods
}

// plan returns the plan for hits, from the cache if it is there.
func (p *Policy) plan(hits []route.Hit, preflight bool) *Plan {
	var hash uint64
	for _, h := range hits {
		hash = (hash + uint64(h) + 1) * 0x9e3779b97f4a7c15
	}
	cache := p.plans.cache
	var slot *atomic.Pointer[Plan]
	for way := range uint64(planWays) {
		slot = &cache[(hash>>40+way)&uint64(len(cache)-1)]
		plan := slot.Load()
		if plan == nil {
			break
		}
		if plan.Preflight == preflight && slices.Equal(plan.hits, hits) {
			return plan
		}
	}
	plan := p.merge(append(make([]route.Hit, 0, len(hits)), hits...), preflight)
	if weight := plan.weight(); weight == 0 || p.plans.cached.Load()+weight <= mostCached {
		p.plans.cached.Add(weight - slot.Swap(plan).weight())
	}
	return plan
}

// weight is 0 for a small plan, or for none.
func (pl *Plan) weight() int64 {
	if pl == nil || len(pl.hits)+len(pl.Limits) <= smallPlan {
		return 0
	}
	return int64(len(pl.hits) + len(pl.Limits))
}

// A Reason says why a route that a request matches does or does not apply.
type Reason struct {
	Route   *Route
	Applied bool
	Why     string
}

// Explain lists the routes that r matches, in file order, with those that a final route cuts off.
func (p *Policy) Explain(r *http.Request) []Reason {
	hits, _, _, _ := p.plans.match(nil, r)
	var reasons []Reason
	var final *Route
	for _, h := range hits {
		reason := Reason{Route: p.Routes[h.Rule()], Applied: final == nil, Why: "matches"}
		switch {
		case final != nil:
			reason.Why = "matches, but comes after the final route on line " + strconv.Itoa(final.Line)
		case !h.Exact() && (reason.Route.Final || reason.Route.Priority == Critical):
			reason.Why = "matches a respelling, for which final and critical do not hold"
		case !h.Exact():
			reason.Why = "matches a respelling"
		case reason.Route.Final:
			reason.Why, final = "matches, and is final", reason.Route
		}
		reasons = append(reasons, reason)
	}
	return reasons
}

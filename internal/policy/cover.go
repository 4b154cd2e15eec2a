package policy

import (
	"cmp"
	"iter"
	"net/url"
	"regexp"
	"slices"
	"strings"

	"github.com/weir/weir/internal/route"
)

// stranger stands for any method, host or segment that no route names.
const stranger = "weir-unnamed"

var wildcards = regexp.MustCompile(`\{[^}]*\}`)

// A probe is the least particular request that a route matches: whatever the
// route leaves open is filled with a name that no route has. Routes that match
// the same requests have the same probe.
type probe struct {
	method, host, path, query string
	// subtree is tried at its root and below.
	subtree bool
}

func probeOf(r *Route) probe {
	fields := strings.Fields(r.Match)
	target := fields[len(fields)-1]
	q := probe{method: cmp.Or(r.pattern.Method, strings.ToUpper(stranger)), host: stranger, path: "*"}
	if i := strings.IndexByte(target, '/'); i >= 0 { // or else it is OPTIONS *
		q.host, q.subtree = cmp.Or(target[:i], stranger), strings.HasSuffix(target, "/") || strings.HasSuffix(target, "...}")
		q.path = wildcards.ReplaceAllStringFunc(target[i:], func(w string) string {
			if w == "{$}" || strings.HasSuffix(w, "...}") {
				return ""
			}
			return stranger
		})
	}
	query := url.Values{}
	for name, value := range r.Query {
		query.Set(name, value)
	}
	q.query = query.Encode()
	return q
}

// exactHits returns the routes that q matches exactly.
func (pl *planner) exactHits(q probe) []route.Hit {
	match := func(path string) []route.Hit {
		r := &route.Request{Method: q.method, URL: &url.URL{RawPath: path, RawQuery: q.query}}
		r.URL.Path, _ = url.PathUnescape(path) // route.Parse has checked the escapes
		r.Host, r.Port = route.SplitHost(q.host)
		r.OwnPort = r.Port == pl.listenPort
		hits, _, _ := pl.index.Match(nil, r)
		return slices.DeleteFunc(hits, func(h route.Hit) bool { return !h.Exact() })
	}
	hits := match(q.path)
	if q.subtree {
		below := match(q.path + stranger)
		hits = slices.DeleteFunc(hits, func(h route.Hit) bool { _, ok := slices.BinarySearch(below, h); return !ok })
	}
	return hits
}

// Covers yields each route with the plan of the routes that apply to every
// request spelled as it is. The route is among them unless a final one takes all
// its requests first. Routes that match the same requests are given one plan.
func (p *Policy) Covers() iter.Seq2[*Route, *Plan] {
	return p.covers(func(hits []route.Hit) *Plan { return p.merge(hits, false) })
}

// covers is Covers with as much of each plan as build works out.
func (p *Policy) covers(build func([]route.Hit) *Plan) iter.Seq2[*Route, *Plan] {
	return func(yield func(*Route, *Plan) bool) {
		type twins struct {
			probe probe
			hits  []route.Hit
			plan  *Plan
		}
		byProbe, byRoute := map[probe]*twins{}, make([]*twins, len(p.Routes))
		for i, r := range p.Routes {
			q := probeOf(r)
			if byProbe[q] == nil {
				byProbe[q] = &twins{probe: q}
			}
			byRoute[i] = byProbe[q]
			byRoute[i].hits = append(byRoute[i].hits, route.ExactHit(i))
		}
		for i, t := range byRoute {
			if t.plan == nil {
				hits := append(p.plans.exactHits(t.probe), t.hits...)
				slices.Sort(hits)
				t.plan = build(slices.Compact(hits))
			}
			if !yield(p.Routes[i], t.plan) {
				return
			}
			if i == t.hits[len(t.hits)-1].Rule() {
				t.plan = nil
			}
		}
	}
}

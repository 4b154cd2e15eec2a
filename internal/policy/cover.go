package policy

import (
	"cmp"
	"net/url"
	"regexp"
	"slices"
	"strings"

	"github.com/weir/weir/internal/route"
)

// stranger stands for any method, host or segment that no route names.
const stranger = "weir-unnamed"

var wildcards = regexp.MustCompile(`\{[^}]*\}`)

// Covering returns the routes that apply to every request spelled as r is, in
// file order. r is among them unless a final route takes all its requests first.
//
// It matches the least particular requests that r does: whatever r leaves open
// is filled with a name that no route has, and a subtree is tried at its root and below.
func (p *Policy) Covering(r *Route) []*Route {
	pattern := p.plans.rules[r.Index].Pattern
	fields := strings.Fields(r.Match)
	host, path, hasPath := strings.Cut(fields[len(fields)-1], "/")
	subtree := strings.HasSuffix("/"+path, "/") || strings.HasSuffix(path, "...}")
	path = wildcards.ReplaceAllStringFunc("/"+path, func(w string) string {
		if w == "{$}" || strings.HasSuffix(w, "...}") {
			return ""
		}
		return stranger
	})
	if !hasPath { // OPTIONS *
		host, path, subtree = "", "*", false
	}
	query := url.Values{}
	for name, value := range r.Query {
		query.Set(name, value)
	}
	match := func(path string) []route.Hit {
		u := &url.URL{RawPath: path, RawQuery: query.Encode()}
		u.Path, _ = url.PathUnescape(path) // route.Parse has checked the escapes
		q := &route.Request{Method: cmp.Or(pattern.Method, strings.ToUpper(stranger)), URL: u}
		q.Host, q.Port = route.SplitHost(cmp.Or(host, stranger))
		q.OwnPort = q.Port == p.plans.listenPort
		hits, _, _ := p.plans.index.Match(nil, q)
		return slices.DeleteFunc(hits, func(h route.Hit) bool { return !h.Exact() || h.Rule() == r.Index })
	}
	hits := match(path)
	if subtree {
		below := match(path + stranger)
		hits = slices.DeleteFunc(hits, func(h route.Hit) bool { _, ok := slices.BinarySearch(below, h); return !ok })
	}
	own := route.ExactHit(r.Index)
	at, _ := slices.BinarySearch(hits, own)
	var routes []*Route
	for _, h := range slices.Insert(hits, at, own) {
		if routes = append(routes, p.Routes[h.Rule()]); p.Routes[h.Rule()].Final {
			break
		}
	}
	return routes
}

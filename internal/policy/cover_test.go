package policy

import (
	"fmt"
	"maps"
	"strings"
	"testing"
)

func TestCoveringRoutesMatchEveryRequestOfAnother(t *testing.T) {
	for _, c := range []struct {
		wide, narrow string
		covers       bool
	}{
		{"/", "POST api.example.com/a/{id}", true},
		{"/a/", "/a/b/", true},
		{"/a/{rest...}", "/a/", true},
		{"/a/", "/a/{$}", true},
		{"/{x}/b", "/a/b", true},
		{"GET /a", "HEAD /a", true},
		{"/a%20b/", "/a%20b/c", true},
		{"example.com/", "example.com:8080/a", true},
		{"OPTIONS *", "OPTIONS *", true},
		{"HEAD /a", "GET /a", false},
		{"GET /", "/a", false},
		{"example.com/", "/a", false},
		{"/a/b", "/{x}/b", false},
		{"/a/{$}", "/a/", false},
		{"/a/{x}", "/a/", false},
		{"/{$}", "/{rest...}", false},
	} {
		p := loadText(t, fmt.Sprintf("routes: [{match: %q, limits: []}, {match: %q, limits: []}]", c.wide, c.narrow))
		if got := len(maps.Collect(p.Covers())[p.Routes[1]].Routes) == 2; got != c.covers {
			t.Errorf("%q covers %q: got %v, want %v", c.wide, c.narrow, got, c.covers)
		}
	}
}

func TestRoutesForTheSameRequestsShareOnePlan(t *testing.T) {
	p := loadText(t, `routes: [{match: "/a/{x}", limits: []}, {match: /a/, limits: []}, {match: "/a/{y}", limits: []}]`)
	plans := maps.Collect(p.Covers())
	wantAll(t, plans[p.Routes[0]] == plans[p.Routes[2]], true, plans[p.Routes[0]].Routes, p.Routes, plans[p.Routes[1]].Routes, p.Routes[1:2])
}

func TestLargePlansAreCachedWithinABound(t *testing.T) {
	const wide = 9000
	p := loadText(t, "x-r: &r {match: /, limits: []}\nroutes: ["+strings.Repeat("*r, ", wide)+"]")
	first := p.PlanOf(p.Routes...)
	wantAll(t, p.PlanOf(p.Routes...) == first, true)
	for i := range mostCached/wide + 20 {
		p.PlanOf(p.Routes[i:]...)
	}
	var held int64
	for i := range p.plans.cache {
		held += p.plans.cache[i].Load().weight()
	}
	cached, small := p.plans.cached.Load(), p.PlanOf(p.Routes[0])
	wantAll(t, held, cached, held > mostCached-wide && held <= mostCached, true, p.PlanOf(p.Routes[0]) == small, true)
}

func TestProxyNeedsAnUpstreamForEveryRoute(t *testing.T) {
	const all = "- {match: /, limits: [], upstream: http://a}\n"
	for text, want := range map[string]string{
		"upstream: http://a\n" + anyRoute:                            "<nil>",
		"routes:\n- {match: /a, limits: []}\n" + all:                 "<nil>",
		"routes:\n" + all + "- {match: /a, limits: [], final: true}": "<nil>",
		anyRoute: `weir.yaml:1: route "/": upstream is required`,
		"routes:\n- {match: /a, limits: [], final: true}\n" + all:                                          `weir.yaml:2: route "/a": upstream is required`,
		"routes:\n- {match: /a, limits: [], query: {v: 2}, upstream: http://a}\n- {match: /a, limits: []}": `weir.yaml:3: route "/a": upstream is required`,
		"upstream: http://a\nattributes: {user: {app: true}}\n" + anyRoute:                                 `weir.yaml:2: attribute "user": only a Go program`,
	} {
		if got := fmt.Sprint(loadText(t, text).CheckProxy()); !strings.HasPrefix(got, want) {
			t.Errorf("%s\n got: %s\nwant: %s", text, got, want)
		}
	}
}

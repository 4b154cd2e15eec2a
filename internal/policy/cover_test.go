package policy

import (
	"fmt"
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
		if got := len(p.Covering(p.Routes[1])) == 2; got != c.covers {
			t.Errorf("%q covers %q: got %v, want %v", c.wide, c.narrow, got, c.covers)
		}
	}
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

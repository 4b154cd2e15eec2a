package route

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"testing"
)

func mustParse(t testing.TB, match string) Pattern {
	t.Helper()
	p, err := Parse(match)
	if err != nil {
		t.Fatalf("%s: %v", match, err)
	}
	return p
}

// request reads "METHOD /target" as a server does.
func request(t testing.TB, line string) *Request {
	t.Helper()
	method, target, _ := strings.Cut(line, " ")
	u, err := url.ParseRequestURI(target)
	if err != nil {
		t.Fatal(err)
	}
	return &Request{Method: method, URL: u}
}

// outcome says how one rule takes a request.
func outcome(rule Rule, r *Request) string {
	switch hits, _, err := NewIndex([]Rule{rule}).Match(nil, r); {
	case err != nil:
		return "refused"
	case len(hits) == 0:
		return "none"
	case hits[0].Exact():
		return "exact"
	}
	return "respelled"
}

type outcomes map[string][]string

func (want outcomes) check(t *testing.T, rule Rule, name string) {
	t.Helper()
	for want, lines := range want {
		for _, line := range lines {
			if got := outcome(rule, request(t, line)); got != want {
				t.Errorf("%s takes %s as %s, want %s", name, line, got, want)
			}
		}
	}
}

func TestPathsMatchThroughEveryRespelling(t *testing.T) {
	for match, want := range map[string]outcomes{
		"POST /v1/login": {
			"exact": {"POST /v1/login", "POST /v1/login?a=b", "POST http://example.com/v1/login"},
			"respelled": {
				"post /v1/login", "POST /V1/LogIn", "POST /v1//login", "POST //v1/login", "POST /v1/login/", "POST /v1/login///",
				"POST /v1/%6cogin", "POST /v1/%4Cogin", "POST /v1/%256cogin", "POST /v1%2Flogin", "POST /v1%252flogin", `POST /v1\login`, "POST /v1%5Clogin",
				"POST /v1;a=b/login;jsessionid=1", "POST /v1/login%3Bx", "POST /v1/;/login", "POST /v1/login;a%2Fb", `POST /v1\login;a%2Fb`,
				"POST /v1/login%20", "POST /v1/%09login", "POST /v1/login.", "POST /v1/login%00.png", "POST /v1/login%3Fx", "POST /v1/login%23x",
				"POST /v1/log%C4%B1n", "POST /v1/logİn",
			},
			"refused": {
				"POST /v1/./login", "POST /health/../v1/login", "POST /v1/login/.", "POST /v1/login/x/..", "POST /a/%2e%2E/v1/login", "POST /a/.%2e/v1/login",
				"POST /a/..;x/v1/login", "POST /a/..%3b/v1/login", `POST /a\..\v1/login`, "POST /a%2F..%2Fv1/login", "POST /a%5c..%5cv1/login",
				"POST /a/%252e%252e/v1/login", "POST /a/..%20/v1/login", "POST /a/..%00/v1/login", "POST /v1/login#x", "POST mailto:v1/login", "POST *",
			},
			"none": {"GET /v1/login", "POST /v1/logins", "POST /v1/login/x", "POST /v1", "POST /", "POST /v1/.login", "POST /v1/a..b"},
		},
		"GET /a":    {"exact": {"GET /a", "HEAD /a"}, "respelled": {"head /a"}, "none": {"POST /a"}},
		"HEAD /a":   {"exact": {"HEAD /a"}, "none": {"GET /a"}},
		"/":         {"exact": {"GET /", "PUT /a/b", "GET //A;b", "OPTIONS *", "GET http://example.com", "GET /.well-known/a...b"}},
		"/{$}":      {"exact": {"GET /"}, "respelled": {"GET //", "GET /;a"}, "none": {"GET /a", "OPTIONS *"}},
		"/a/{$}":    {"exact": {"GET /a/"}, "respelled": {"GET /a", "GET /a//"}, "none": {"GET /a/b"}},
		"/a/":       {"exact": {"GET /a/", "GET /a/B/c", "GET /a//b", "GET /a/b%2Fc"}, "respelled": {"GET /a", "GET /A/b", "GET /a%2Fb"}, "none": {"GET /ab"}},
		"/a/{r...}": {"exact": {"GET /a/", "GET /a/b/c"}, "respelled": {"GET /a"}},
		"/{x}":      {"exact": {"GET /a"}, "none": {"GET /", "OPTIONS *"}},
		"/files/{name}": {
			"exact":     {"GET /files/A.txt", "GET /files/a%20b", "GET /files/a;v=1"},
			"respelled": {"GET /files/a%2Fb", "GET /FILES/a%2Fb", "GET /files//a", "GET /files/%20"},
			"none":      {"GET /files/", "GET /files/a/b"},
		},
		"/u/{id}/posts": {"respelled": {"GET /u//posts", "GET /u/1%2Fposts"}},
		"/getUser":      {"exact": {"GET /getUser"}, "respelled": {"GET /getuser", "GET /GETUSER"}},
		"/café":         {"exact": {"GET /caf%C3%A9", "GET /café"}, "respelled": {"GET /CAF%C3%89"}},
		"/m/a:run":      {"exact": {"GET /m/a:run"}, "respelled": {"GET /m/a%3Arun"}},
		"OPTIONS *":     {"exact": {"OPTIONS *"}, "none": {"OPTIONS /"}},
	} {
		want.check(t, Rule{Pattern: mustParse(t, match)}, match)
	}
}

func TestQueriesMatchThroughEveryRespelling(t *testing.T) {
	at := func(queries ...string) []string {
		for i := range queries {
			queries[i] = "GET /?" + queries[i]
		}
		return queries
	}
	root := mustParse(t, "/")
	outcomes{
		"exact": at("cmd=login", "a=1&cmd=login&b", "cmd=login&cmd=login"),
		"respelled": at("CMD=Login", "%63md=%6cogin", "cmd=ping&cmd=login", "cmd=login&cmd=other", "cmd=login&Cmd=login", "a=1;cmd=login", "cmd=login;a",
			"cmd=login&a=1;cmd=x", "cmd[]=login", "cmd%5B0%5D=login", "[cmd]=login", "+cmd=login+", "cmd=login%00x", "a=%zz&cmd=LOGIN",
			strings.Repeat("a&", 1000)+"cmd=login"),
		"none":    at("", "cmd", "cmd=logins", "xcmd=login", "a=cmd%3Dlogin", "a=1%26cmd=login"),
		"refused": at("cmd=login#x"),
	}.check(t, Rule{root, map[string]string{"cmd": "login"}}, "cmd=login")
	outcomes{
		"exact":     at("a_b=X+y&debug", "debug=&a_b=X%20y"),
		"respelled": at("a.b=X+y&debug", "a_b=x+y&debug"),
		"none":      at("a_b=X+y", "debug", "a_b=X+y&debug=1"),
	}.check(t, Rule{root, map[string]string{"a_b": "X y", "debug": ""}}, "two conditions")
}

func TestBadPatternsNameTheFix(t *testing.T) {
	for match, want := range map[string]string{
		"": "[METHOD ]", "GET POST /a": "one method", "/a b": "%20", "get /a": "capitals", "GET,POST /a": "capitals", "login": "path is missing", "GET *": "path is missing",
		"https://a.example/": "scheme", "/a?b=c": "under query", "*.example.com/": "no wildcard", "a.example:x/": "plain name", "/a//b": "doubled",
		"/a/*": "subtree", "/a/:id": "{id}", "/a/../b": "segment", "/100%": "%25", "/a{b}": "whole segment", "/{a": "whole segment",
		"/{a...}/b": "must end", "/{$}/": "must end", "/{}": "needs a name", "/{1}": "needs a name", "/{a}/{a...}": "twice",
	} {
		if _, err := Parse(match); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%q: %v, want a mention of %q", match, err, want)
		}
	}
}

func TestWildcardValuesCannotBeRespelled(t *testing.T) {
	for _, c := range []struct{ match, target, want string }{
		{"/u/{x}/a", "/u/Ann/a", "Ann"},
		{"/u/{x}/a", "/U//%41nn;v=1/a/", "Ann"},
		{"/u/{x}", "/u/%20Ann%20", "Ann"},
		{"/u/{x}", "/u/%2541nn", "Ann"},
		{"/u/{x}", "/u/group%2Fproject", "group/project"},
		{"/u/{x}/", "/u/Ann%2Fnoise/a", "Ann"},
		{"/u/{x}/", "/u//Ann/a", "Ann"},
		{"/u/{x}/", "/u/;decoy/Ann/a", "conflict"},
		{"/u/{x...}", "/u/a/b/", "a/b"},
		{"/u/{x...}", "/u/a//b", "a/b"},
	} {
		p := mustParse(t, c.match)
		got, ok := p.Value("x", request(t, "GET "+c.target).URL)
		if !ok {
			got = "conflict"
		}
		if got != c.want {
			t.Errorf("%s in %s is %q, want %q", c.match, c.target, got, c.want)
		}
	}
}

// ServeMux is the model: what it routes to a pattern must match, and what matches exactly it must route.
func TestIndexAgreesWithServeMux(t *testing.T) {
	rng := rand.New(rand.NewPCG(1, 2))
	pick := func(from ...string) string { return from[rng.IntN(len(from))] }
	var rules []Rule
	var muxes []*http.ServeMux
	var matches []string
	for range 150 {
		match := pick("", "GET ", "POST ")
		for i := range rng.IntN(4) {
			match += "/" + pick("a", "b", "B", "a.b", "a%2Fb", fmt.Sprintf("{w%d}", i))
		}
		if end := pick("", "/", "/{$}", "/{rest...}"); strings.Contains(match+end, "/") {
			match += end
			mux := http.NewServeMux()
			mux.Handle(match, routed{})
			rules, muxes, matches = append(rules, Rule{Pattern: mustParse(t, match)}), append(muxes, mux), append(matches, match)
		}
	}
	index, exact := NewIndex(rules), 0
	for range 1000 {
		line := pick("GET ", "HEAD ", "POST ")
		for range 1 + rng.IntN(4) {
			line += "/" + pick("a", "a", "b", "b", "B", "a.b", "", "%61", "a%2Fb", "a;b")
		}
		r := request(t, line)
		hits, _, err := index.Match(nil, r)
		if err != nil || !slices.IsSorted(hits) {
			t.Fatalf("%s: %v, %v", line, hits, err)
		}
		for i, mux := range muxes {
			h, _ := mux.Handler(&http.Request{Method: r.Method, URL: r.URL})
			_, routes := h.(routed)
			isExact := slices.Contains(hits, ExactHit(i))
			if routes && !isExact && !slices.Contains(hits, ExactHit(i)|inexact) {
				t.Fatalf("%s escapes %s", line, matches[i])
			}
			if isExact {
				if exact++; !routes && !strings.Contains(line, "//") {
					t.Fatalf("%s is taken for exactly %s", line, matches[i])
				}
			}
		}
	}
	if exact == 0 {
		t.Fatal("nothing matched exactly")
	}
}

type routed struct{ http.Handler }

func TestLongPathsAreMatchedOrQuicklyRefused(t *testing.T) {
	index := NewIndex([]Rule{{Pattern: mustParse(t, "/a")}})
	if hits, _, err := index.Match(nil, request(t, "GET "+strings.Repeat("/", 60000)+"a")); len(hits) != 1 {
		t.Errorf("many slashes: %v, %v", hits, err)
	}
	_, _, err := index.Match(nil, request(t, "GET "+strings.Repeat(`/a%2Fb\c%5C%2541./;x/`, 3000)))
	if !errors.Is(err, ErrAmbiguous) {
		t.Errorf("every habit at once: %v", err)
	}
	if _, _, err := index.Match(nil, request(t, "GET /fetch/https:%2F%2Fexample.com%2Fa%2520b%3Fc=d;e/")); err != nil {
		t.Errorf("a URL inside a path: %v", err)
	}
}

// The plain path is a shortcut, and must agree with the long way round.
func FuzzMatch(f *testing.F) {
	f.Add("/a/{b}/c", "/a/b/c")
	f.Add("GET /Ab/", "/aB/x.y?a=b")
	f.Add("/a/{b...}", `/a;x\%2e/%25`)
	f.Add("/it's/{$}", "/it's/")
	f.Fuzz(func(t *testing.T, match, target string) {
		p, err := Parse(match)
		u, urlErr := url.ParseRequestURI(target)
		if err != nil || urlErr != nil || p.Host != "" || p.end.kind == endAsterisk || u.Path == "*" {
			return
		}
		index, r := NewIndex([]Rule{{Pattern: p}, {p, map[string]string{"a": "b"}}}), &Request{Method: "GET", URL: u}
		hits, _, err := index.Match(nil, r)
		long, longErr := index.matchReadings(nil, r, nil)
		if slices.Sort(long); !slices.Equal(hits, long) || !errors.Is(err, longErr) {
			t.Fatalf("%v, %v, but by its readings %v, %v", hits, err, long, longErr)
		}
		for _, name := range p.Wildcards() {
			p.Value(name, u)
		}
	})
}

func BenchmarkLongPath(b *testing.B) {
	index := NewIndex([]Rule{{Pattern: mustParse(b, "/a/{b}/")}})
	for name, unit := range map[string]string{"plain": "/a", "escaped": "/%61", "params": "/a;b/", "hostile": `/a%2Fb\c%5C%2541./;x/`} {
		for _, size := range []int{600, 6000, 60000} {
			r := request(b, "GET "+strings.Repeat(unit, size/len(unit)))
			b.Run(fmt.Sprint(name, "/", size), func(b *testing.B) {
				for b.Loop() {
					_, _, _ = index.Match(nil, r)
				}
			})
		}
	}
}

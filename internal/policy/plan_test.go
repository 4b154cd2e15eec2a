package policy_test

import (
	"context"
	"fmt"
	"net"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync"
	"testing"

	"github.com/weir/weir/internal/policy"
)

const planLimits = `
limits:
  ip:     {per: [ip], window: {limit: 5, period: 1h}, on_failure: open}
  all:    {per: [], window: {limit: 5, period: 1h}, on_failure: local}
  tokens: {per: [ip], unit: tokens, hold: 100, window: {limit: 5000, period: 1h}, on_failure: open}
`

func planPolicy(t testing.TB, text string) *policy.Policy {
	t.Helper()
	p, err := policy.Parse([]byte(planLimits+text), "weir.yaml")
	if err != nil {
		t.Fatal(err)
	}
	return p
}

// planRequest reads "METHOD host/target Header:value...".
func planRequest(line string) *http.Request {
	words := strings.Fields(line)
	i := strings.IndexByte(words[1], '/')
	r := httptest.NewRequest(words[0], words[1][i:], nil)
	r.Host = words[1][:i]
	for _, header := range words[2:] {
		name, value, _ := strings.Cut(header, ":")
		r.Header.Add(name, value)
	}
	return r
}

// planText lists what a request's plan holds beyond the defaults.
func planText(p *policy.Policy, r *http.Request) string {
	plan, refusal := p.Match(r)
	if refusal != nil {
		return string(refusal.Code)
	}
	var words []string
	say := func(when bool, word any) {
		if when {
			words = append(words, fmt.Sprint(word))
		}
	}
	for _, l := range plan.Limits {
		word := l.Limit.Name
		if l.HasCost {
			word += "=" + l.Cost.Preset + strings.TrimPrefix(fmt.Sprint(l.Cost.Fixed), "0")
		}
		if l.Posture != l.Limit.OnFailure {
			word += ":" + string(l.Posture)
		}
		say(true, word)
	}
	say(plan.Priority != policy.Interactive, plan.Priority)
	say(plan.Auth != "", plan.Auth)
	say(plan.Scopes != nil, plan.Scopes)
	say(plan.Idempotency != nil && plan.Idempotency.Required, "keyed")
	say(plan.Upstream != p.Upstream, plan.Upstream)
	say(plan.Preflight, "preflight")
	return strings.Join(words, " ")
}

func checkPlans(t *testing.T, text string, want map[string]string) {
	t.Helper()
	p := planPolicy(t, text)
	for line, want := range want {
		if got := planText(p, planRequest(line)); got != want {
			t.Errorf("%s: %q, want %q", line, got, want)
		}
	}
}

func TestEveryMatchingRouteAppliesUntilAnExactFinal(t *testing.T) {
	checkPlans(t, `
routes:
  - {match: GET /health, limits: [], priority: critical, final: true}
  - {match: "/files/{name}", limits: [], final: true}
  - {match: /cmd, query: {cmd: ping}, limits: [], final: true}
  - {match: POST /v1/login, limits: [ip], on_failure: closed, upstream: "http://127.0.0.1:1"}
  - {match: DELETE /v1/, limits: [tokens]}
  - {match: /v1/, limits: [ip, all], upstream: "http://127.0.0.1:2"}
  - {match: /, limits: [all]}
`, map[string]string{
		"GET /health":             "critical",
		"HEAD /health":            "critical",
		"GET /health/":            "all",
		"GET /%68ealth":           "all",
		"get /health":             "all",
		"GET /health/../v1/login": "invalid_request",
		"GET /files/a":            "",
		"GET /files/a%2Fb":        "all",
		"GET /cmd?cmd=ping":       "",
		"GET /cmd?cmd=ping&cmd=x": "all",
		"POST /v1/login":          "ip:closed all http://127.0.0.1:1",
		"POST /v1//Login/":        "ip:closed all http://127.0.0.1:1",
		"GET /v1/login":           "ip all http://127.0.0.1:2",

		"POST /v1/a X-HTTP-Method-Override:delete": "tokens ip all http://127.0.0.1:2",
		"POST /v1/a?_method=DELETE":                "tokens ip all http://127.0.0.1:2",
		"POST /health X-HTTP-Method-Override:GET":  "all",
	})
}

func TestRespellingNeverLightensAPlan(t *testing.T) {
	checkPlans(t, `
routes:
  - {match: /a/cheap, limits: [], cost: {tokens: 1}, priority: interactive, idempotency: {per: [ip]}}
  - {match: /a/dear, limits: [], cost: {tokens: 900}}
  - {match: /a/chat, limits: [], cost: {tokens: openai}}
  - {match: /a/, limits: [tokens], cost: {tokens: 50}, priority: background, auth: key, scopes: [a], idempotency: {required: true}}
  - {match: /b/cheap, limits: [], cost: {tokens: 1}}
  - {match: /b/, limits: [tokens]}
  - {match: /c/chat, limits: [], cost: {tokens: openai}}
  - {match: /c/, limits: [tokens], cost: {tokens: 500}}
  - {match: /d/cheap, limits: [tokens], cost: {tokens: 1}}
  - {match: /f/last, limits: [tokens], final: true}
  - {match: /f/, limits: [], cost: {tokens: 1}, priority: critical}
  - {match: /cmd, query: {cmd: ping}, limits: []}
`, map[string]string{
		"GET /f/last":                  "tokens",
		"GET /f/LAST":                  "tokens",
		"GET /cmd?cmd=ping":            "",
		"GET /cmd?cmd=ping&cmd=export": "no_route",
		"GET /a/cheap":                 "tokens=1:closed key [a]",
		"GET /a/CHEAP":                 "tokens=50:closed background key [a] keyed",
		"GET /a/dear/":                 "tokens=900:closed background key [a] keyed",
		"GET /a/chat/":                 "tokens=openai:closed background key [a] keyed",
		"GET /b/cheap":                 "tokens=1",
		"GET /b/cheap/":                "tokens",
		"GET /c/chat":                  "tokens=openai",
		"GET /c/chat/":                 "invalid_request",
		"GET /d/cheap/":                "tokens=1",
		"GET /e":                       "no_route",
	})
}

func TestPolicyForEverythingStillReadsTheRequest(t *testing.T) {
	checkPlans(t, "routes: [{match: /, limits: [all, ip], final: true}, {match: /, limits: [tokens]}]", map[string]string{
		"GET /a":      "all ip",
		"GET //a":     "all ip",
		"GET /a/../b": "invalid_request",
		"OPTIONS /a Origin:https://app.example Access-Control-Request-Method:GET": "ip preflight",
	})
}

func TestHostsThatNoRouteNamesAreRefused(t *testing.T) {
	routes := `
routes:
  - {match: GET /health, limits: [], final: true}
  - {match: test.example.com/, limits: [], final: true}
  - {match: "docker.example.com:9000/", limits: [], final: true}
  - {match: api.example.com/v1/, limits: [ip]}
  - {match: "[::1]/", limits: [ip]}
  - {match: /, limits: [all]}
`
	checkPlans(t, routes, map[string]string{
		"GET api.example.com/v1/a":      "ip all",
		"GET API.Example.com.:443/v1/a": "ip all",
		"GET api.example.com:/v1/a":     "ip all",
		"GET api.example.com/other":     "all",
		"GET [::1]:8080/":               "ip all",
		"GET test.example.com/":         "",
		"GET test.example.com:8080/":    "",
		"GET test.example.com:81/":      "all",
		"GET TEST.example.com/":         "all",
		"GET test.example.com./":        "all",
		"GET docker.example.com:9000/":  "",
		"GET docker.example.com/":       "all",
		"GET 192.0.2.1/v1/a":            "no_route",
		"GET /v1/a":                     "no_route",
		"GET 192.0.2.1/health":          "",
		"GET 192.0.2.1/health/":         "no_route",
	})
	checkPlans(t, "other_hosts: allow"+routes, map[string]string{"GET 192.0.2.1/v1/a": "all"})
	checkPlans(t, "routes: [{match: www.example.com/, limits: []}]", map[string]string{"GET WWW.example.com:81/": ""})

	r := planRequest("GET test.example.com:81/")
	r = r.WithContext(context.WithValue(r.Context(), http.LocalAddrContextKey, &net.TCPAddr{Port: 81}))
	if got := planText(planPolicy(t, routes), r); got != "" {
		t.Errorf("the port that the request arrived on is taken for a respelling: %q", got)
	}
}

func TestPreflightPaysOnlyPerAddress(t *testing.T) {
	const asks = " Origin:https://app.example Access-Control-Request-Method:"
	checkPlans(t, `
routes:
  - {match: POST /a, auth: key, scopes: [a], limits: [all, ip, tokens], cost: {requests: 3}, idempotency: {required: true}}
  - {match: OPTIONS /a, limits: [all]}
`, map[string]string{
		"OPTIONS /a" + asks + "POST":                    "ip preflight",
		"OPTIONS /a" + asks + "PUT":                     "no_route",
		"OPTIONS /a":                                    "all",
		"OPTIONS /a Access-Control-Request-Method:POST": "all",
		"POST /a" + asks + "POST":                       "all=3:closed ip=3:closed tokens:closed key [a] keyed",
	})
}

func TestPlanListsOnlyTheAttributesItNeeds(t *testing.T) {
	p := planPolicy(t, `
  tiered: {per: [session], bucket: {rate: 1/s, burst: 1}, tiers: {pro: {rate: 2/s, burst: 2}}, on_failure: open}
attributes:
  session: {header: X-Session, trust: client}
  tier:    {header: X-Tier, trust: client}
  version: {header: X-Version, trust: client}
routes:
  - {match: /, limits: [ip]}
  - {match: /tiered, limits: [tiered]}
  - {match: /keyed, name: keyed, limits: [], idempotency: {per: [session]}}
`)
	for target, want := range map[string]string{"/": "/ []", "/tiered": "/tiered [tier session]", "/keyed": "keyed [tenant user key session version]"} {
		plan, _ := p.Match(planRequest("POST " + target))
		if got := fmt.Sprint(plan.Name, " ", policy.Names(plan.Attributes)); got != want {
			t.Errorf("%s: %s, want %s", target, got, want)
		}
	}
	if plan, _ := p.Match(planRequest("GET /tiered")); plan != p.PlanOf(p.Routes[0], p.Routes[1]) {
		t.Error("PlanOf gives another plan for the same routes")
	}
}

func TestExplainSaysWhyEachRouteApplies(t *testing.T) {
	p := planPolicy(t, "routes:\n- {match: /a, limits: [], final: true}\n- {match: /, limits: [ip]}\n")
	for target, want := range map[string]string{"/a": "after the final route on line 7", "/A": "do not hold"} {
		reasons := p.Explain(planRequest("GET " + target))
		if len(reasons) != 2 || reasons[1].Applied != (target == "/A") || !strings.Contains(reasons[0].Why+reasons[1].Why, want) {
			t.Errorf("%s: %+v", target, reasons)
		}
	}
}

func TestMorePlansThanTheCacheHoldsAreAllRight(t *testing.T) {
	text := "routes:\n"
	for bit := range 12 {
		text += fmt.Sprintf("- {match: /, query: {b%d: x}, limits: []}\n", bit)
	}
	p := planPolicy(t, text)
	var crowd sync.WaitGroup
	for range 2 {
		crowd.Go(func() {
			r := planRequest("GET /")
			for want := 1; want < 1<<12; want++ {
				r.URL.RawQuery = ""
				for bit := range 12 {
					if want>>bit&1 == 1 {
						r.URL.RawQuery += fmt.Sprintf("b%d=x&", bit)
					}
				}
				plan, _ := p.Match(r)
				got := 0
				for _, route := range plan.Routes {
					got |= 1 << route.Index
				}
				if got != want {
					t.Errorf("%s matched routes %b", r.URL.RawQuery, got)
					return
				}
			}
		})
	}
	crowd.Wait()
}

// planShapes are the ways in which many routes can differ: a route, and a request for it.
var planShapes = map[string][2]string{
	"path":  {`match: "GET /v1/r%d/{id}"`, "GET /v1/r%d/42"},
	"host":  {`match: h%d.example.com/`, "GET h%d.example.com/v1/items"},
	"query": {`match: /cmd, query: {v: two, cmd: c%d}`, "GET /cmd?v=two&cmd=c%d&id=42"},
}

func manyRoutes(t testing.TB, shape [2]string, n int) (*policy.Policy, *http.Request) {
	var text strings.Builder
	for i := range n {
		fmt.Fprintf(&text, "- {"+shape[0]+", limits: [ip]}\n", i)
	}
	return planPolicy(t, "routes:\n"+text.String()), planRequest(fmt.Sprintf(shape[1], n-1))
}

func TestMatchAllocatesNothing(t *testing.T) {
	for name, shape := range planShapes {
		p, r := manyRoutes(t, shape, 300)
		allocations := testing.AllocsPerRun(10, func() {
			if plan, _ := p.Match(r); len(plan.Routes) != 1 || plan.Routes[0].Index != 299 {
				t.Fatalf("by %s: matched %v", name, plan.Routes)
			}
		})
		if allocations != 0 {
			t.Errorf("by %s: %v allocations", name, allocations)
		}
	}
}

func BenchmarkMatch(b *testing.B) {
	run := func(name string, p *policy.Policy, r *http.Request) {
		b.Run(name, func(b *testing.B) {
			for b.Loop() {
				p.Match(r)
			}
		})
	}
	run("root", planPolicy(b, "routes: [{match: /, limits: [ip]}]"), planRequest("GET /v1/items"))
	for name, shape := range planShapes {
		for _, n := range []int{10, 10000} {
			p, r := manyRoutes(b, shape, n)
			run(fmt.Sprint(name, "/", n), p, r)
		}
	}
}

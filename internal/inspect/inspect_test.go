package inspect

import (
	"encoding/json"
	"fmt"
	"io"
	"iter"
	"reflect"
	"slices"
	"strings"
	"testing"

	"github.com/weir/weir/internal/policy"
)

const sample = `upstream: http://127.0.0.1:3000
admin: {token: hunter2}
records: postgres://weir:hunter2@db/weir
trusted_proxies: [10.0.0.0/8]
attributes:
  tenant: {header: X-Tenant}
  account: {json: username, lowercase: true}
  session: {cookie: sid}
limits:
  flood: {per: [ip], bucket: {rate: 50/s}, on_failure: open}
  tenants: {per: [tenant], bucket: {rate: 5/s}, tiers: {pro: {rate: 90/s}}, on_failure: local}
  login: {per: [account], window: {limit: 10, period: 5m}, on_missing: refuse, on_failure: closed}
  visits: {per: [session], concurrency: {limit: 2}, on_missing: skip, on_failure: open}
  users: {per: [user], bucket: {rate: 100/s}, on_failure: open}
routes:
  - {match: GET /health, limits: [], final: true}
  - {match: api.example.com/, limits: [flood]}
  - {match: POST /login, limits: [login, visits]}
  - {match: /search, limits: [tenants, users], on_failure: closed}
  - {match: api.example.com/v1/, auth: key, limits: [tenants]}
  - {match: POST api.example.com/v1/bulk, limits: [], cost: {requests: 20}, idempotency: {per: [tenant]}, runs: true}
`

func load(t testing.TB, text string) *policy.Policy {
	t.Helper()
	p, err := policy.Parse([]byte(text), "weir.yaml")
	if err != nil {
		t.Fatal(err)
	}
	return p
}

// printed returns a report's text, with each run of spaces as one.
func printed(t *testing.T, report interface{ Print(io.Writer) error }) string {
	t.Helper()
	var text strings.Builder
	if err := report.Print(&text); err != nil {
		t.Fatal(err)
	}
	return strings.Join(strings.FieldsFunc(text.String(), func(c rune) bool { return c == ' ' }), " ")
}

func wantParts(t *testing.T, text string, parts ...string) {
	t.Helper()
	for _, part := range parts {
		if !strings.Contains(text, part) {
			t.Errorf("lacks %q:\n%s", part, text)
		}
	}
}

func TestRegistryShowsThePostureInForceOnEachRoute(t *testing.T) {
	g := NewRegistry(load(t, sample))
	var got []string
	for r := range g.Routes {
		var postures []string
		for _, c := range r.Limits {
			postures = append(postures, c.Name+":"+string(c.Posture))
		}
		got = append(got, strings.Join(postures, " "))
	}
	const want = "|flood:open|login:closed visits:open|tenants:closed users:closed|flood:closed tenants:closed|flood:closed tenants:closed"
	if strings.Join(got, "|") != want {
		t.Errorf("got %q, want %q", got, want)
	}
	wantParts(t, printed(t, g),
		"GET /health (line 16, final)\n no limits\n",
		"flood per ip 50/s, burst 50 fails closed here, cost 20, from line 17\n",
		"\n tier pro 90/s, burst 90\n",
		"users per user 100/s, burst 100 fails closed here, no user without auth (on_missing: ip)\n",
		"weir.yaml is valid: 6 routes, ")
}

func TestRegistrySaysOnceWhatRepeatedRoutesPay(t *testing.T) {
	g := NewRegistry(load(t, sample+"  - {match: /twice, limits: [login]}\n  - {match: /twice, limits: [visits]}\n"))
	wantParts(t, printed(t, g), "from line 23\n\n/twice (line 23)\n the same requests and limits as line 22\n")
	routes := slices.Collect(iter.Seq[Route](g.Routes))
	if first, second := routes[6], routes[7]; len(first.Limits) < 2 || !reflect.DeepEqual(first.Limits, second.Limits) {
		t.Errorf("the first has %v, and the second %v", first.Limits, second.Limits)
	}
}

func TestRegistryHoldsNoSecret(t *testing.T) {
	t.Setenv("HOOK", "hunter2")
	g := NewRegistry(load(t, sample+"  - {match: /hooks/${HOOK}, query: {token: ${HOOK}}, limits: [flood], cost: {requests: 99}}\n"))
	wantParts(t, printed(t, g), "/hooks/${HOOK}?token=${HOOK} (line 22)", "1 warning")
	data, err := json.Marshal(g) //nolint:staticcheck // it does not know of MarshalJSONTo
	wantParts(t, string(data), `"match":"/hooks/${HOOK}"`)
	if err != nil || strings.Contains(string(data)+printed(t, g), "hunter2") {
		t.Errorf("%s, %v", data, err)
	}
}

func TestRegistrySaysWhenOnlyMiddlewareCanRunThePolicy(t *testing.T) {
	wantParts(t, printed(t, NewRegistry(load(t, "routes: [{match: /, limits: []}]"))),
		"is valid: 1 route, 0 limits, 0 warnings.", `weir serve would refuse it: weir.yaml:1: route "/": upstream is required`)
}

func TestExplanations(t *testing.T) {
	const api = "https://api.example.com"
	p := load(t, sample)
	forwarded := []string{"x-tenant: acme", "X-Forwarded-For: 2001:db8::1"}
	for name, c := range map[string]struct {
		request Request
		want    []string
	}{
		"a final route cuts off the rest": {
			Request{Method: "get", URL: api + "/health"},
			[]string{"matches, and is final", "comes after the final route on line 16", "No limit can refuse it"},
		},
		"a respelling is not final": {
			Request{Method: "GET", URL: "api.example.com//health"},
			[]string{"matches a respelling", `flood ip="127.0.0.1"`, "Admitted if its limits allow (upstream http://127.0.0.1:3000)."},
		},
		"a URL with no path": {Request{Method: "GET", URL: api}, []string{"GET api.example.com/\n", "flood ip="}},
		"a trusted proxy is believed": {
			Request{Method: "GET", URL: "/search", Headers: append(forwarded, "Host: api.example.com"), Peer: "10.1.1.1"},
			[]string{`flood ip="2001:db8::`, `tenants tenant="acme" 5/s, burst 5 fails closed here`, "user absent no route here asks for a credential"},
		},
		"any other peer is not": {
			Request{Method: "GET", URL: api + "/search", Headers: forwarded},
			[]string{"header X-Tenant is believed only from a trusted proxy", `tenants ip="127.0.0.1" for want of tenant`},
		},
		"the body names the account": {
			Request{Method: "POST", URL: api + "/login", Body: `{"UserName":"Ann\u001b[2J"}`},
			[]string{`login account="ann\x1b[2j"`, "visits none, for want of session", "Admitted"},
		},
		"the credential decides": {
			Request{Method: "GET", URL: api + "/v1/a", Headers: forwarded, Peer: "10.1.1.1"},
			[]string{"tenant ? from the credential", "tenants tenant=? 5/s", "auth key"},
		},
		"a given tier picks its numbers": {
			Request{Method: "POST", URL: api + "/v1/bulk", Given: map[string]string{"tier": "PRO", "tenant": "acme"}},
			[]string{`tenants tenant="acme" 90/s, burst 90 fails closed here, cost 20, tier pro`, "Admitted"},
		},
		"a preflight": {
			Request{Method: "OPTIONS", URL: api + "/v1/bulk", Headers: []string{"Origin: https://a.example", "Access-Control-Request-Method: POST"}},
			[]string{"fails open\n\nAdmitted if its limits allow (a CORS preflight"},
		},
		"a run":               {Request{Method: "GET", URL: api + "/v1/runs/run_1"}, []string{"Weir serves runs here"}},
		"a cost beyond burst": {Request{Method: "POST", URL: api + "/v1/bulk", Given: map[string]string{"tier": "free"}}, []string{"Refused with 400 cost_too_large"}},
		"a missing account":   {Request{Method: "POST", URL: api + "/login", Body: "{}"}, []string{"Refused with 400 invalid_request. The request has no account"}},
		"two accounts":        {Request{Method: "POST", URL: api + "/login?username=b", Body: `{"username":"a"}`}, []string{"Refused with 400 invalid_request"}},
		"a dot segment":       {Request{Method: "GET", URL: api + "/health/../login"}, []string{"Refused with 400 invalid_request"}},
		"an unnamed host":     {Request{Method: "GET", URL: "/search"}, []string{"Refused with 404 no_route. No route names this host."}},
		"no route":            {Request{Method: "GET", URL: "/other"}, []string{"Refused with 404 no_route. No route matches"}},
	} {
		t.Run(name, func(t *testing.T) {
			e, err := Explain(p, c.request)
			if err != nil {
				t.Fatal(err)
			}
			wantParts(t, printed(t, e), c.want...)
		})
	}
}

func TestBadlyDescribedRequestsAreErrorsThatHoldNoSecret(t *testing.T) {
	p := load(t, sample)
	for want, request := range map[string]Request{
		"give a method and then a URL": {Method: "GET", URL: "http://u:hunter2@bad host/"},
		"give a method":                {Method: "/login", URL: "POST"},
		"header 2 must be written":     {Method: "GET", URL: "/", Headers: []string{"A: b", "Authorization Bearer hunter2"}},
		"is not an IP address":         {Method: "GET", URL: "/", Peer: "example.com"},
		`there is no attribute "plan"`: {Method: "GET", URL: "/", Given: map[string]string{"plan": "pro"}},
	} {
		if _, err := Explain(p, request); !strings.Contains(fmt.Sprint(err), want) || strings.Contains(fmt.Sprint(err), "hunter2") {
			t.Errorf("%+v: got %v, want %q", request, err, want)
		}
	}
}

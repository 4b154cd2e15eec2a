package inspect

import (
	"cmp"
	"math/rand/v2"
	"net/http"
	"net/http/httptest"
	"strconv"
	"testing"

	"github.com/weir/weir/internal/gate"
)

func TestExplanationsAgreeWithTheGate(t *testing.T) {
	p := load(t, `trusted_proxies: [10.0.0.0/8]
attributes:
  tier: {header: X-Tier}
  account: {json: username}
  session: {cookie: sid}
limits:
  flood: {per: [ip], window: {limit: 9000, period: 1h}, on_failure: open}
  bulk: {per: [], window: {limit: 2, period: 1h}, tiers: {pro: {limit: 9000}}, on_failure: open}
  login: {per: [account], window: {limit: 9000, period: 1h}, on_missing: refuse, on_failure: closed}
  visits: {per: [session], window: {limit: 9000, period: 1h}, on_missing: skip, on_failure: open}
  trial: {per: [session], window: {limit: 0, period: 1h}, on_missing: refuse, shadow: true, on_failure: open}
routes:
  - {match: GET /health, limits: [], final: true}
  - {match: api.example.com/, limits: [flood, trial]}
  - {match: POST /login, limits: [login, visits]}
  - {match: /cmd, query: {cmd: bulk}, limits: [bulk], cost: {requests: 3}}
`)
	g, err := gate.New(p, gate.Options{})
	if err != nil {
		t.Fatal(err)
	}
	defer g.Close()
	handler := g.Handler(http.HandlerFunc(func(http.ResponseWriter, *http.Request) {}))

	// spent is what each counter has paid, if the explanations are right.
	random, spent, outcomes := rand.New(rand.NewPCG(1, 2)), map[string]int{}, map[string]bool{}
	pick := func(choices ...string) string { return choices[random.IntN(len(choices))] }
	for range 1000 {
		q := Request{
			Method:  pick("GET", "POST"),
			URL:     pick("api.example.com", "API.example.com.", "other.example.com") + pick("/health", "/health/", "/login", "//Login", "/a/../login", "/cmd", "/cmd?cmd=bulk"),
			Headers: []string{pick("Cookie: sid=1", "X-Tier: Pro", "Accept: */*")},
			Body:    pick("", `{"username":"a"}`, `{"username":"a","USERNAME":"b"}`),
			Peer:    pick("10.0.0.1", "192.0.2.1"),
		}
		e, err := Explain(p, q)
		if err != nil {
			t.Fatal(err)
		}
		status, code, remaining, limits := http.StatusOK, "", "", ""
		if e.Refusal != nil {
			status, code = e.Refusal.Status, string(e.Refusal.Code)
		}
		most := 0
		for _, l := range e.Limits {
			if !l.Skipped && !l.Shadow && e.Refusal == nil {
				cost, _ := strconv.Atoi(cmp.Or(l.Cost, "1"))
				spent[l.Name+l.Counter] += cost
				most = max(most, spent[l.Name+l.Counter])
				remaining, limits = strconv.Itoa(9000-most), limits+l.Name
			}
		}
		r, _ := q.arriving()
		w := httptest.NewRecorder()
		handler.ServeHTTP(w, r)
		if w.Code != status || w.Header().Get("Weir-Refused") != code || code == "" && w.Header().Get("X-RateLimit-Remaining") != remaining {
			t.Fatalf("%+v: explained as %d %s with %s left, but the gate gave %d %v", q, status, code, remaining, w.Code, w.Header())
		}
		outcomes[code+limits] = true
	}
	if len(outcomes) < 8 {
		t.Errorf("the requests reached only %v", outcomes)
	}
}

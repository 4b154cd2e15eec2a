package inspect

import (
	"fmt"
	"math/rand/v2"
	"net/http"
	"net/http/httptest"
	"regexp"
	"slices"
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
  flood: {per: [ip], bucket: {rate: 9000/h}, on_failure: open}
  bulk: {per: [], bucket: {rate: 9000/h, burst: 2}, tiers: {pro: {burst: 9000}}, on_failure: open}
  login: {per: [account], window: {limit: 9000, period: 1h}, on_missing: refuse, on_failure: closed}
  visits: {per: [session], bucket: {rate: 9000/h}, on_missing: skip, on_failure: open}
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

	random, quoted, outcomes := rand.New(rand.NewPCG(1, 2)), regexp.MustCompile(`"(\w+)";`), map[string]bool{}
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
		status, code, limits := http.StatusOK, "", []string{}
		for _, l := range e.Limits {
			if !l.Skipped && !l.Shadow {
				limits = append(limits, l.Name)
			}
		}
		r, _ := q.arriving()
		w := httptest.NewRecorder()
		handler.ServeHTTP(w, r)
		paid := []string{}
		for _, found := range quoted.FindAllStringSubmatch(fmt.Sprint(w.Header().Values("RateLimit-Policy")), -1) {
			paid = append(paid, found[1])
		}
		if e.Refusal != nil {
			status, code, limits, paid = e.Refusal.Status, string(e.Refusal.Code), nil, nil
		}
		slices.Sort(limits)
		slices.Sort(paid)
		if w.Code != status || w.Header().Get("Weir-Refused") != code || !slices.Equal(paid, limits) {
			t.Fatalf("%+v: explained as %d %s %v, but the gate gave %d %v", q, status, code, limits, w.Code, w.Header())
		}
		outcomes[fmt.Sprint(code, limits)] = true
	}
	if len(outcomes) < 8 {
		t.Errorf("the requests reached only %v", outcomes)
	}
}

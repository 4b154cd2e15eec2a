package gate_test

import (
	"context"
	"fmt"
	"net/http"
	"regexp"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/weir/weir/internal/admin"
	"github.com/weir/weir/internal/records"
)

// operate makes a change as the command line would, and waits until the first node obeys it.
func operate[In, Out any](f *keyedFleet, change func(*admin.Operator, context.Context, In) (Out, error), in In) Out {
	f.t.Helper()
	g := f.gates[0]
	out, err := change(&admin.Operator{Policy: g.Policy(), Records: g.Mirror().Store}, f.t.Context(), in)
	if err != nil {
		f.t.Fatal(err)
	}
	for g.Mirror().Sync(f.t.Context()) != nil {
		f.t.Log("the node is slow to read the change")
	}
	return out
}

type countedFinds struct {
	records.Store
	finds *atomic.Int64
}

func (s countedFinds) FindCalls(ctx context.Context, ids []records.CallID) ([]records.Call, error) {
	s.finds.Add(1)
	return s.Store.FindCalls(ctx, ids)
}

func TestOnlyItsOwnerCanTellThatARunExists(t *testing.T) {
	t.Parallel()
	var finds atomic.Int64
	s := keyedSetup{records: "sqlite", proxy: true, wrap: func(s records.Store) records.Store { return countedFinds{s, &finds} }}
	f := s.start(t, 1, `
limits: {shared: {per: [], window: {limit: 100, period: 1h}, on_failure: closed}}
routes:
  - {match: "POST /v1/other/{id}", limits: [], idempotency: {per: [tenant]}, runs: true}
  - {match: POST /v1/execute, auth: key, scopes: [run], limits: [shared], runs: true}
  - {match: /, auth: key, limits: []}`, nil)
	key := func(tenant string, scopes ...string) string {
		return operate(f, (*admin.Operator).CreateKey, admin.NewKey{Tenant: tenant, User: "ann", Scopes: scopes}).Secret
	}
	owner := key("acme", "run")
	path := f.post(0, "/v1/execute", "", taskBody, "X-API-Key", owner).expect(202, "").Header.Get("Location")
	f.get(0, path+"/events", "X-API-Key", owner).expect(200, "")
	f.get(0, path, "X-API-Key", key("acme")).expect(403, "authorization_failed")

	requestID := regexp.MustCompile(`"requestId":"[^"]*"`)
	for secret, status := range map[string]int{"": 401, "weir_sk_false": 401, key("initech"): 404, key("initech", "run"): 404} {
		before := finds.Load()
		seen := func(path string) string {
			a := f.get(0, path, "X-API-Key", secret)
			return fmt.Sprint(a.StatusCode, a.Header["X-Ratelimit-Limit"], requestID.ReplaceAllString(a.text, ""))
		}
		if found, guess := seen(path), seen("/v1/runs/run_"+strings.Repeat("0", 32)); found != guess || !strings.HasPrefix(found, fmt.Sprint(status)) {
			t.Errorf("want %d; the run gives %s, and a guess %s", status, found, guess)
		}
		if status == http.StatusUnauthorized && finds.Load() != before {
			t.Error("a request with no good key cost a look-up")
		}
	}
	if got := f.get(0, path, "X-API-Key", owner).Header.Get("X-Ratelimit-Remaining"); got != "97" {
		t.Errorf("strangers spent the run's limit: %s remain", got)
	}
}

func TestABlockOnAnyLimitStopsReplaysAndRuns(t *testing.T) {
	t.Parallel()
	f := keyedSetup{records: "sqlite"}.start(t, 1, `
limits: {time: {per: [tenant], unit: time, bucket: {rate: 1s/s, burst: 1h}, on_failure: closed}}
routes: [{match: POST /v1/execute, limits: [time], idempotency: {per: [tenant]}, runs: true}]`, nil)
	f.post(0, "/v1/execute", "k", "").expect(200, "")
	path, acme := f.startRun(0, "", ""), admin.Target{Limit: "time", Caller: map[string]string{"tenant": "acme"}}
	operate(f, (*admin.Operator).Block, admin.Exception{Target: acme})
	f.post(0, "/v1/execute", "k", "").expect(403, "authorization_failed")
	f.get(0, path).expect(403, "authorization_failed")
	operate(f, (*admin.Operator).Unblock, acme)
	f.post(0, "/v1/execute", "k", "").expect(200, "replayed")
	f.get(0, path).expect(200, "")
}

func TestOneCallersHeadersNeverReachTheNextCall(t *testing.T) {
	t.Parallel()
	f := keyedSetup{records: "sqlite", proxy: true}.start(t, 1, `
tiers: [pro]
routes: [{match: /public, limits: [], final: true}, {match: /, auth: key, limits: []}]`, func(w http.ResponseWriter, r *http.Request) {
		fmt.Fprint(w, r.Header["Weir-Tenant"], r.Header["Weir-Tier"], r.Header["Authorization"])
	})
	pro := operate(f, (*admin.Operator).CreateKey, admin.NewKey{Tenant: "acme", Tier: "pro"})
	plain := operate(f, (*admin.Operator).CreateKey, admin.NewKey{Tenant: "initech"})
	for range 10 {
		got := f.get(0, "/", "Authorization", "Bearer "+pro.Secret).text + f.get(0, "/", "Authorization", "Bearer "+plain.Secret).text + f.get(0, "/public").text
		if want := "[acme] [pro] []" + "[initech] [] []" + "[] [] []"; got != want {
			t.Fatalf("got %s", got)
		}
	}
}

package metrics_test

import (
	"io"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"os/exec"
	"regexp"
	"strconv"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/weir/weir"
	"github.com/weir/weir/internal/testbed"
	"github.com/weir/weir/metrics"
	"github.com/weir/weir/redisstore"
	"github.com/weir/weir/sqlstore"
)

type values = map[string]float64

// gather names each series by its metric and its labels' values. A histogram gives its count.
func gather(r *prometheus.Registry) values {
	families, err := r.Gather()
	if err != nil {
		panic(err)
	}
	all := values{}
	for _, family := range families {
		for _, m := range family.GetMetric() {
			name := family.GetName()
			for _, label := range m.GetLabel() {
				name += " " + label.GetValue()
			}
			all[strings.TrimSpace(name)] = m.GetCounter().GetValue() + m.GetGauge().GetValue() + float64(m.GetHistogram().GetSampleCount())
		}
	}
	return all
}

type rig struct {
	*testing.T
	gate     *weir.Gate
	registry *prometheus.Registry
}

func parse(t *testing.T, text string) *weir.Policy {
	t.Helper()
	p, err := weir.ParsePolicy([]byte("attributes: {tenant: {header: X-Tenant, trust: client}}\n" + text))
	if err != nil {
		t.Fatal(err)
	}
	return p
}

func newRig(t *testing.T, text string, options ...weir.Option) *rig {
	t.Helper()
	r := &rig{T: t, registry: prometheus.NewPedanticRegistry()}
	var err error
	if r.gate, err = weir.New(parse(t, text), append(options, metrics.Register(r.registry), weir.WithLogger(slog.New(slog.DiscardHandler)))...); err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { r.gate.Close() })
	return r
}

// post has the handler work for the duration in the query, and answer with the request's body.
func (r *rig) post(tenant, target, body string, headers ...string) {
	req := httptest.NewRequest(http.MethodPost, target, strings.NewReader(body))
	req.Header.Set("X-Tenant", tenant)
	for i := 0; i < len(headers); i += 2 {
		req.Header.Set(headers[i], headers[i+1])
	}
	r.gate.Handler(http.HandlerFunc(func(w http.ResponseWriter, req *http.Request) {
		work, _ := time.ParseDuration(req.URL.RawQuery)
		time.Sleep(work)
		w.Header().Set("Content-Type", "application/json")
		_, _ = io.Copy(w, req.Body)
	})).ServeHTTP(httptest.NewRecorder(), req)
}

func (r *rig) want(want values) {
	r.Helper()
	got := gather(r.registry)
	for name, value := range want {
		if have, ok := got["weir_"+name]; !ok || have != value {
			r.Errorf("%s is %v (present: %v), want %v", name, have, ok, value)
		}
	}
}

func TestEveryWayInIsCountedByLimitAndOutcome(t *testing.T) {
	r := newRig(t, `
limits:
  calls: {per: [tenant], window: {limit: 3, period: 1h}, on_failure: open}
  wide:  {per: [], window: {limit: 99, period: 1h}, on_failure: open}
  trial: {per: [tenant], window: {limit: 1, period: 1h}, on_failure: open, shadow: true}
  flaky: {random: {refuse: 1}, on_failure: open, shadow: true}
routes: [{match: /a, limits: [calls, wide, trial, flaky]}]`)
	for _, path := range []string{"/a", "/a", "/a", "/a", "/nowhere"} {
		r.post("acme", path, "")
	}
	calls, _ := r.gate.Limiter("calls")
	calls.Allow(t.Context(), "acme")
	calls.Allow(t.Context(), "other")
	if _, err := r.gate.Admit(t.Context(), weir.Work{Limits: []string{"calls"}, Attributes: map[string]string{"tenant": "acme"}}); err != nil {
		t.Fatal(err)
	}
	r.want(values{
		"requests_total admitted": 4, "requests_total rate_limited": 3, "requests_total no_route": 1,
		"decisions_total calls admitted": 4, "decisions_total calls refused": 3, "charged_total calls requests": 4,
		"decisions_total wide admitted": 3, "decisions_total wide refused": 0,
		"decisions_total trial admitted": 1, "decisions_total trial shadow_refused": 2, "decisions_total flaky shadow_refused": 4,
		"memory_keys calls": 2,
	})
}

func TestCostsAreCountedAsSettledAndUnreadOnesToo(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t, `
limits:
  time:   {per: [tenant], unit: time, bucket: {rate: 1s/s, burst: 1h}, on_failure: open}
  tokens: {per: [tenant], unit: tokens, hold: 1000, window: {limit: 99000, period: 1h}, on_failure: open}
routes: [{match: /, limits: [time, tokens], cost: {tokens: {json: used}}}]`)
		r.post("acme", "/?2500ms", `{"used":150}`)
		r.want(values{"charged_seconds_total time": 2.5, "charged_total tokens tokens": 150, "cost_unread_total tokens": 0})
		r.post("acme", "/", `{}`)
		r.post("acme", "/", `{"used":-5}`)
		r.want(values{"charged_total tokens tokens": 2150, "cost_unread_total tokens": 2})
	})
}

func TestTheQueueIsShownAndAShedCallCostsNothing(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t, `
capacity: {concurrency: 1, queue: {wait: 1s}}
limits: {calls: {per: [tenant], window: {limit: 9, period: 1h}, on_failure: open}}
routes: [{match: /, limits: [calls]}]`)
		for range 2 {
			go r.post("acme", "/?5s", "")
			time.Sleep(time.Millisecond)
		}
		time.Sleep(time.Minute)
		go r.post("acme", "/?5s", "")
		synctest.Wait()
		r.want(values{
			"capacity_slots": 1, "capacity_running": 1, "queue_waiting": 0, "queue_calls_total admitted": 2, "queue_calls_total shed": 1,
			"requests_total overloaded": 1, "charged_total calls requests": 2,
		})
		time.Sleep(time.Minute)
	})
}

func TestReplaysRunsAndReloadsAreCounted(t *testing.T) {
	t.Parallel()
	text := "data_dir: " + t.TempDir() + "\nroutes: [{match: /, limits: [], idempotency: {per: [tenant]}, runs: true}]"
	r := newRig(t, text, weir.WithRecords(sqlstore.Open))
	for _, body := range []string{"{}", "{}", "[]"} {
		r.post("acme", "/", body, "Idempotency-Key", "k")
	}
	r.post("acme", "/", "{}", "Prefer", "respond-async")
	if r.gate.Reload(parse(t, text)) != nil || r.gate.Reload(parse(t, text+"\nnamespace: other")) == nil {
		t.Fatal("only the first reload should succeed")
	}
	r.want(values{
		"requests_total admitted": 2, "requests_total replayed": 1, "requests_total idempotency_conflict": 1,
		"reloads_total succeeded": 1, "reloads_total failed": 1, "policy_stale": 1,
	})
}

func TestAnOutageShowsEachPostureInForce(t *testing.T) {
	t.Parallel()
	redis := testbed.StartRedis(t)
	r := newRig(t, "counters: "+redis.URL+`
store: {timeout: 2s}
limits:
  a: {per: [tenant], window: {limit: 9, period: 1h}, on_failure: open}
  b: {per: [tenant], window: {limit: 9, period: 1h}, on_failure: closed}
  c: {per: [tenant], window: {limit: 2, period: 1h}, on_failure: local, local_share: 0.5}
routes: [{match: /a, limits: [a]}, {match: /b, limits: [b]}, {match: /c, limits: [c]}]`, weir.WithCounters(redisstore.Open))
	r.post("acme", "/a", "")
	r.want(values{"store_wait_seconds": 1, "posture_in_force a open": 0, "decisions_total a admitted": 1})
	redis.Kill()
	for _, path := range []string{"/a", "/b", "/c", "/c"} {
		r.post("acme", path, "")
	}
	r.want(values{
		"posture_in_force a open": 1, "posture_in_force b closed": 1, "posture_in_force c local": 1, "posture_in_force a closed": 0,
		"decisions_total a uncounted": 1, "decisions_total b unavailable": 1, "decisions_total c admitted": 1, "decisions_total c refused": 1,
		"posture_decisions_total c local": 2, "requests_total limiter_unavailable": 1,
	})
}

func TestFullTablesAreShown(t *testing.T) {
	r := newRig(t, `
limits:
  roomy: {per: [tenant], window: {limit: 5, period: 1h}, on_failure: open, max_keys: 100}
  spent: {per: [tenant], window: {limit: 1, period: 1h}, on_failure: open, max_keys: 100}
routes: [{match: /, limits: [roomy, spent]}]`)
	for i := range 1000 {
		r.post(strconv.Itoa(i), "/", "")
	}
	got := gather(r.registry)
	r.want(values{
		"memory_max_keys roomy": 100, "memory_evictions_total roomy": 1000 - got["weir_memory_keys roomy"], "posture_in_force roomy open": 0,
		"memory_overflows_total spent": 900, "decisions_total spent uncounted": 900, "posture_in_force spent open": 1,
	})
}

func TestTheSeriesStayTheSameUnderAMillionCallers(t *testing.T) {
	t.Parallel()
	r := newRig(t, `
limits: {calls: {per: [tenant], window: {limit: 5, period: 1h}, on_failure: open}}
routes: [{match: /, limits: [calls]}]`)
	before := len(gather(r.registry))
	calls, _ := r.gate.Limiter("calls")
	for i := range 1_000_000 {
		if name := strconv.Itoa(i); i%1000 == 0 {
			r.post(name, "/"+name, "")
		} else {
			calls.Allow(t.Context(), name)
		}
	}
	if after := gather(r.registry); len(after) != before {
		t.Errorf("%d series became %d", before, len(after))
	}
	r.want(values{"requests_total admitted": 1_000_000, "memory_keys calls": 1_000_000})
}

func TestGatesShareARegistryOnlyUnderLabelsOfTheirOwn(t *testing.T) {
	p, registry := parse(t, "routes: [{match: /, limits: []}]"), prometheus.NewRegistry()
	open := func(name string) (*weir.Gate, error) {
		return weir.New(p, metrics.Register(prometheus.WrapRegistererWith(prometheus.Labels{"gate": name}, registry)))
	}
	first, _ := open("first")
	second, _ := open("second")
	if _, err := open("first"); err == nil || !strings.Contains(err.Error(), "WrapRegistererWith") {
		t.Errorf("got %v", err)
	}
	if first.Close(); len(gather(registry)) == 0 || second.Close() != nil || len(gather(registry)) != 0 {
		t.Errorf("closed gates left %v", gather(registry))
	}
}

func TestTheRootPackageLinksNoPrometheusOrOpenTelemetry(t *testing.T) {
	t.Parallel()
	out, err := exec.Command("go", "list", "-deps", "..").Output()
	if found := regexp.MustCompile(`.*(prometheus|opentelemetry).*`).Find(out); err != nil || found != nil {
		t.Errorf("%s %v", found, err)
	}
}

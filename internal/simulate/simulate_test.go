package simulate

import (
	"bytes"
	"cmp"
	"fmt"
	"math/rand/v2"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/weir/weir/internal/alias"
	"github.com/weir/weir/internal/gate"
	"github.com/weir/weir/internal/logfile"
	"github.com/weir/weir/internal/policy"
)

func parse(t *testing.T, limits string) *policy.Policy {
	t.Helper()
	var names []string
	for line := range strings.Lines(strings.TrimSpace(limits)) {
		name, _, _ := strings.Cut(line, ":")
		names = append(names, name)
	}
	p, err := policy.Parse(fmt.Appendf(nil, "attributes: {tenant: {header: X-Tenant, trust: client}, key: {header: X-Key, trust: client}}\nroutes: [{match: /, limits: [%s]}]\nlimits:\n  %s",
		strings.Join(names, ","), strings.ReplaceAll(strings.TrimSpace(limits), "\n", "\n  ")), "")
	if err != nil {
		t.Fatal(err)
	}
	return p
}

type visit struct {
	at, lasts time.Duration
	tenant    string
	tokens    int
}

// traffic is ten minutes in which a few tenants are much busier than the rest.
func traffic() []visit {
	rng, visits := rand.New(rand.NewPCG(1, 2)), make([]visit, 4000)
	for i := range visits {
		lasts := time.Duration(1+rng.ExpFloat64()*700_000) * time.Microsecond
		visits[i] = visit{time.Duration(rng.Int64N(600e6)) * time.Microsecond, lasts, fmt.Sprint("t", rng.IntN(1+rng.IntN(1+rng.IntN(40)))), rng.IntN(300)}
	}
	return visits
}

// logOf writes the visits as Caddy would: each when it ends.
func logOf(visits []visit) string {
	var log strings.Builder
	for _, v := range slices.SortedFunc(slices.Values(visits), func(a, b visit) int { return cmp.Compare(a.at+a.lasts, b.at+b.lasts) }) {
		fmt.Fprintf(&log, `{"ts":%q,"request":{"client_ip":"192.0.2.1","method":"GET","uri":"/","headers":{"X-Tenant":[%q]}},"duration":%f,"status":200,"tokens":%d}`+"\n",
			time.Date(2000, 1, 1, 0, 0, 0, 0, time.UTC).Add(v.at+v.lasts).Format(time.RFC3339Nano), v.tenant, v.lasts.Seconds(), v.tokens)
	}
	return log.String()
}

func run(t *testing.T, log string, o Options) *Report {
	t.Helper()
	o.Host, o.Top = "localhost", 3
	r, err := Run(t.Context(), []logfile.Source{{Name: "log", Reader: strings.NewReader(log)}}, o)
	if err != nil {
		t.Fatal(err)
	}
	return r
}

// live sends the visits through the middleware, and counts its refusals by code.
func live(t *testing.T, p *policy.Policy, visits []visit) map[string]int64 {
	codes := map[string]int64{}
	synctest.Test(t, func(t *testing.T) {
		g, err := gate.New(p, gate.Options{})
		if err != nil {
			t.Fatal(err)
		}
		defer g.Close()
		var wg sync.WaitGroup
		var mu sync.Mutex
		for _, v := range visits {
			wg.Go(func() {
				time.Sleep(v.at)
				w, r := httptest.NewRecorder(), httptest.NewRequest(http.MethodGet, "/", nil)
				r.Header.Set("X-Tenant", v.tenant)
				g.Handler(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
					time.Sleep(v.lasts)
					w.Header().Set("Weir-Cost", fmt.Sprint("tokens=", v.tokens))
				})).ServeHTTP(w, r)
				mu.Lock()
				defer mu.Unlock()
				if code := w.Header().Get("Weir-Refused"); code != "" {
					codes[code]++
				}
			})
		}
		wg.Wait()
	})
	return codes
}

func TestAgreesWithALiveRunOfTheSameTraffic(t *testing.T) {
	p, visits := parse(t, `
calls:  {per: [tenant], window: {limit: 40, period: 1m}, on_failure: closed}
time:   {per: [tenant], unit: time, window: {limit: 6s, period: 15s}, on_failure: closed}
slots:  {per: [tenant], concurrency: {limit: 2}, on_failure: closed}
tokens: {per: [tenant], unit: tokens, hold: 200, window: {limit: 20000, period: 5m}, on_failure: closed}`), traffic()
	got, want := run(t, logOf(visits), Options{Policy: p}), live(t, p, visits)
	if len(want) != 3 || fmt.Sprint(got.Codes) != fmt.Sprint(want) || got.Admitted+got.Refused != int64(len(visits)) {
		t.Errorf("simulated %v, live %v", got.Codes, want)
	}
	if top := got.Limits[1].MostRefused[0]; top.Caller != "tenant=t0" {
		t.Errorf("the most refused is %+v", top)
	}

	// Live, a bucket holds a caller who is a moment early, which a simulation refuses.
	p = parse(t, "time: {per: [tenant], unit: time, bucket: {rate: 400ms/s, burst: 6s}, on_failure: closed}")
	simulated, refused := run(t, logOf(visits), Options{Policy: p}).Refused, live(t, p, visits)["time_limited"]
	if refused < 500 || max(simulated-refused, refused-simulated) > refused/25 {
		t.Errorf("a bucket refused %d simulated, and %d live", simulated, refused)
	}
}

func TestSuggestionSparesTheShareAskedForAndLittleMore(t *testing.T) {
	log := logOf(traffic())
	for _, limit := range []string{"bucket: {rate: 1/1m, burst: 2}", "window: {period: 1m, limit: 2}", "unit: time, bucket: {rate: 10ms/s, burst: 1s}"} {
		before := "l: {per: [tenant], on_failure: closed, " + limit + "}"
		suggestion := run(t, log, Options{Policy: parse(t, before), Spare: 0.8}).Limits[0].Suggestion
		from := max(strings.Index(before, "rate:"), strings.Index(before, "limit:"))
		r := run(t, log, Options{Policy: parse(t, before), Other: parse(t, before[:from]+suggestion+"}}")})
		after := r.Compared.Limits[0]
		if refused := float64(after.CallersRefused) / float64(after.Callers); refused > 0.2 || refused < 0.08 {
			t.Errorf("%s: under %q, %d of %d callers are refused", limit, suggestion, after.CallersRefused, after.Callers)
		}
		if c := r.Compared; c.NewlyAdmitted == 0 || c.NewlyAdmitted-c.NewlyRefused != r.Refused-c.Refused {
			t.Errorf("%s: the comparison does not add up: %+v", limit, c)
		}
	}
}

func TestManyCallersAreEstimatedFromASample(t *testing.T) {
	var log strings.Builder
	const callers = 3 * mostCounted
	for i := range callers {
		fmt.Fprintf(&log, `10.%d.%d.%d - - [02/Jan/2027:12:00:00 +0000] "GET / HTTP/1.1" 200 5`+"\n", i>>16, i>>8&255, i&255)
	}
	l := run(t, log.String(), Options{Policy: parse(t, "l: {per: [ip], bucket: {rate: 1/s}, on_failure: closed}")}).Limits[0]
	if !l.Estimated || l.Callers < callers*97/100 || l.Callers > callers*103/100 {
		t.Errorf("%d callers were counted as %+v", callers, l.Callers)
	}
}

func TestReportSaysWhatTheLogCannotAndKeepsTextAsText(t *testing.T) {
	const line = `192.0.2.1 - </script><b> [02/Jan/2027:12:00:00 +0000] "GET / HTTP/1.1" 200 5` + "\n"
	p := parse(t, "l: {per: [tenant], unit: time, bucket: {rate: 1ms/s, burst: 100ms}, on_failure: closed}")
	var text, page bytes.Buffer
	if err := run(t, line+"\x1b[2J\n"+line, Options{Policy: p}).Print(&text); err != nil {
		t.Fatal(err)
	}
	for _, want := range []string{"1 line skipped", "log:2", "admits 1 and refuses 1 (50%)", "ip=192.0.2.1", "have no duration", "have no tenant"} {
		if !strings.Contains(text.String(), want) || strings.Contains(text.String(), "\x1b") {
			t.Errorf("no %q in\n%s", want, &text)
		}
	}
	r := run(t, line+line, Options{Policy: p, Attributes: map[string]string{"tenant": "remote_user"}})
	if err := r.WriteHTML(&page); err != nil || r.Limits[0].MostRefused[0].Caller != "tenant=</script><b>" || strings.Contains(page.String(), "<b>") {
		t.Errorf("%v: the page does not escape %+v", err, r.Limits[0].MostRefused)
	}
}

func TestLinesWithNoAddressAreNoted(t *testing.T) {
	const rest = ` - - [02/Jan/2027:12:00:00 +0000] "GET / HTTP/1.1" 200 5` + "\n"
	p := parse(t, "l: {per: [ip], bucket: {rate: 1/s}, on_failure: closed}")
	r := run(t, "192.0.2.1"+rest+"a.example"+rest+`{"time":1798891200,"src":"192.0.2.2","method":"GET","path":"/"}`, Options{Policy: p})
	if !strings.Contains(strings.Join(r.Notes, "\n"), "2 of 3 requests have no address") {
		t.Errorf("the notes are %q", r.Notes)
	}
	r = run(t, `{"time":1798891200,"src":"192.0.2.2","method":"GET","path":"/"}`, Options{Policy: p, Attributes: map[string]string{"ip": "src"}})
	if strings.Contains(strings.Join(r.Notes, "\n"), "no address") || r.Limits[0].Heaviest[0].Caller != "ip=192.0.2.2" {
		t.Errorf("with the field named: %+v", r.Result)
	}
}

func TestHiddenCallersHaveTheGatewaysAliases(t *testing.T) {
	p := parse(t, "l: {per: [key], bucket: {rate: 1/s}, on_failure: closed}")
	p.Observe.Salt = "shared by the nodes"
	want := "key=" + alias.NewSalt(p.Observe.Salt).Of("hunter2")
	for _, line := range []string{
		`{"time":1798891200,"method":"GET","path":"/","key":"hunter2"}`,
		`{"weir":1,"time":1798891200,"method":"GET","path":"/","attributes":{"key":"` + want[len("key="):] + `"},"outcome":"admitted"}`,
	} {
		if got := run(t, line, Options{Policy: p}).Limits[0].Heaviest[0].Caller; got != want {
			t.Errorf("%s: got %s, want %s", line, got, want)
		}
	}
}

package e2e

import (
	"encoding/hex"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"syscall"
	"testing"
	"time"

	collector "go.opentelemetry.io/proto/otlp/collector/trace/v1"
	"google.golang.org/protobuf/proto"

	"github.com/weir/weir/internal/testbed"
)

// observeGet takes headers as names and values in turn.
func observeGet(t *testing.T, url string, headers ...string) (status int, body string) {
	t.Helper()
	r, _ := http.NewRequest(http.MethodGet, url, nil)
	for i := 0; i < len(headers); i += 2 {
		r.Header.Set(headers[i], headers[i+1])
	}
	reply, err := http.DefaultClient.Do(r)
	if err != nil {
		t.Fatal(err)
	}
	defer reply.Body.Close()
	text, _ := io.ReadAll(reply.Body)
	return reply.StatusCode, string(text)
}

func observeFile(parts ...string) string {
	text, _ := os.ReadFile(filepath.Join(parts...))
	return string(text)
}

func TestMetricsSatisfyPromtoolTheAlertsAndTheDocs(t *testing.T) {
	t.Parallel()
	w := testbed.Serve(t, "upstream: "+testbed.Nginx(t, 1, "", "return 200;")+"\ncounters: "+testbed.StartRedis(t).URL+`
admin: {listen: 127.0.0.1:0, token: sesame}
observe: {access_log: access.log}
capacity: {concurrency: 4}
limits:
  calls: {per: [ip], bucket: {rate: 9/s}, on_failure: open}
  time:  {per: [ip], unit: time, bucket: {rate: 1s/s, burst: 9s}, on_failure: open}
routes: [{match: /, limits: [calls, time]}]`)
	observeGet(t, w.URL)
	testbed.WriteFile(t, w.Dir, "weir.yaml", "routes: broken")
	w.AwaitOutput("reload failed")
	if status, _ := observeGet(t, w.AdminURL+"/metrics"); status != http.StatusUnauthorized {
		t.Errorf("with no token: %d", status)
	}
	_, metrics := observeGet(t, w.AdminURL+"/metrics", "Authorization", "Bearer sesame")
	for _, want := range []string{`weir_requests_total{outcome="admitted"} 1`, "weir_policy_stale 1", "weir_store_wait_seconds_count 1", "go_goroutines"} {
		if !strings.Contains(metrics, "\n"+want) {
			t.Errorf("no %s in\n%s", want, metrics)
		}
	}

	const rules = "../examples/prometheus/alerts.yaml"
	for _, args := range [][]string{{"check", "metrics"}, {"check", "rules", rules}, {"test", "rules", "testdata/alerts.yaml"}} {
		cmd := exec.Command(testbed.Program(t, "promtool"), args...)
		cmd.Stdin = strings.NewReader(metrics)
		if out, err := cmd.CombinedOutput(); err != nil {
			t.Errorf("promtool %s: %v\n%s", args, err, out)
		}
	}
	docs := observeFile("../docs/observability.md")
	for _, name := range regexp.MustCompile(`weir_\w+`).FindAllString(observeFile(rules)+docs, -1) {
		if !regexp.MustCompile(`\b` + name + `\b`).MatchString(metrics) {
			t.Errorf("there is no metric %s", name)
		}
	}
	for _, found := range regexp.MustCompile(`TYPE (weir_\w+)`).FindAllStringSubmatch(metrics, -1) {
		if !strings.Contains(docs, "`"+found[1]+"`") {
			t.Errorf("%s is not in the docs", found[1])
		}
	}
}

func TestAFloodIsSampledInTheLogAndWholeInTheAccessLog(t *testing.T) {
	t.Parallel()
	w := testbed.Serve(t, "upstream: "+testbed.Nginx(t, 1, "", "return 200;")+`
observe: {access_log: access.log}
attributes: {tenant: {header: X-Tenant, trust: client}, key: {header: X-Key, trust: client}}
limits: {calls: {per: [tenant, key], window: {limit: 1, period: 1h}, on_failure: open}}
routes: [{match: /, limits: [calls]}]`)
	call := func() { observeGet(t, w.URL+"/?token=hunter2", "X-Tenant", "a level=ERROR", "X-Key", "hunter2") }
	call()
	testbed.Eventually(t, "the first line", func() bool { return observeFile(w.Dir, "access.log") != "" })
	if err := os.Rename(filepath.Join(w.Dir, "access.log"), filepath.Join(w.Dir, "access.log.1")); err != nil {
		t.Fatal(err)
	}
	w.Signal(syscall.SIGHUP)
	w.AwaitOutput("msg=reloaded")
	for range 300 {
		call()
	}
	w.Stop()
	log, access := w.Output(), observeFile(w.Dir, "access.log")
	if n := strings.Count(log, `msg=refused code=rate_limited limit=calls route=/ ip=127.0.0.1 caller.tenant="a level=ERROR" caller.key=~`); n < 10 || n > 50 ||
		!strings.Contains(log, "like=refused code=rate_limited limit=calls") {
		t.Errorf("%d refusals in\n%s", n, log)
	}
	if strings.Count(access, "\n") != 300 || strings.Count(access, `"status":429`) != 300 || strings.Contains(access+log, "hunter2") {
		t.Errorf("the access log is\n%.2000s", access)
	}
}

func TestTraceContextIsPassedOnAndSpansAreSentWhenAsked(t *testing.T) {
	t.Parallel()
	const traceID, parentID = "4bf92f3577b34da6a3ce929d0e0e4736", "00f067aa0ba902b7"
	const parent = "00-" + traceID + "-" + parentID + "-01"
	policy := "upstream: " + testbed.Nginx(t, 1, "", `return 200 "$http_traceparent $http_tracestate $http_baggage";`) + `
limits: {calls: {per: [ip], window: {limit: 2, period: 1h}, on_failure: open}}
routes: [{name: all, match: /, limits: [calls]}]`
	headers := []string{"Traceparent", parent, "Tracestate", "a=b", "Baggage", "c=d"}
	if _, got := observeGet(t, testbed.Serve(t, policy).URL, headers...); got != parent+" a=b c=d" {
		t.Errorf("with no spans the upstream got %q", got)
	}

	posted := make(chan []byte, 8)
	sink := httptest.NewServer(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
		if body, _ := io.ReadAll(r.Body); r.URL.Path == "/v1/traces" {
			posted <- body
		}
	}))
	defer sink.Close()
	w := testbed.Serve(t, policy+"\nobserve: {traces: {endpoint: "+sink.URL+", sample: 0}}", "OTEL_BSP_SCHEDULE_DELAY=50")
	if _, got := observeGet(t, w.URL); strings.TrimSpace(got) != "" {
		t.Errorf("a request that is not sampled gained %q", got)
	}
	_, upstream := observeGet(t, w.URL+"/?token=hunter2", headers...)
	observeGet(t, w.URL, headers...)
	var all []byte // joined protocol buffers merge
	var sent collector.ExportTraceServiceRequest
	var spans []string
	testbed.Eventually(t, "two spans", func() bool {
		if len(posted) > 0 {
			all = append(all, <-posted...)
		}
		spans = nil
		_ = proto.Unmarshal(all, &sent)
		for _, resource := range sent.GetResourceSpans() {
			for _, s := range resource.GetScopeSpans()[0].GetSpans() {
				text := s.GetName() + " " + hex.EncodeToString(s.GetParentSpanId())
				if upstream == "00-"+traceID+"-"+hex.EncodeToString(s.GetSpanId())+"-01 a=b c=d" {
					text += " parent-of-upstream"
				}
				for _, a := range s.GetAttributes() {
					if strings.HasPrefix(a.GetKey(), "weir.") {
						text += " " + a.GetValue().GetStringValue()
					}
				}
				spans = append(spans, text)
			}
		}
		return len(spans) >= 2
	})
	if got, want := strings.Join(spans, ", "), "all "+parentID+" parent-of-upstream admitted, all "+parentID+" rate_limited calls"; got != want || strings.Contains(string(all), "hunter2") {
		t.Errorf("got %s, want %s", got, want)
	}
}

func TestTheDemosDashboardNamesItsNoisyTenant(t *testing.T) {
	t.Parallel()
	demo := testbed.Start(t, testbed.Command(t, t.TempDir(), "demo", "--listen", "127.0.0.1:0"))
	demo.AwaitOutput("Ctrl-C")
	url := regexp.MustCompile(`(?m)^ +(http\S+)$`).FindStringSubmatch(demo.Output())[1]
	refused := regexp.MustCompile(`"refused":{"total":\d+,"callers":\[{"values":\[{"attribute":"tenant","text":"firehose"`)
	testbed.Eventually(t, "firehose to be refused", func() bool {
		_, body := observeGet(t, url+"/api/dashboard/overview")
		return refused.MatchString(body) && strings.Contains(body, "harbor")
	})
	demo.Stop()
}

func TestTheDecisionServiceIsCountedToo(t *testing.T) {
	t.Parallel()
	w := testbed.Serve(t, `
admin: {listen: 127.0.0.1:0}
decide: {listen: 127.0.0.1:0, forward_auth: true}
trusted_proxies: [127.0.0.1/32]
limits: {calls: {per: [ip], window: {limit: 1, period: 1h}, on_failure: open}}
routes: [{match: /, limits: [calls]}]`)
	for range 3 {
		observeGet(t, w.Listener("decide")+"/auth", "X-Forwarded-Method", "GET", "X-Forwarded-Host", "example.com", "X-Forwarded-Uri", "/", "X-Forwarded-For", "192.0.2.1")
	}
	_, metrics := observeGet(t, w.AdminURL+"/metrics")
	for _, want := range []string{`weir_requests_total{outcome="rate_limited"} 2`, `weir_decisions_total{limit="calls",outcome="admitted"} 1`} {
		if !strings.Contains(metrics, want+"\n") {
			t.Errorf("no %s in\n%s", want, regexp.MustCompile(`(?m)^weir_.* [1-9]$`).FindAllString(metrics, -1))
		}
	}
}

func TestQuestionsAreLoggedWithNoDuration(t *testing.T) {
	t.Parallel()
	w := testbed.Serve(t, `
decide: {listen: 127.0.0.1:0, forward_auth: true}
observe: {access_log: access.log}
attributes: {key: {header: X-Key, trust: client}}
limits: {calls: {per: [key], window: {limit: 1, period: 1h}, on_failure: open}}
routes: [{match: /, limits: [calls]}]`)
	observeGet(t, w.Listener("decide")+"/auth", "X-Forwarded-Method", "GET", "X-Forwarded-Uri", "/a?b=hunter2", "X-Forwarded-For", "192.0.2.1", "X-Key", "hunter2")
	reply, err := http.Post(w.Listener("decide")+"/v1/admit", "application/json", strings.NewReader(`{"limits":["calls"],"attributes":{"key":"hunter2"}}`))
	if err != nil {
		t.Fatal(err)
	}
	reply.Body.Close()
	w.Stop()
	log, access := w.Output(), observeFile(w.Dir, "access.log")
	if !strings.Contains(log, "msg=refused code=rate_limited limit=calls") || strings.Count(access, "\n") != 2 || !strings.Contains(access, `"path":"/a","ip":"192.0.2.1"`) ||
		!strings.Contains(access, `"status":429`) || strings.Contains(access, "duration_ms") || strings.Contains(log+access, "hunter2") {
		t.Errorf("the log is\n%s\nand the access log\n%s", log, access)
	}
}

func TestLogsThatNobodyReadsHoldUpNoRequest(t *testing.T) {
	t.Parallel()
	reader, pipe, err := os.Pipe()
	if err != nil {
		t.Fatal(err)
	}
	defer pipe.Close()
	defer reader.Close()
	dir, addr := t.TempDir(), testbed.FreeAddr(t)
	testbed.WriteFile(t, dir, "weir.yaml", "listen: "+addr+"\nupstream: "+testbed.Nginx(t, 1, "", "return 200;")+`
observe: {access_log: stdout}
routes: [{match: /a/, limits: []}]`)
	cmd := testbed.Command(t, dir, "serve")
	cmd.Stdout, cmd.Stderr = pipe, pipe
	p := testbed.Start(t, cmd)
	p.AwaitListen(addr)
	client := &http.Client{Timeout: 20 * time.Second}
	get := func(path string, want int) {
		reply, err := client.Get("http://" + addr + path)
		if err != nil || reply.StatusCode != want {
			t.Fatalf("%s: %v, %v", path, reply, err)
		}
		reply.Body.Close()
	}
	for range 500 { // several times what a pipe holds
		get("/a"+strings.Repeat("/fifteen-letters", 30), http.StatusOK)
	}
	get("/b", http.StatusNotFound) // a refusal is logged
	reader.Close()
	get("/b", http.StatusNotFound)
	if exit := p.Stop(); exit != 0 {
		t.Errorf("exit status %d after the pipe was closed", exit)
	}
}

package e2e

import (
	"encoding/json"
	"net/http"
	"net/http/httptest"
	"path/filepath"
	"strconv"
	"strings"
	"testing"

	"github.com/weir/weir/internal/testbed"
)

func TestSimulatingAGatewaysOwnLogGivesItsDecisions(t *testing.T) {
	t.Parallel()
	api := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("Weir-Cost", "time="+r.URL.Query().Get("ms"))
	}))
	defer api.Close()
	weir := testbed.Serve(t, `
upstream: `+api.URL+`
observe: {access_log: access.log}
attributes: {tenant: {header: X-Tenant, trust: client}}
limits:
  calls: {per: [tenant], window: {limit: 12, period: 1h}, on_failure: closed}
  time: {per: [tenant], unit: time, window: {limit: 5s, period: 1h}, on_failure: closed}
routes: [{match: /, limits: [calls, time]}]`)
	live := map[string]int{}
	for i := range 60 {
		req, _ := http.NewRequest(http.MethodGet, weir.URL+"/?ms="+strconv.Itoa(1+i%3*450), nil)
		req.Header.Set("X-Tenant", "<script>"+strconv.Itoa(i%3))
		resp, err := http.DefaultClient.Do(req)
		if err != nil {
			t.Fatal(err)
		}
		if resp.Body.Close(); resp.StatusCode != http.StatusOK {
			live[resp.Header.Get("Weir-Refused")]++
		}
	}
	weir.Stop()
	stdout, stderr, _ := testbed.Run(t, weir.Dir, "simulate", "access.log", "--json")
	var got struct {
		Requests, Admitted, Refused, Skipped int
		Codes                                map[string]int
	}
	if err := json.Unmarshal([]byte(stdout), &got); err != nil || len(live) != 2 || got.Requests != 60 || got.Admitted+got.Refused != 60 ||
		got.Codes["rate_limited"] != live["rate_limited"] || got.Codes["time_limited"] != live["time_limited"] {
		t.Errorf("simulated %+v, live %v: %v %s", got, live, err, stderr)
	}

	testbed.WriteFile(t, weir.Dir, "junk.log", "<b>junk")
	testbed.Run(t, weir.Dir, "simulate", "access.log", "junk.log", "--html", "report.html", "--spare", "100%")
	page := openDashboard(t, "file://"+filepath.Join(weir.Dir, "report.html"))
	page.sees("main", "60 requests", "tenant=<script>2", "limit: 20", "time_limited", "junk.log:1", "<b>junk")
	if plots := page.read(`document.querySelectorAll(".plot svg *").length`); plots == "0" {
		t.Error("the report has no plot")
	}
}

func TestShellCompletesCommandsAndFlags(t *testing.T) {
	t.Parallel()
	for want, args := range map[string][]string{
		"simulate": {"__complete", "sim"}, "--spare": {"__complete", "simulate", "--sp"}, "__start_weir": {"completion", "bash"}, `"definitions"`: {"schema"},
	} {
		if stdout, _, _ := testbed.Run(t, t.TempDir(), args...); !strings.Contains(stdout, want) {
			t.Errorf("weir %v printed no %s", args, want)
		}
	}
}

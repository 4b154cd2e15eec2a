package e2e

import (
	"context"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/hashicorp/go-retryablehttp"

	"github.com/weir/weir/internal/testbed"
)

func TestDemoDoesWhatItsPrintedLinesSay(t *testing.T) {
	t.Parallel()
	dir := t.TempDir()
	start := func() *testbed.Process {
		p := testbed.Start(t, testbed.Command(t, dir, "demo"))
		p.AwaitOutput("Ctrl-C")
		return p
	}
	start()
	demo := start() // its usual port is now taken
	var got []string
	for _, line := range regexp.MustCompile(`(?m)^curl .*`).FindAllString(demo.Output(), -1) {
		out, err := exec.Command("sh", "-c", line).Output()
		if err != nil {
			t.Fatalf("%s: %v", line, err)
		}
		var outcome []string
		for _, m := range regexp.MustCompile(`(?m)^(?:HTTP/1.1|Weir-Refused:) (\w+)`).FindAllStringSubmatch(string(out), -1) {
			outcome = append(outcome, m[1])
		}
		got = append(got, strings.Join(outcome, " "))
	}
	if want := []string{"200", "200 200 429 rate_limited", "200 429 time_limited"}; !slices.Equal(got, want) {
		t.Errorf("got %q, want %q", got, want)
	}
	exit := demo.Stop()
	if left, _ := os.ReadDir(dir); exit != 0 || len(left) > 0 {
		t.Errorf("it exited with %d and left %v", exit, left)
	}
}

func TestStockClientsGetThroughByObeyingRetryAfter(t *testing.T) {
	t.Parallel()
	api := testbed.Nginx(t, 1, "", `return 200 "from nginx";`)
	serve := func(t *testing.T) string {
		return testbed.StartWeir(t, testbed.Command(t, t.TempDir(), "serve", "--listen", "127.0.0.1:0", "--upstream", api, "--limit", "1/2s")).URL
	}
	t.Run("curl", func(t *testing.T) {
		t.Parallel()
		url := serve(t)
		// Left to itself curl would retry after one second, which is too soon.
		out, err := exec.Command(testbed.Program(t, "curl"), "--no-progress-meter", "--fail", "--retry", "1", url, url).CombinedOutput()
		if err != nil || strings.Count(string(out), "from nginx") != 2 || !strings.Contains(string(out), "429") {
			t.Errorf("%v: %s", err, out)
		}
	})
	t.Run("retryablehttp", func(t *testing.T) {
		t.Parallel()
		url, client := serve(t), retryablehttp.NewClient()
		client.Logger, client.RetryMax, client.RetryWaitMin = nil, 1, time.Millisecond
		var statuses []int
		client.CheckRetry = func(ctx context.Context, resp *http.Response, err error) (bool, error) {
			if err == nil {
				statuses = append(statuses, resp.StatusCode)
			}
			return retryablehttp.DefaultRetryPolicy(ctx, resp, err)
		}
		for range 2 {
			resp, err := client.Get(url)
			if err != nil {
				t.Fatal(err)
			}
			resp.Body.Close()
		}
		if !slices.Equal(statuses, []int{200, 429, 200}) {
			t.Errorf("got %v", statuses)
		}
	})
}

func TestServeSaysWhyItCannotStart(t *testing.T) {
	t.Parallel()
	running := startGateway(t, gatewayUnlimited, nil)
	upstream, dir := "http://"+testbed.FreeAddr(t), t.TempDir()
	testbed.WriteFile(t, dir, "typo.yaml", "upstream: "+upstream+"\nroutes:\n  - {match: /, limits: [nope]}\n")
	testbed.WriteFile(t, dir, "bare.yaml", gatewayUnlimited)
	for args, want := range map[string]string{
		"":                                    "there is no weir.yaml",
		"-c typo.yaml":                        "typo.yaml:3",
		"-c bare.yaml":                        "upstream is required",
		"-c bare.yaml --limit 1/s":            "without a policy file",
		"--upstream " + upstream:              "go together",
		"--limit 1/s --upstream 3000":         "--upstream must be",
		"--limit lots --upstream " + upstream: "--limit",
		"--listen 8080":                       "--listen must be host:port",
		"--limit 1/s --upstream " + upstream + " --listen " + strings.TrimPrefix(running.URL, "http://"): "cannot listen on",
	} {
		if _, stderr, exit := testbed.Run(t, dir, strings.Fields("serve "+args)...); exit != 1 || !strings.Contains(stderr, want) {
			t.Errorf("serve %s: exit %d, %q; want %q", args, exit, stderr, want)
		}
	}
}

func TestSpentQuotaSurvivesARestart(t *testing.T) {
	t.Parallel()
	g := startGateway(t, gatewayTwoAnHour, nil)
	g.expect("/", 200)
	if exit := g.Stop(); exit != 0 {
		t.Fatalf("exit %d", exit)
	}
	g.Weir = testbed.ServeIn(t, g.Dir)
	g.expect("/", 200, 429)
}

func TestCrashForgetsOnlyTheLastSeconds(t *testing.T) {
	t.Parallel()
	g := startGateway(t, gatewayTwoAnHour, nil)
	g.expect("/", 200, 200)
	time.Sleep(5 * time.Second)
	g.Kill()
	g.Weir = testbed.ServeIn(t, g.Dir)
	g.expect("/", 429)
}

func TestDamagedSnapshotIsSetAside(t *testing.T) {
	t.Parallel()
	g := startGateway(t, gatewayTwoAnHour, nil)
	g.expect("/", 200, 200)
	g.Stop()
	path := filepath.Join(g.Dir, "weir-data", "weir.counters")
	saved, err := os.ReadFile(path)
	if err != nil {
		t.Fatal(err)
	}
	damaged := string(saved[:len(saved)-3])
	testbed.WriteFile(t, "", path, damaged)

	g.Weir = testbed.ServeIn(t, g.Dir)
	if aside, _ := os.ReadFile(g.AwaitOutput(`damaged.*moved_to=(\S+)`)[1]); string(aside) != damaged {
		t.Error("the log names no copy of the damaged file")
	}
	g.expect("/", 200, 200, 429)
}

func TestRespelledPathDoesNotReachTheUpstreamUnmetered(t *testing.T) {
	t.Parallel()
	var logins atomic.Int32
	g := startGateway(t, `
limits: {login: {per: [ip], window: {limit: 1, period: 1h}, on_failure: closed}}
routes:
  - {match: /health, limits: [], final: true}
  - {match: POST /v1/login, limits: [login]}
  - {match: /, limits: []}
`, func(http.ResponseWriter, *http.Request) { logins.Add(1) })
	for i, path := range []string{"/v1/login", "/v1//login", "//v1/login", "/v1/./login", "/v1/%6cogin", "/v1%2Flogin", "/V1/Login", "/v1/login/", "/v1/login;x", "/health/../v1/login", "/health/%2e%2e/v1/login", "/v1/login#x", "http://h/v1/login"} {
		_, r := g.raw("POST " + path + " HTTP/1.1\r\nHost: h\r\n\r\n")
		if status := g.status(r); i > 0 && status != 429 && status != 400 {
			t.Errorf("%s: %d", path, status)
		}
	}
	if logins.Load() != 1 {
		t.Errorf("the upstream saw %d logins", logins.Load())
	}
}

func TestUpstreamFailuresSayWhetherARetryIsSafe(t *testing.T) {
	t.Parallel()
	g := startGateway(t, `
routes:
  - {match: /down, limits: [], upstream: "http://`+testbed.FreeAddr(t)+`"}
  - {match: /slow, limits: [], timeout: 50ms}
  - {match: /, limits: []}
`, func(_ http.ResponseWriter, r *http.Request) {
		if r.URL.Path == "/crash" {
			panic(http.ErrAbortHandler)
		}
		<-r.Context().Done()
	})
	for path, want := range map[string]struct {
		status int
		unsent bool
	}{"/down": {502, true}, "/crash": {502, false}, "/slow": {504, false}} {
		resp, body := g.get(g.URL + path)
		if resp.StatusCode != want.status || (resp.Header.Get("Weir-Refused") != "") != want.unsent || strings.Contains(body, `"retryable":true`) != want.unsent || strings.Contains(body, "127.0.0.1") {
			t.Errorf("%s: %s %v %s", path, resp.Status, resp.Header, body)
		}
	}
	g.AwaitOutput(`upstream failed.*connection refused`)
}

package e2e

import (
	"bytes"
	"crypto/tls"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"os"
	"regexp"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/weir/weir/internal/testbed"
)

func clientAPI(t *testing.T, h http.HandlerFunc) string {
	api := httptest.NewServer(h)
	t.Cleanup(api.Close)
	return api.URL
}

func clientEcho(w http.ResponseWriter, r *http.Request) {
	body, _ := io.ReadAll(r.Body)
	fmt.Fprintf(w, "%s %s %s %s", r.Method, r.Header.Get("X-Api-Key"), r.Header.Get("Content-Type"), body)
}

func TestCallWaitsOutARefusalOrSaysWhyNot(t *testing.T) {
	t.Parallel()
	gateway := testbed.Serve(t, `
upstream: `+clientAPI(t, clientEcho)+`
dialect: buzz
limits:
  spent: {per: [], window: {limit: 1, period: 1h}, on_failure: closed}
routes: [{match: /spent, limits: [spent]}]`)
	dir := t.TempDir()
	testbed.WriteFile(t, dir, "auth.txt", "\ufeffx-api-key: secret\r\n\r\n")
	testbed.WriteFile(t, dir, "body.json", `{"a":1}`)
	var attempts atomic.Int64
	once := clientAPI(t, func(w http.ResponseWriter, r *http.Request) {
		if attempts.Add(1) == 1 {
			w.Header().Set("Retry-After-Ms", "50")
			w.WriteHeader(http.StatusTooManyRequests)
			return
		}
		clientEcho(w, r)
	})
	away := clientAPI(t, func(w http.ResponseWriter, r *http.Request) { http.Redirect(w, r, once, http.StatusTemporaryRedirect) })
	busy := clientAPI(t, func(w http.ResponseWriter, _ *http.Request) { w.WriteHeader(http.StatusServiceUnavailable) })
	placed := clientAPI(t, func(w http.ResponseWriter, r *http.Request) {
		http.Redirect(w, r, gateway.URL+"/spent", http.StatusSeeOther)
	})
	for _, c := range []struct {
		args           []string
		stdout, stderr string
		exit           int
	}{
		{[]string{"-H", "@auth.txt", "-d", "@body.json", once}, `POST secret application/json {"a":1}`, "attempt 1 refused: count limit (429); waiting 5", 0},
		{[]string{"-X", "PUT", "-H", "@auth.txt", "-d", "a=1", away}, "PUT  application/x-www-form-urlencoded a=1", "", 0},
		{[]string{"-i", gateway.URL + "/spent"}, "X-Ratelimit-Remaining: 0", "", 0},
		{[]string{gateway.URL + "/spent"}, `"RateLimit"`, "refused: count limit (429 rate_limited); try again in", 75},
		{[]string{"-d", "x", placed}, "", "may have run, and was given no Idempotency-Key", 1},
		{[]string{gateway.URL + "/other"}, "NoRoute", "refused: final (404 no_route)", 1},
		{[]string{"--max-wait", "0", busy}, "", "refused: server busy (503)", 75},
		{[]string{"-d", "x", busy}, "", "may have run, and was given no Idempotency-Key", 1},
		{[]string{"--max-attempts", "1", "http://" + testbed.FreeAddr(t) + "/?key=secret"}, "", "connection refused", 1},
		{[]string{"-H", "Bearer secret", once}, "", "--header number 1 must be 'Name: value'", 1},
		{[]string{"api.test/secret"}, "", "must start with http://", 1},
	} {
		stdout, stderr, exit := testbed.Run(t, dir, append([]string{"call"}, c.args...)...)
		if !strings.Contains(stdout, c.stdout) || !strings.Contains(stderr, c.stderr) || exit != c.exit || strings.Contains(stderr, "secret") {
			t.Errorf("%q: exit %d\n%s\n%s", c.args, exit, stdout, stderr)
		}
	}
}

// A clientCutter drops a connection in the middle of the second event that passes through it.
type clientCutter struct {
	http.ResponseWriter
	events int
}

func (c *clientCutter) Write(p []byte) (int, error) {
	for i := range p {
		if bytes.HasPrefix(p[i:], []byte("data:")) {
			if c.events++; c.events == 2 {
				_, _ = c.ResponseWriter.Write(p[:i])
				_ = http.NewResponseController(c).Flush()
				panic(http.ErrAbortHandler)
			}
		}
	}
	return c.ResponseWriter.Write(p)
}

func (c *clientCutter) Unwrap() http.ResponseWriter { return c.ResponseWriter }

func TestCallFollowsARunThroughDroppedConnectionsWithoutPostingAgain(t *testing.T) {
	t.Parallel()
	var executions, posts atomic.Int64
	gateway := testbed.Serve(t, `
upstream: `+clientAPI(t, func(w http.ResponseWriter, _ *http.Request) {
		executions.Add(1)
		w.Header().Set("Content-Type", "text/event-stream")
		for _, step := range []string{"one", "two"} {
			fmt.Fprintf(w, "event: %s\ndata: {}\n\n", step)
			w.(http.Flusher).Flush()
		}
	})+`
attributes: {session: {header: X-Session, trust: client}}
routes: [{match: POST /v1/execute, limits: [], idempotency: {per: [session]}, runs: true}]`)
	target, _ := url.Parse(gateway.URL)
	relay := httputil.NewSingleHostReverseProxy(target)
	flaky := clientAPI(t, func(w http.ResponseWriter, r *http.Request) {
		if r.Method == http.MethodPost {
			posts.Add(1)
		}
		relay.ServeHTTP(&clientCutter{ResponseWriter: w}, r)
	})
	stdout, stderr, exit := testbed.Run(t, t.TempDir(), "call", "--follow", "-H", "X-Session: s", "--add-keys", "-d", `{"mode":"task"}`, flaky+"/v1/execute")
	events := strings.Join(regexp.MustCompile(`(?m)^event .*`).FindAllString(stderr, -1), ", ")
	if exit != 0 || !strings.Contains(stdout, `"completed"`) || executions.Load() != 1 || posts.Load() != 1 || strings.Count(stderr, "was cut") != 3 ||
		events != `event "1" "request.accepted", event "2" "one", event "3" "two", event "4" "run.completed"` {
		t.Errorf("exit %d after %d posts\n%s\n%s", exit, posts.Load(), stdout, stderr)
	}
}

func TestEgressPacesProgramsThatKnowNothingOfLimits(t *testing.T) {
	t.Parallel()
	gateway := testbed.Serve(t, `
upstream: `+clientAPI(t, clientEcho)+`
limits: {calls: {per: [], bucket: {rate: 40/s, burst: 10}, on_failure: closed}}
routes: [{match: /, limits: [calls]}]`)
	cert, key, roots := testbed.Certificate(t, t.TempDir())
	cmd := testbed.Command(t, t.TempDir(), "egress", "--listen", "127.0.0.1:0", "--upstream", gateway.URL, "-H", "X-Api-Key: secret", "--tls-cert", cert, "--tls-key", key)
	cmd.Env = append(os.Environ(), "WEIR_EGRESS_TOKEN=sesame")
	egress, program := testbed.Start(t, cmd), &http.Client{Transport: &http.Transport{TLSClientConfig: &tls.Config{RootCAs: roots}, DisableKeepAlives: true}}
	url := egress.AwaitOutput(`url=(\S+)`)[1]
	var programs sync.WaitGroup
	for n := range 60 {
		programs.Go(func() {
			req, _ := http.NewRequest(http.MethodPost, url+"/items", strings.NewReader(fmt.Sprint(n)))
			req.Header = http.Header{"Content-Type": {"text/plain"}, "X-Api-Key": {"sesame"}}
			resp, err := program.Do(req)
			if err != nil {
				t.Error(err)
				return
			}
			defer resp.Body.Close()
			if body, _ := io.ReadAll(resp.Body); string(body) != fmt.Sprint("POST secret text/plain ", n) {
				t.Errorf("got %s", body)
			}
		})
	}
	programs.Wait()
	// Unpaced, 50 would be refused at once. A loaded machine may bunch a few.
	if exit := egress.Stop(); exit != 0 || strings.Count(egress.Output(), "retrying") > 25 || strings.Contains(egress.Output(), "secret") {
		t.Errorf("exit %d\n%s", exit, egress.Output())
	}
}

func TestEgressDoesNotStartWhereOthersCouldUseOrReadItsCredentials(t *testing.T) {
	t.Parallel()
	api := clientAPI(t, clientEcho)
	for _, c := range []struct {
		token, fix string
		args       []string
	}{
		{"", "WEIR_EGRESS_TOKEN", []string{"--listen", ":0", "--plaintext"}},
		{"", "WEIR_EGRESS_TOKEN", []string{"-H", "X-Api-Key: secret"}},
		{"", "WEIR_EGRESS_TOKEN", []string{"--upstream", strings.Replace(api, "//", "//ann:secret@", 1)}},
		{"sesame", "--tls-cert", []string{"--listen", ":0"}},
	} {
		cmd := testbed.Command(t, t.TempDir(), append([]string{"egress", "--listen", "127.0.0.1:0", "--upstream", api}, c.args...)...)
		cmd.Env = append(os.Environ(), "WEIR_EGRESS_TOKEN="+c.token)
		egress := testbed.Start(t, cmd)
		if exit := egress.Wait(); exit != 1 || !strings.Contains(egress.Output(), c.fix) || strings.Contains(egress.Output(), "secret") {
			t.Errorf("%q: exit %d, %s", c.args, exit, egress.Output())
		}
	}
}

func TestTheDrillPassesWeirCallAndFailsANaiveLoop(t *testing.T) {
	t.Parallel()
	calls := `for n in 1 2 3 4 5 6 7 8 9 10; do "$0" call --add-keys -d x "$WEIR_DRILL_URL/$n" & done; wait`
	stdout, stderr, exit := testbed.Run(t, t.TempDir(), "drill", "--refuse", "1", "--skew", "-1h", "--", "sh", "-c", calls, testbed.Binary(t))
	if exit != 0 || !strings.HasPrefix(stdout, "10 calls in 18 attempts") || !strings.HasSuffix(stdout, "PASS\n") {
		t.Errorf("exit %d\n%s\n%s", exit, stdout, stderr)
	}

	drill := testbed.Start(t, testbed.Command(t, t.TempDir(), "drill", "--json", "--seed", "1", "--wait", "10m"))
	url := drill.AwaitOutput(`is at (\S+)`)[1]
	for n := range 30 {
		for range 3 {
			if resp, err := http.Post(fmt.Sprint(url, "/", n), "", nil); err == nil && resp.Body.Close() == nil && resp.StatusCode == http.StatusOK {
				break
			}
		}
	}
	exit = drill.Stop()
	for _, want := range []string{`"passed": false`, "early_retry", "retried_final"} {
		if exit != 1 || !strings.Contains(drill.Output(), want) {
			t.Fatalf("exit %d, want %s in\n%s", exit, want, drill.Output())
		}
	}
}

func TestSchedulePrintsTimesAndCronLines(t *testing.T) {
	t.Parallel()
	for args, want := range map[string]string{
		"--every day --from 2027-03-13T05:00:00Z -n 2 acme-export":          "2027-03-13T03:49:29-05:00\n2027-03-14T03:49:29-04:00\n",
		"--every daily --cron acme-export":                                  "CRON_TZ=America/New_York\n49 3 * * *\n",
		"--every 1d --zone UTC --minutes 7-8 --busy 23:00-22:00 --cron job": "CRON_TZ=UTC\n7 22 * * *\n",
		"--every 5h job":       "cannot run every 5h",
		"--zone Mars/Base job": "must be a time zone",
		"--minutes 10 job":     "must be ranges",
		"job ./run.sh":         "put -- before a command",
		"job -- ./missing.sh":  "missing.sh",
	} {
		stdout, stderr, exit := testbed.Run(t, t.TempDir(), strings.Fields("schedule "+args)...)
		if stdout != want && (exit != 1 || !strings.Contains(stderr, want)) {
			t.Errorf("%s: exit %d\n%s%s", args, exit, stdout, stderr)
		}
	}
	var printed struct{ Times []time.Time }
	stdout, _, _ := testbed.Run(t, t.TempDir(), "schedule", "--json", "job")
	if err := json.Unmarshal([]byte(stdout), &printed); err != nil || len(printed.Times) != 5 || printed.Times[4].Sub(printed.Times[0]) != 4*time.Hour {
		t.Errorf("%v: %s", err, stdout)
	}
}

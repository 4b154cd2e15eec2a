package e2e

import (
	"io"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/weir/weir"
	"github.com/weir/weir/internal/testbed"
	"github.com/weir/weir/metrics"
	"github.com/weir/weir/sqlstore"
)

const featuresPolicy = `
cors: {origins: [https://app.example]}
capacity: {}
observe: {access_log: access.log, traces: {endpoint: "COLLECTOR", sample: 1}}
limits:
  calls:  {per: [key], bucket: {rate: 1000/s}, on_failure: closed}
  time:   {per: [tenant], unit: time, bucket: {rate: 1000ms/s, burst: 1h}, on_failure: closed}
  tokens: {per: [tenant], unit: tokens, hold: 10, window: {limit: 10000, period: 1h}, on_failure: closed}
  slots:  {per: [tenant], concurrency: {limit: 9}, on_failure: closed}
routes:
  - {match: /, auth: key, limits: [calls, time, tokens, slots], cost: {tokens: openai}, idempotency: {}, runs: true, timeout: 1m}
`

// withKey adds a credential to every request.
type withKey string

func (key withKey) RoundTrip(r *http.Request) (*http.Response, error) {
	r.Header.Set("X-Api-Key", string(key))
	r.Close = r.Header.Get("Upgrade") == ""
	return http.DefaultTransport.RoundTrip(r)
}

func TestStreamsPassWithEveryFeatureOn(t *testing.T) {
	t.Parallel()
	events := make(chan string, 1)
	api := func(w http.ResponseWriter, r *http.Request) {
		if r.URL.Path == "/socket" {
			streamEcho(w, r)
			return
		}
		w.Header().Set("Trailer", "X-Sum")
		for event := <-events; event != ""; event = <-events {
			tokenReply(w, "text/event-stream", event)
		}
		w.Header().Set("X-Sum", "7")
	}
	collector := clientAPI(t, func(http.ResponseWriter, *http.Request) {})
	g := startGateway(t, strings.Replace(featuresPolicy, "COLLECTOR", collector, 1), api)
	g.client.Transport = withKey(keysMake(g, "keys create --tenant acme").Key)

	policy, err := weir.LoadPolicy(filepath.Join(g.Dir, "weir.yaml"))
	if err != nil {
		t.Fatal(err)
	}
	gate, err := weir.New(policy, weir.WithRecords(sqlstore.Open), metrics.Register(prometheus.NewRegistry()), weir.WithLogger(slog.New(slog.DiscardHandler)))
	if err != nil {
		t.Fatal(err)
	}
	defer gate.Close()
	middleware := httptest.NewServer(gate.Handler(http.HandlerFunc(api)))
	defer middleware.Close()
	defer close(events)

	for way, base := range map[string]string{"proxy": g.URL, "middleware": middleware.URL} {
		g.URL = base
		for _, header := range []string{"Origin: https://app.example", "Idempotency-Key: " + way} {
			const event = "data: {}\n\n"
			events <- event
			resp := g.open("POST /events", strings.NewReader(`{"stream":true}`), header)
			for _, next := range []string{event, event, ""} { // the API waits until each has arrived
				got := make([]byte, len(event))
				if _, err := io.ReadFull(resp.Body, got); string(got) != event {
					t.Fatalf("%s, %s: got %q, %v", way, header, got, err)
				}
				events <- next
			}
			if _, err := io.ReadAll(resp.Body); err != nil || resp.Trailer.Get("X-Sum") != "7" {
				t.Errorf("%s, %s: trailers %v, %v", way, header, resp.Trailer, err)
			}
			resp.Body.Close()
		}
		socket, _, echoes := g.socket("/socket")
		if !echoes() {
			t.Errorf("%s: no echo", way)
		}
		_ = socket.CloseNow()
	}
}

func TestAPostWhoseReplyIsLostHasOneEffect(t *testing.T) {
	t.Parallel()
	var effects, attempts atomic.Int32
	g := startGateway(t, "routes: [{match: /, limits: [], idempotency: {per: [ip]}}]", func(w http.ResponseWriter, _ *http.Request) {
		effects.Add(1)
		_, _ = io.WriteString(w, "paid")
	})
	behind, _ := url.Parse(g.URL)
	relay := httputil.NewSingleHostReverseProxy(behind)
	network := clientAPI(t, func(w http.ResponseWriter, r *http.Request) {
		if attempts.Add(1) > 1 {
			relay.ServeHTTP(w, r)
			return
		}
		if relay.ServeHTTP(httptest.NewRecorder(), r); r.URL.Path == "/reset" {
			panic(http.ErrAbortHandler)
		}
		w.WriteHeader(http.StatusServiceUnavailable)
	})
	for _, loss := range []string{"/reset", "/503"} {
		for flag, want := range map[string]struct {
			attempts int32
			stdout   string
		}{"--add-keys=false": {1, ""}, "--add-keys": {2, "paid"}} {
			stdout, stderr, _ := testbed.Run(t, g.Dir, "call", flag, "-d", "order", network+loss)
			if tried, done := attempts.Swap(0), effects.Swap(0); tried != want.attempts || done != 1 || stdout != want.stdout {
				t.Errorf("%s %s: %d attempts and %d effects\n%s\n%s", loss, flag, tried, done, stdout, stderr)
			}
		}
	}
}

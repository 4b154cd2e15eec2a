package gate_test

import (
	"cmp"
	"crypto/rand"
	"fmt"
	"io"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"path/filepath"
	"runtime"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/weir/weir/internal/gate"
	"github.com/weir/weir/internal/policy"
	"github.com/weir/weir/internal/proxy"
	"github.com/weir/weir/internal/records"
	"github.com/weir/weir/internal/testbed"
	"github.com/weir/weir/sqlstore"
)

// A keyedSetup is a database and a way in.
type keyedSetup struct {
	records string
	proxy   bool
	wrap    func(records.Store) records.Store
}

func onEveryKeyedSetup(t *testing.T, tests map[string]func(*testing.T, keyedSetup)) {
	t.Parallel()
	for name, s := range map[string]keyedSetup{
		"sqlite proxy":      {records: "sqlite", proxy: true},
		"sqlite middleware": {records: "sqlite"},
		"postgres proxy":    {records: testbed.StartPostgres(t).URL, proxy: true},
	} {
		for behaviour, test := range tests {
			t.Run(name+"/"+behaviour, func(t *testing.T) {
				t.Parallel()
				test(t, s)
			})
		}
	}
}

// A keyedFleet is nodes that share a database, each with counters of its own, before one upstream.
type keyedFleet struct {
	t      *testing.T
	gates  []*gate.Gate
	urls   []string
	client *http.Client
	calls  atomic.Int64
}

// start takes a nil upstream for one that answers with the number of the call.
func (s keyedSetup) start(t *testing.T, nodes int, rules string, upstream http.HandlerFunc) *keyedFleet {
	f := &keyedFleet{t: t, client: &http.Client{Transport: &http.Transport{DisableCompression: true, DisableKeepAlives: true}, Timeout: 2 * time.Minute}}
	counted := http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if n := f.calls.Add(1); upstream == nil {
			fmt.Fprint(w, n)
		} else {
			upstream(w, r)
		}
	})
	origin := httptest.NewServer(counted)
	t.Cleanup(origin.Close)
	p, err := policy.Parse(fmt.Appendf(nil, `
upstream: %s
records: %q
namespace: n%s
attributes:
  tenant: {header: X-Tenant, trust: client}
  user: {header: X-User, trust: client}
  version: {header: X-Version, trust: client}
%s`, origin.URL, s.records, strings.ToLower(rand.Text()), rules), filepath.Join(t.TempDir(), "weir.yaml"))
	if err != nil {
		t.Fatal(err)
	}
	log := slog.New(slog.NewTextHandler(t.Output(), nil))
	for range nodes {
		g, err := gate.New(p, gate.Options{Logger: log, Records: func(p *policy.Policy, log *slog.Logger) (records.Store, error) {
			store, err := sqlstore.Open(p, log)
			if s.wrap != nil {
				store = s.wrap(store)
			}
			return store, err
		}})
		px, proxyErr := proxy.New(p, log)
		if err := cmp.Or(err, proxyErr); err != nil {
			t.Fatal(err)
		}
		handler := g.Handler(counted)
		if s.proxy {
			handler = g.Proxy(px)
		}
		server := httptest.NewServer(handler)
		t.Cleanup(func() { server.Close(); g.Close(); px.Close() })
		f.gates, f.urls = append(f.gates, g), append(f.urls, server.URL)
	}
	return f
}

// request takes headers as names and values in turn, and leaves out those that are empty.
func (f *keyedFleet) request(node int, method, path string, body io.Reader, headers ...string) *http.Request {
	r, _ := http.NewRequestWithContext(f.t.Context(), method, f.urls[node]+path, body)
	r.Header.Set("X-Tenant", "acme")
	for i := 0; i < len(headers); i += 2 {
		if r.Header.Set(headers[i], headers[i+1]); headers[i+1] == "" {
			r.Header.Del(headers[i])
		}
	}
	r.Host = r.Header.Get("Host")
	return r
}

func (f *keyedFleet) open(r *http.Request) *http.Response {
	f.t.Helper()
	response, err := f.client.Do(r)
	if err != nil {
		f.t.Error(err)
		return &http.Response{Body: http.NoBody}
	}
	f.t.Cleanup(func() { response.Body.Close() })
	return response
}

type keyedAnswer struct {
	*http.Response
	t    *testing.T
	text string
}

func (f *keyedFleet) do(r *http.Request) keyedAnswer {
	f.t.Helper()
	response := f.open(r)
	text, err := io.ReadAll(response.Body)
	if err != nil {
		f.t.Error(err)
	}
	return keyedAnswer{response, f.t, string(text)}
}

func (f *keyedFleet) post(node int, path, key, body string, headers ...string) keyedAnswer {
	f.t.Helper()
	return f.do(f.request(node, http.MethodPost, path, strings.NewReader(body), append([]string{"Idempotency-Key", key}, headers...)...))
}

func (f *keyedFleet) get(node int, path string, headers ...string) keyedAnswer {
	f.t.Helper()
	return f.do(f.request(node, http.MethodGet, path, nil, headers...))
}

// expect takes for mark the code of a refusal, "replayed", or "" for any other answer.
func (a keyedAnswer) expect(status int, mark string) keyedAnswer {
	a.t.Helper()
	got := a.Header.Get("Weir-Refused")
	if a.Header.Get("Idempotent-Replayed") == "true" {
		got += "replayed"
	}
	if a.StatusCode != status || got != mark {
		a.t.Errorf("got %d %q, want %d %q: %.300s", a.StatusCode, got, status, mark, a.text)
	}
	return a
}

func (f *keyedFleet) expectCalls(want int) {
	f.t.Helper()
	if got := f.calls.Load(); got != int64(want) {
		f.t.Errorf("the upstream had %d calls, want %d", got, want)
	}
}

// A stalledWriter is a caller who takes the head of its reply, and then nothing until the test ends.
type stalledWriter struct {
	*httptest.ResponseRecorder
	status chan int
	gone   <-chan struct{}
}

func (w stalledWriter) Write([]byte) (int, error) {
	w.status <- w.Code
	<-w.gone
	runtime.Goexit()
	return 0, nil
}

func TestSlowReadersOfReplaysHoldNoRoomForBodies(t *testing.T) {
	t.Parallel()
	f := keyedSetup{records: "sqlite"}.start(t, 1, "sizes: {keyed_body: 70000}\nroutes: [{match: /, limits: [], idempotency: {per: [tenant]}}]", nil)
	request := func() *http.Request {
		return f.request(0, http.MethodPost, "/", strings.NewReader(strings.Repeat("x", 70_000)), "Idempotency-Key", "k")
	}
	handler := f.gates[0].Handler(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { fmt.Fprint(w, "done") }))
	handler.ServeHTTP(httptest.NewRecorder(), request())
	for n := range 130 { // more bodies than the disk may hold
		w := stalledWriter{httptest.NewRecorder(), make(chan int), t.Context().Done()}
		go handler.ServeHTTP(w, request())
		if status := <-w.status; status != http.StatusOK {
			t.Fatalf("replay %d got %d", n, status)
		}
	}
}

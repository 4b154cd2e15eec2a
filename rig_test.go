package weir_test

import (
	"encoding/json"
	"io"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/weir/weir"
)

// A rig is a gate before a handler that does as each request's query says:
// sleep=DURATION, status=N, cost=WEIR-COST, and then reply if it is set.
type rig struct {
	*testing.T
	gate    *weir.Gate
	handler http.Handler
	reply   http.HandlerFunc
	served  atomic.Int64
}

const tenantHeaders = `
attributes:
  tenant: {header: X-Tenant, trust: client}
  user:   {header: X-User, trust: client}
  tier:   {header: X-Tier, trust: client}
`

// oneLimit is a policy in which every request pays the limit l.
func oneLimit(limit string) string {
	return tenantHeaders + "limits: {l: {per: [tenant], on_failure: closed, " + limit + "}}\nroutes: [{match: /, limits: [l]}]\n"
}

func parse(t *testing.T, text string) *weir.Policy {
	t.Helper()
	p, err := weir.ParsePolicy([]byte(text))
	if err != nil {
		t.Fatal(err)
	}
	return p
}

// withRig runs a test on a clock that starts at midnight, 1 January 2000, UTC.
func withRig(t *testing.T, policy string, test func(r *rig), options ...weir.Option) {
	t.Helper()
	synctest.Test(t, func(t *testing.T) {
		gate, err := weir.New(parse(t, policy), append(options, weir.WithLogger(slog.New(slog.DiscardHandler)))...)
		if err != nil {
			t.Fatal(err)
		}
		defer gate.Close()
		r := &rig{T: t, gate: gate}
		r.handler = gate.Handler(http.HandlerFunc(r.serve))
		test(r)
	})
}

func (r *rig) serve(w http.ResponseWriter, req *http.Request) {
	r.served.Add(1)
	q := req.URL.Query()
	_, _ = io.Copy(io.Discard, req.Body)
	sleep, _ := time.ParseDuration(q.Get("sleep"))
	time.Sleep(sleep)
	if q.Has("cost") {
		w.Header().Set("Weir-Cost", q.Get("cost"))
	}
	if status, err := strconv.Atoi(q.Get("status")); err == nil {
		w.WriteHeader(status)
	}
	if r.reply != nil {
		r.reply(w, req)
	}
}

type answer struct{ *httptest.ResponseRecorder }

func (a answer) number(header string) int {
	n, _ := strconv.Atoi(a.Result().Header.Get(header))
	return n
}

func (a answer) header(name string) string { return a.Result().Header.Get(name) }

func (a answer) problem() (p map[string]any) {
	_ = json.Unmarshal(a.Body.Bytes(), &p)
	return p
}

// request makes "[METHOD ]TARGET" with headers given as "Name: value".
func request(target string, headers ...string) *http.Request {
	method := http.MethodGet
	if m, rest, ok := strings.Cut(target, " "); ok {
		method, target = m, rest
	}
	req := httptest.NewRequest(method, target, nil)
	for _, h := range headers {
		name, value, _ := strings.Cut(h, ": ")
		req.Header.Add(name, value)
	}
	return req
}

func (r *rig) send(req *http.Request) answer {
	w := httptest.NewRecorder()
	r.handler.ServeHTTP(w, req)
	return answer{w}
}

func (r *rig) do(target string, headers ...string) answer { return r.send(request(target, headers...)) }

// want sends a request and checks its status.
func (r *rig) want(status int, target string, headers ...string) answer {
	r.Helper()
	a := r.do(target, headers...)
	if a.Code != status {
		r.Fatalf("%s %v: got %d %s, want %d", target, headers, a.Code, a.Body, status)
	}
	return a
}

// has checks headers given as "Name: value". An empty value means absent.
func (r *rig) has(a answer, headers ...string) {
	r.Helper()
	for _, h := range headers {
		name, want, _ := strings.Cut(h, ":")
		if got := strings.Join(a.Result().Header.Values(name), "|"); got != strings.TrimSpace(want) {
			r.Errorf("%s is %q, want %q", name, got, strings.TrimSpace(want))
		}
	}
}

// crowd sends n requests at once, and counts those that are served.
func (r *rig) crowd(n int, target string, headers ...string) int {
	var wg sync.WaitGroup
	var admitted atomic.Int64
	for range n {
		wg.Go(func() {
			if r.do(target, headers...).Code == http.StatusOK {
				admitted.Add(1)
			}
		})
	}
	wg.Wait()
	return int(admitted.Load())
}

// begin sends a request in the background, and returns once it is blocked or done.
func (r *rig) begin(target string, headers ...string) {
	go r.do(target, headers...)
	synctest.Wait()
}

func (r *rig) equal(what string, got, want any) {
	r.Helper()
	if got != want {
		r.Errorf("%s is %v, want %v", what, got, want)
	}
}

func (r *rig) reload(policy string) {
	r.Helper()
	if err := r.gate.Reload(parse(r.T, policy)); err != nil {
		r.Fatal(err)
	}
}

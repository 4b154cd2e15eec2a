package main

import (
	"context"
	"fmt"
	"net/http"
	"net/http/httptest"
	"testing"
	"time"

	"github.com/go-chi/httprate"
	"github.com/sethvargo/go-limiter/httplimit"
	"github.com/sethvargo/go-limiter/memorystore"

	"github.com/weir/weir"
)

func init() { rows["middleware"] = middleware }

// perMinute is each address's limit, which none reaches. Both peers count in windows, so Weir does too.
const perMinute = 1_000_000

// blankWriter is a ResponseWriter that costs next to nothing.
type blankWriter struct {
	header http.Header
	status int
}

func (w *blankWriter) Header() http.Header         { return w.header }
func (w *blankWriter) WriteHeader(status int)      { w.status = status }
func (w *blankWriter) Write(p []byte) (int, error) { return len(p), nil }

var noContent = http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { w.WriteHeader(http.StatusNoContent) })

// serving returns a function that sends h one request, from the next of 1,000
// addresses, and checks that it was admitted and told what it has left.
func serving(r *run, h http.Handler) func() {
	addresses := make([]string, 1000)
	for i := range addresses {
		addresses[i] = fmt.Sprintf("198.18.%d.%d:41000", i/250, i%250)
	}
	w, req, next := &blankWriter{header: http.Header{}}, httptest.NewRequest(http.MethodGet, "/v1/items", nil), 0
	return func() {
		clear(w.header)
		next++
		req.RemoteAddr = addresses[next%len(addresses)]
		if h.ServeHTTP(w, req); w.status != http.StatusNoContent || len(w.header) < 3 {
			r.Fatalf("status %d, headers %v", w.status, w.header)
		}
	}
}

func weirMiddleware(r *run, headers, match, limits string) http.Handler {
	policy, err := weir.ParsePolicy(fmt.Appendf(nil, `
headers: [%s]
limits:
  calls: {per: [ip], window: {limit: %d, period: 1m}, on_failure: closed}
  time: {per: [ip], unit: time, bucket: {rate: 1000ms/s, burst: 1m}, on_failure: closed}
  running: {per: [ip], concurrency: {limit: 10}, on_failure: closed}
routes: [{match: %q, limits: [%s]}]`, headers, perMinute, match, limits))
	r.check(err)
	gate, err := weir.New(policy)
	r.check(err)
	r.Cleanup(func() { r.check(gate.Close()) })
	return gate.Handler(noContent)
}

func middleware(r *run) {
	turn := func(h http.Handler) func() float64 {
		serve := serving(r, h)
		return func() float64 {
			return r.nanosPerOp(func(n int) {
				for range n {
					serve()
				}
			})
		}
	}
	store, err := memorystore.New(&memorystore.Config{Tokens: perMinute, Interval: time.Minute})
	r.check(err)
	r.Cleanup(func() { r.check(store.Close(context.Background())) })
	limiter, err := httplimit.NewMiddleware(store, httplimit.IPKeyFunc())
	r.check(err)

	ours := weirMiddleware(r, "x-ratelimit", "/", "calls")
	r.compare("one limit per address, with the three X-RateLimit headers", nanoseconds,
		contender{name: "weir", measure: turn(ours)},
		contender{name: "go-limiter's httplimit", measure: turn(limiter.Handle(noContent)), target: 2},
		contender{name: "httprate", measure: turn(httprate.LimitBy(perMinute, time.Minute, httprate.KeyFunc(httplimit.IPKeyFunc()))(noContent)), target: 2})
	r.atMost("allocations a request", testing.AllocsPerRun(1000, serving(r, ours)), 3, "")
	for _, more := range [][4]string{
		{"with a route to match", "x-ratelimit", "GET /v1/{kind}", "calls"},
		{"and the IETF headers", "ietf, x-ratelimit", "GET /v1/{kind}", "calls"},
		{"and limits on time and concurrency", "ietf, x-ratelimit", "GET /v1/{kind}", "calls, time, running"},
	} {
		r.Logf("%s: %s ns", more[0], figure(turn(weirMiddleware(r, more[1], more[2], more[3]))()))
	}
}

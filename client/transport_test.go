package client

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"runtime"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"
	"unsafe"

	"github.com/weir/weir/internal/testbed"
)

// An api answers in memory, so that it can run on synctest's clock.
type api struct {
	answer func(r *http.Request, n int) (*http.Response, error)
	start  time.Time

	mu   sync.Mutex
	seen []arrival
}

type arrival struct {
	at              time.Duration
	path, key, body string
}

func newAPI(answer func(r *http.Request, n int) (*http.Response, error)) *api {
	return &api{answer: answer, start: time.Now()}
}

// script gives its answers in order, and then succeeds.
func script(answers ...*http.Response) *api {
	return newAPI(func(_ *http.Request, n int) (*http.Response, error) {
		if n < len(answers) {
			return answers[n], nil
		}
		return canned(200, "", "{}"), nil
	})
}

func always(status int, headers, body string) *api {
	return newAPI(func(*http.Request, int) (*http.Response, error) { return canned(status, headers, body), nil })
}

func (a *api) RoundTrip(r *http.Request) (*http.Response, error) {
	var body []byte
	if r.Body != nil {
		body, _ = io.ReadAll(r.Body)
		r.Body.Close()
	}
	a.mu.Lock()
	n := len(a.seen)
	a.seen = append(a.seen, arrival{time.Since(a.start), r.URL.Path, r.Header.Get(keyHeader), string(body)})
	a.mu.Unlock()
	return a.answer(r, n)
}

func (a *api) times(path string) (at []time.Duration) {
	for _, s := range a.seen {
		if s.path == path {
			at = append(at, s.at)
		}
	}
	return at
}

// request makes one. Headers come as name, value, and a URL that is only a path goes to api.test.
func request(method, url, body string, headers ...string) *http.Request {
	if url[0] == '/' {
		url = "http://api.test" + url
	}
	r, _ := http.NewRequest(method, url, strings.NewReader(body))
	for pair := range slices.Chunk(headers, 2) {
		r.Header.Set(pair[0], pair[1])
	}
	return r
}

func do(t *testing.T, tr *Transport, r *http.Request) *http.Response {
	t.Helper()
	resp, err := tr.RoundTrip(r)
	if err != nil {
		t.Errorf("%s %s: %v", r.Method, r.URL, err)
		return canned(0, "", "")
	}
	return resp
}

func TestWhatIsSentAgain(t *testing.T) {
	reset, refused := &net.OpError{Op: "read", Err: errors.New("reset")}, &net.OpError{Op: "dial", Err: errors.New("refused")}
	keyed := func() *http.Request { return request("POST", "/", "x", keyHeader, "k") }
	oneShot := request("PUT", "/", "x")
	oneShot.GetBody = nil
	for _, c := range []struct {
		name  string
		req   *http.Request
		resp  *http.Response
		err   error
		again bool
	}{
		{"POST after 429", request("POST", "/", "x"), canned(429, "", ""), nil, true},
		{"POST after Weir's 503", request("POST", "/", "x"), canned(503, "Weir-Refused: overloaded", ""), nil, true},
		{"POST after a throttle inside a 200", request("POST", "/", "x"), canned(200, "", `{"response":{"code":"TimeLimit"}}`), nil, true},
		{"POST with no connection", request("POST", "/", "x"), nil, refused, true},
		{"POST after 503", request("POST", "/", "x"), canned(503, "Retry-After: 1", ""), nil, false},
		{"POST after pressure inside a 200", request("POST", "/", "x"), canned(200, "", `{"response":{"code":"BackendPressure"}}`), nil, false},
		{"POST after a 403 that spent the last call", request("POST", "/", "x"), canned(403, "X-RateLimit-Remaining: 0", ""), nil, false},
		{"PATCH after 502", request("PATCH", "/", "x"), canned(502, "", ""), nil, false},
		{"POST after a reset", request("POST", "/", "x"), nil, reset, false},
		{"POST with an empty key", request("POST", "/", "x", keyHeader, ""), nil, reset, false},
		{"keyed POST after a reset", keyed(), nil, reset, true},
		{"keyed POST after 503", keyed(), canned(503, "", ""), nil, true},
		{"keyed POST in progress", keyed(), canned(409, "Weir-Refused: idempotency_in_progress|Retry-After: 1", ""), nil, true},
		{"keyed POST after a conflict", keyed(), canned(409, "Retry-After: 1", ""), nil, false},
		{"keyed POST with an unknown outcome", keyed(), canned(503, "", `{"code":"outcome_unknown"}`), nil, false},
		{"keyed POST after a replayed 500", keyed(), canned(500, "Idempotent-Replayed: true", ""), nil, false},
		{"POST that accepts events", request("POST", "/", "x", keyHeader, "k", "Accept", "text/event-stream"), canned(429, "", ""), nil, false},
		{"POST that asks to stream", request("POST", "/", `{"stream":true}`, keyHeader, "k", "Content-Type", "application/json"), nil, reset, false},
		{"POST that asks not to", request("POST", "/", `{"stream":false}`, keyHeader, "k", "Content-Type", "application/json"), nil, reset, true},
		{"PUT after 500", request("PUT", "/", "x"), canned(500, "", ""), nil, true},
		{"PUT of a one-shot body", oneShot, canned(429, "", ""), nil, false},
		{"GET that is not retryable", request("GET", "/", ""), canned(503, "", `{"retryable":false}`), nil, false},
		{"GET after 501", request("GET", "/", ""), canned(501, "", ""), nil, false},
		{"GET of no such host", request("GET", "/", ""), nil, &net.OpError{Op: "dial", Err: &net.DNSError{IsNotFound: true}}, false},
	} {
		t.Run(c.name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				api := newAPI(func(_ *http.Request, n int) (*http.Response, error) {
					if n == 0 {
						return c.resp, c.err
					}
					return canned(200, "", ""), nil
				})
				resp, err := (&Transport{Base: api}).RoundTrip(c.req)
				switch {
				case (len(api.seen) == 2) != c.again:
					t.Errorf("%d attempts", len(api.seen))
				case !c.again && (resp != c.resp || !errors.Is(err, c.err)):
					t.Errorf("the outcome was replaced by %v, %v", resp, err)
				case c.again && (api.seen[1].key != api.seen[0].key || api.seen[1].body != api.seen[0].body):
					t.Errorf("the attempts differ: %v", api.seen)
				}
			})
		})
	}
}

func TestACallThatMayHaveRunUnderAnAddedKeyDoesNotEndAsARefusal(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		for first, wantErr := range map[int]bool{502: true, 429: false} {
			tr := &Transport{AddKeys: true, Base: script(canned(first, "", ""), canned(429, "Retry-After: 86400", ""))}
			if resp, err := tr.RoundTrip(request("POST", "/", "x")); (err != nil) != wantErr {
				t.Errorf("after a %d: %v, %v", first, resp, err)
			}
		}
	})
}

func TestBackoffDoublesWithJitterUpToTheLastAttempt(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		api := always(429, "", "last words")
		var told []Wait
		resp := do(t, &Transport{Base: api, OnWait: func(w Wait) { told = append(told, w) }}, request("GET", "/", ""))
		if body, _ := io.ReadAll(resp.Body); len(api.seen) != defaultMaxAttempts || string(body) != "last words" {
			t.Fatalf("%d attempts, then %q", len(api.seen), body)
		}
		shares := map[int64]bool{}
		for i := 1; i < len(api.seen); i++ {
			gap, most := api.seen[i].at-api.seen[i-1].at, min(defaultBackoff<<(i-1), time.Minute)
			if shares[int64(1000*gap/most)] = true; gap < most/2 || gap > most || told[i-1].Duration != gap {
				t.Errorf("wait %d was %v, told as %q", i, gap, told[i-1])
			}
		}
		if len(shares) < 4 {
			t.Errorf("no jitter: %v", api.seen)
		}

		api = always(502, "", "")
		if do(t, &Transport{Base: api}, request("GET", "/", "")); len(api.seen) != defaultMaxFailures {
			t.Errorf("%d attempts at a failing server", len(api.seen))
		}
	})
}

func TestThePraxaPresetWaitsAMinuteAfterABareRefusal(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		tr, api := &Transport{BareWait: time.Minute}, script(canned(429, "", `{"error":"limit"}`), canned(429, "", `{"code":"rate_limited","retryAfterMs":2000}`))
		tr.Base = api
		do(t, tr, request("POST", "/", "x"))
		if at := api.times("/"); at[1] < time.Minute || at[2]-at[1] < 2*time.Second || at[2] > 64*time.Second {
			t.Errorf("attempts at %v", at)
		}
	})
}

func TestAWaitThatIsTooLongReturnsTheResponseAtOnce(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		ctx, cancel := context.WithTimeout(t.Context(), 20*time.Second)
		defer cancel()
		for name, c := range map[string]struct {
			tr  *Transport
			ctx context.Context
		}{"maximum": {&Transport{MaxWait: 20 * time.Second}, t.Context()}, "never": {&Transport{MaxWait: -1}, t.Context()}, "deadline": {&Transport{}, ctx}} {
			api := script(canned(503, "Retry-After: 30", "theirs"))
			c.tr.Base = api
			resp := do(t, c.tr, request("GET", "/", "").WithContext(c.ctx))
			if body, _ := io.ReadAll(resp.Body); string(body) != "theirs" {
				t.Errorf("%s: got %q", name, body)
			}
			resp = do(t, c.tr, request("POST", "/", "x").WithContext(c.ctx))
			if name == "deadline" { // a pause holds every route; a wait beyond the maximum only its own
				if resp.Header.Get("Weir-Local") != "true" {
					t.Errorf("%s: a paused call was sent", name)
				}
			} else if resp.StatusCode != http.StatusOK {
				t.Errorf("%s: another route got %d", name, resp.StatusCode)
			}
			resp = do(t, c.tr, request("GET", "/", "").WithContext(c.ctx))
			if f := Inspect(resp); f == nil || f.Kind != ServerBusy || f.Wait != 30*time.Second || !f.NeverRan || time.Since(api.start) != 0 {
				t.Errorf("%s: the next call got %#v after %v", name, f, time.Since(api.start))
			}
		}
	})
}

func TestAShutRouteIsAskedAgainAfterAMinute(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		tr := &Transport{Base: script(canned(429, "Retry-After: 86400", ""))}
		for _, want := range []int{429, 429, 200} {
			if got := do(t, tr, request("GET", "/", "")).StatusCode; got != want {
				t.Errorf("got %d, want %d", got, want)
			}
			time.Sleep(31 * time.Second)
		}
	})
}

func TestALongWaitOnASecondRouteShutsThemAll(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		api := always(403, "Retry-After: 3000", `{"message":"API rate limit exceeded"}`)
		tr := &Transport{Base: api}
		for n := range 100 {
			if f := Inspect(do(t, tr, request("GET", "/repos/"+strings.Repeat("a", n), ""))); f == nil || f.Wait != 3000*time.Second {
				t.Fatalf("got %#v", f)
			}
		}
		if len(api.seen) != 2 {
			t.Errorf("%d calls were sent", len(api.seen))
		}
		time.Sleep(shutFor)
		if do(t, tr, request("GET", "/", "")); len(api.seen) != 3 {
			t.Error("the server was not asked again")
		}
	})
}

func TestARefusalPausesItsHostAndCredentialUntilTheEarliestHint(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		api := newAPI(func(r *http.Request, n int) (*http.Response, error) {
			if n == 1 || n == 2 {
				time.Sleep(time.Second)
				return canned(429, "Retry-After: "+r.URL.Path[1:], ""), nil
			}
			return canned(200, "", ""), nil
		})
		tr := &Transport{Base: api, Caller: func(r *http.Request) string { return r.Header.Get("X-Tenant") }}
		var calls sync.WaitGroup
		start := func(url string, headers ...string) {
			calls.Go(func() { do(t, tr, request("GET", url, "", append([]string{"Authorization", "a"}, headers...)...)) })
			synctest.Wait()
		}
		start("/first")
		start("/30")
		start("/5")
		time.Sleep(2 * time.Second)
		start("/same")
		start("/credential", "Authorization", "b")
		start("/tenant", "X-Tenant", "b")
		start("http://other.test/host")
		calls.Wait()
		for path, want := range map[string][2]time.Duration{"/30": {31, 32}, "/5": {6, 7}, "/same": {6, 6}, "/credential": {2, 2}, "/tenant": {2, 2}, "/host": {2, 2}} {
			if at := slices.Max(api.times(path)); at < want[0]*time.Second || at > want[1]*time.Second {
				t.Errorf("%s left at %v", path, at)
			}
		}
	})
}

func TestARefusalThatNamesNoWaitDoesNotCutShortAPause(t *testing.T) {
	for _, order := range [][2]string{{"Retry-After: 30", ""}, {"", "Retry-After: 30"}} {
		synctest.Test(t, func(t *testing.T) {
			api := newAPI(func(_ *http.Request, n int) (*http.Response, error) {
				if n == 1 || n == 2 {
					time.Sleep(time.Duration(n) * ms)
					return canned(429, order[n-1], ""), nil
				}
				return canned(200, "", ""), nil
			})
			tr := &Transport{Base: api, MaxAttempts: 1}
			crowd := make(chan *http.Response)
			do(t, tr, request("GET", "/", ""))
			for range order {
				go func() { crowd <- do(t, tr, request("GET", "/", "")) }()
			}
			for range order {
				<-crowd
			}
			if do(t, tr, request("GET", "/", "")); api.seen[3].at < 30*time.Second {
				t.Errorf("after %q, a new call left at %v", order, api.seen[3].at)
			}
		})
	}
}

func TestAPostThatWasRedirectedToARefusalMayHaveRun(t *testing.T) {
	for status, neverRan := range map[int]bool{http.StatusSeeOther: false, http.StatusTemporaryRedirect: true} {
		api := script(canned(status, "Location: /a", ""), canned(307, "Location: /b", ""), canned(429, "Retry-After: 86400", ""))
		resp, err := (&http.Client{Transport: &Transport{Base: api}}).Do(request("POST", "/", "x"))
		if err != nil {
			t.Fatal(err)
		}
		if f := Inspect(resp); f == nil || f.NeverRan != neverRan {
			t.Errorf("after a %d: %#v", status, f)
		}
	}
}

func TestCancellingEndsAWait(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		tr := &Transport{Base: always(429, "Retry-After: 60", "")}
		ctx, cancel := context.WithCancel(t.Context())
		var calls sync.WaitGroup
		for range 3 { // one sleeps before its retry, one is at the front of the line and one behind it
			calls.Go(func() {
				if _, err := tr.RoundTrip(request("GET", "/", "").WithContext(ctx)); !errors.Is(err, context.Canceled) {
					t.Errorf("got %v", err)
				}
			})
		}
		start := time.Now()
		time.AfterFunc(time.Second, cancel)
		calls.Wait()
		if l := tr.lane(request("GET", "/", "")); time.Since(start) != time.Second || l.waiting != 0 || len(l.lines) != 0 {
			t.Errorf("after %v, %d are waiting", time.Since(start), l.waiting)
		}
	})
}

func TestTheRetryBudgetIsPerHostAndRefills(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		failures := 0
		api := newAPI(func(*http.Request, int) (*http.Response, error) {
			if failures--; failures >= 0 {
				return canned(500, "", ""), nil
			}
			return canned(200, "", ""), nil
		})
		tr := &Transport{Base: api, Backoff: time.Microsecond}
		retried := func(host string) bool {
			failures = 1
			return do(t, tr, request("GET", host, "", "Authorization", fmt.Sprint(len(api.seen)))).StatusCode == http.StatusOK
		}
		exhaust := func() {
			for failures = 1000; failures > 500; {
				do(t, tr, request("GET", "http://a.test", ""))
			}
			if retried("http://a.test") {
				t.Fatal("the budget never ran out")
			}
		}
		if exhaust(); !retried("http://b.test") {
			t.Error("another host's failure was not retried")
		}
		for range 1000 {
			do(t, tr, request("GET", "http://a.test", ""))
		}
		if !retried("http://a.test") {
			t.Error("successes did not refill the budget")
		}
		exhaust()
		if time.Sleep(2 * time.Second); !retried("http://a.test") {
			t.Error("time did not refill the budget")
		}
	})
}

func TestStateIsBoundedAndHoldsNoCredential(t *testing.T) {
	tr := &Transport{Base: roundTripFunc(func(r *http.Request) (*http.Response, error) {
		return canned(200, fmt.Sprintf("RateLimit: %q;r=5;t=60", r.URL.Path), ""), nil
	})}
	letters := strings.NewReplacer("0", "g", "1", "h", "2", "i", "3", "j", "4", "k", "5", "l", "6", "m", "7", "n", "8", "o", "9", "p")
	for i := range 2 * maxRoutes {
		do(t, tr, request("GET", "/"+letters.Replace(fmt.Sprint(i)), ""))
	}
	l := tr.lane(request("GET", "/", ""))
	if len(l.routes) != maxRoutes || len(l.gauges) != maxGauges {
		t.Errorf("%d routes and %d gauges", len(l.routes), len(l.gauges))
	}
	secret, freed := strings.Repeat("secret", 100), new(atomic.Bool)
	runtime.AddCleanup(unsafe.StringData(secret), func(b *atomic.Bool) { b.Store(true) }, freed)
	do(t, tr, request("GET", "/", "", "Authorization", secret))
	testbed.Eventually(t, "the credential to be freed", func() bool {
		runtime.GC()
		return freed.Load()
	})
	for i := range 2 * maxLanes {
		tr.lane(request("GET", "/", "", "Authorization", fmt.Sprint(i)))
	}
	if tr.lane(request("GET", "/", "")) == l {
		t.Error("an old lane is still kept")
	}
}

type roundTripFunc func(*http.Request) (*http.Response, error)

func (f roundTripFunc) RoundTrip(r *http.Request) (*http.Response, error) { return f(r) }

func TestAPostIsNeverRetriedIntoADuplicate(t *testing.T) {
	for _, loss := range []string{"reset", "503"} {
		for _, c := range []struct {
			name, body string
			headers    []string
			addKeys    bool
			attempts   int
		}{
			{"no key", "x", nil, false, 1},
			{"a key", "x", []string{keyHeader, "k"}, false, 2},
			{"an added key", "x", nil, true, 2},
			{"a key and no body", "", []string{keyHeader, "k"}, false, 2},
			{"a key and a stream", "x", []string{keyHeader, "k", "Accept", eventStream}, false, 1},
			{"a key, a stream and no body", "", []string{keyHeader, "k", "Accept", eventStream}, false, 1},
		} {
			t.Run(loss+" with "+c.name, func(t *testing.T) {
				var mu sync.Mutex
				var keys []string
				server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
					mu.Lock()
					defer mu.Unlock()
					if r.Method == http.MethodGet {
						return
					}
					if keys = append(keys, r.Header.Get(keyHeader)); len(keys) == 1 && loss == "reset" {
						panic(http.ErrAbortHandler)
					} else if len(keys) == 1 {
						w.WriteHeader(http.StatusServiceUnavailable)
					}
				}))
				defer server.Close()
				waits := 0
				tr := &Transport{Base: server.Client().Transport, Backoff: ms, AddKeys: c.addKeys, OnWait: func(Wait) { waits++ }}
				do(t, tr, request("GET", server.URL, "")).Body.Close() // net/http resends only on a used connection
				req := request("POST", server.URL, c.body, c.headers...)
				resp, err := tr.RoundTrip(req)
				mu.Lock()
				defer mu.Unlock()
				if len(keys) != c.attempts || waits != c.attempts-1 || len(req.Header) != len(c.headers)/2 {
					t.Fatalf("%d attempts and %d waits; the caller's headers are %v", len(keys), waits, req.Header)
				}
				if c.attempts == 2 && (err != nil || resp.StatusCode != http.StatusOK || keys[0] == "" || keys[0] != keys[1]) {
					t.Errorf("keys %q, error %v", keys, err)
				}
			})
		}
	}
}

func TestABodyIsTheSameThroughRetriesAndRedirects(t *testing.T) {
	sent := strings.Repeat("0123456789", 20_000)
	var attempts atomic.Int64
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if body, _ := io.ReadAll(r.Body); string(body) != sent {
			t.Errorf("got %d bytes", len(body))
		}
		w.Header().Set("Location", "/moved")
		w.WriteHeader([]int{503, 307, 200}[attempts.Add(1)-1])
	}))
	defer server.Close()
	resp, err := (&http.Client{Transport: &Transport{Backoff: ms}}).Do(request("PUT", server.URL, sent))
	if err != nil || resp.StatusCode != http.StatusOK || attempts.Load() != 3 {
		t.Errorf("%v, %v after %d attempts", resp, err, attempts.Load())
	}
}

func TestAOneShotUploadIsSentOnceInFlatMemory(t *testing.T) {
	const size = 64 << 20
	var received atomic.Int64
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		n, _ := io.Copy(io.Discard, r.Body)
		received.Add(n)
		w.WriteHeader(http.StatusServiceUnavailable)
	}))
	defer server.Close()
	block, parts := make([]byte, 1<<20), []io.Reader{}
	for range size / len(block) {
		parts = append(parts, bytes.NewReader(block))
	}
	req, _ := http.NewRequest(http.MethodPut, server.URL, io.MultiReader(parts...))
	var before, after runtime.MemStats
	runtime.ReadMemStats(&before)
	resp := do(t, &Transport{}, req)
	runtime.ReadMemStats(&after)
	if used := after.TotalAlloc - before.TotalAlloc; resp.StatusCode != http.StatusServiceUnavailable || received.Load() != size || used > size/4 {
		t.Errorf("status %d, %d bytes received, %d allocated", resp.StatusCode, received.Load(), used)
	}
}

func TestTheAttemptTimeoutEndsASilentAttemptAndSparesASlowBody(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var last context.Context
		api := newAPI(func(r *http.Request, n int) (*http.Response, error) {
			if last = r.Context(); n == 0 {
				<-last.Done()
				return nil, last.Err()
			}
			body, w := io.Pipe()
			context.AfterFunc(last, func() { w.CloseWithError(context.Canceled) })
			go func() {
				for range 50 {
					time.Sleep(time.Second)
					_, _ = w.Write(make([]byte, 100_000))
				}
				w.Close()
			}()
			resp := canned(200, "", "")
			resp.Body, resp.ContentLength = body, 5_000_000
			return resp, nil
		})
		resp := do(t, &Transport{Base: api, AttemptTimeout: 2 * time.Second}, request("GET", "/", ""))
		if n, err := io.Copy(io.Discard, resp.Body); n != 5_000_000 || err != nil || len(api.seen) != 2 {
			t.Errorf("read %d bytes, %v, after %d attempts", n, err, len(api.seen))
		}
		if resp.Body.Close(); last.Err() == nil {
			t.Error("closing the body left the attempt's context alive")
		}
	})
}

func BenchmarkUnthrottled(b *testing.B) {
	for name, headers := range map[string]string{
		"plain":   "",
		"limited": `RateLimit: "calls";r=999999999;t=1|RateLimit-Policy: "calls";q=1000000000;w=1;weir-refill=1000|X-RateLimit-Limit: 1000000000|X-RateLimit-Remaining: 999999999|X-RateLimit-Reset: 1`,
	} {
		b.Run(name, func(b *testing.B) {
			const text = `{"id":17,"name":"an item"}`
			resp, body := canned(200, "Date: Sat, 02 Jan 2027 15:00:00 GMT|"+headers, text), strings.NewReader("")
			closer := io.NopCloser(body)
			tr := &Transport{Base: roundTripFunc(func(*http.Request) (*http.Response, error) {
				body.Reset(text)
				resp.Body = closer
				return resp, nil
			})}
			req := request("GET", "/v1/items/17", "", "Authorization", "Bearer 0123456789abcdef0123456789abcdef")
			b.ReportAllocs()
			for b.Loop() {
				if _, err := tr.RoundTrip(req); err != nil {
					b.Fatal(err)
				}
			}
		})
	}
}

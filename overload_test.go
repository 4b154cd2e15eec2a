package weir_test

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"testing/synctest"
	"time"
)

// withSlots is a policy with a capacity, and ten calls an hour for each tenant on /paid.
func withSlots(capacity string) string {
	return tenantHeaders + "capacity: " + capacity + `
limits: {l: {per: [tenant], on_failure: closed, window: {limit: 10, period: 1h}}}
routes:
  - {match: /paid, limits: [l]}
  - {match: /critical, limits: [], priority: critical}
  - {match: /background, limits: [], priority: background}
  - {match: /other, limits: [], upstream: "http://other.invalid"}
  - {match: /timed, limits: [], timeout: 2s}
  - {match: /, limits: []}
`
}

// takes sends a request, and checks its status and how long it took.
func (r *rig) takes(d time.Duration, status int, target string, headers ...string) answer {
	r.Helper()
	start := time.Now()
	a := r.want(status, target, headers...)
	r.equal("the time for "+target, time.Since(start), d)
	return a
}

func TestAShedRequestSaysWhyAndCostsNothing(t *testing.T) {
	withRig(t, withSlots("{concurrency: 1}"), func(r *rig) {
		r.begin("/?sleep=1500ms")
		a := r.takes(time.Second, 503, "/paid")
		r.has(a, "Weir-Refused: overloaded", "X-RateLimit-Remaining: 10")
		r.equal("retryable", a.problem()["retryable"], true)
		if a.number("Retry-After") < 1 {
			r.Error("no Retry-After")
		}
		r.has(r.takes(500*time.Millisecond, 200, "/paid"), "X-RateLimit-Remaining: 9")
	})
}

func TestWithNoQueueAFullUpstreamRefusesAtOnce(t *testing.T) {
	for _, queue := range []string{"{size: 0}", "{wait: 0s}"} {
		withRig(t, withSlots("{concurrency: 2, queue: "+queue+"}"), func(r *rig) {
			start := time.Now()
			r.equal("served", r.crowd(10, "/?sleep=10ms"), 2)
			r.equal("the time", time.Since(start), 10*time.Millisecond)
		})
	}
}

func TestWaitersWhoHangUpAreRefundedAndLeakNoSlot(t *testing.T) {
	withRig(t, withSlots("{concurrency: 2}"), func(r *rig) {
		r.begin("/?sleep=500ms")
		r.begin("/?sleep=500ms")
		ctx, hangUp := context.WithCancel(r.Context())
		for i := range 100 {
			go r.send(request("/paid", fmt.Sprint("X-Tenant: ", i/10)).WithContext(ctx))
		}
		synctest.Wait()
		hangUp()
		time.Sleep(time.Second)
		r.equal("served", r.served.Load(), int64(2))
		r.has(r.want(200, "/paid", "X-Tenant: 3"), "X-RateLimit-Remaining: 9")
		r.equal("served at once", r.crowd(5, "/?sleep=2s"), 2)
	})
}

func TestTheNextSlotGoesToTheLightTenant(t *testing.T) {
	withRig(t, withSlots("{concurrency: 1}"), func(r *rig) {
		for range 5 {
			r.begin("/?sleep=100ms", "X-Tenant: heavy")
		}
		r.takes(100*time.Millisecond, 200, "/", "X-Tenant: light")
		r.takes(100*time.Millisecond, 200, "/") // known by its address
		time.Sleep(time.Second)
	})
}

func TestRoutesSetThePriority(t *testing.T) {
	withRig(t, withSlots("{concurrency: 1}"), func(r *rig) {
		var order []string
		r.reply = func(_ http.ResponseWriter, req *http.Request) { order = append(order, req.URL.Path) }
		for _, path := range []string{"/first", "/background", "/plain", "/critical"} {
			r.begin(path + "?sleep=10ms")
		}
		r.takes(40*time.Millisecond, 200, "/background")
		r.equal("the order", strings.Join(order, " "), "/first /critical /plain /background /background")
	})
}

func TestEachUpstreamHasItsOwnSlots(t *testing.T) {
	withRig(t, withSlots("{concurrency: 1}"), func(r *rig) {
		r.begin("/?sleep=1s")
		r.takes(0, 200, "/other")
		time.Sleep(time.Second)
	})
}

func TestReloadKeepsCallsAndWaiters(t *testing.T) {
	withRig(t, withSlots("{concurrency: 1}"), func(r *rig) {
		for range 4 {
			r.begin("/?sleep=1s")
		}
		for _, step := range []struct {
			policy string
			served int64
		}{{withSlots("{concurrency: 1}"), 1}, {withSlots("{concurrency: 2}"), 2}, {"routes: [{match: /, limits: []}]", 4}} {
			r.reload(step.policy)
			synctest.Wait()
			r.equal("served", r.served.Load(), step.served)
		}
		time.Sleep(time.Second)
	})
}

func TestAPanicFreesItsSlot(t *testing.T) {
	withRig(t, withSlots("{concurrency: 1}"), func(r *rig) {
		r.reply = func(http.ResponseWriter, *http.Request) { panic(http.ErrAbortHandler) }
		func() {
			defer func() { r.equal("the panic", recover(), http.ErrAbortHandler) }()
			r.do("/")
		}()
		r.reply = nil
		r.takes(0, 200, "/")
	})
}

func TestOnlyAnEventStreamFreesItsSlotAtItsHead(t *testing.T) {
	for contentType, status := range map[string]int{"text/event-stream": 200, "application/json": 503} {
		withRig(t, withSlots("{concurrency: 1}"), func(r *rig) {
			r.reply = func(w http.ResponseWriter, req *http.Request) {
				if req.URL.Path == "/long" {
					w.Header().Set("Content-Type", contentType)
					w.WriteHeader(http.StatusOK)
					time.Sleep(time.Minute)
				}
			}
			r.begin("/long")
			r.want(status, "/")
			time.Sleep(time.Minute)
		})
	}
}

type stalledReader struct{ http.ResponseWriter }

func (stalledReader) Write(p []byte) (int, error) {
	time.Sleep(time.Minute)
	return len(p), nil
}

func TestASlowReaderLosesItsSlotButNotItsReply(t *testing.T) {
	withRig(t, withSlots("{concurrency: 1}"), func(r *rig) {
		written := make(chan error)
		r.reply = func(w http.ResponseWriter, req *http.Request) {
			if req.URL.Path == "/large" {
				_, err := io.WriteString(w, "a reply")
				written <- errors.Join(err, req.Context().Err())
			}
		}
		go r.handler.ServeHTTP(stalledReader{httptest.NewRecorder()}, request("/large"))
		synctest.Wait()
		r.takes(500*time.Millisecond, 200, "/")
		r.equal("the write's error", <-written, nil)
	})
}

// upload starts a request whose body of the given length (-1 for unknown) is written by the test.
func (r *rig) upload(target string, length int64) (*io.PipeWriter, chan answer) {
	body, w := io.Pipe()
	req, done := request("POST "+target), make(chan answer, 1)
	req.Body, req.ContentLength = body, length
	go func() { done <- r.send(req) }()
	synctest.Wait()
	return w, done
}

func TestASmallBodyArrivesBeforeItsCallTakesASlot(t *testing.T) {
	withRig(t, withSlots("{concurrency: 1}"), func(r *rig) {
		r.handler = r.gate.Handler(http.HandlerFunc(func(w http.ResponseWriter, req *http.Request) { _, _ = io.Copy(w, req.Body) }))
		body, done := r.upload("/", 5)
		r.takes(0, 200, "/")
		_, _ = io.WriteString(body, "hello")
		body.Close()
		r.equal("the echo", (<-done).Body.String(), "hello")

		body, done = r.upload("/", 5)
		body.CloseWithError(io.ErrUnexpectedEOF)
		r.equal("the status of a broken body", (<-done).Code, 400)
	})
}

func TestASlowUploadLendsItsSlotUntilItsBodyIsIn(t *testing.T) {
	withRig(t, withSlots("{concurrency: 1}"), func(r *rig) {
		body, done := r.upload("/?sleep=5s", -1)
		r.takes(500*time.Millisecond, 200, "/")
		time.Sleep(time.Minute)
		body.Close()
		time.Sleep(time.Second)
		r.want(503, "/")
		r.equal("the upload's status", (<-done).Code, 200)
		r.takes(0, 200, "/")
	})
}

func TestARouteTimeoutCancelsTheHandler(t *testing.T) {
	for _, policy := range []string{withSlots("{concurrency: 1}"), "routes: [{match: /timed, limits: [], timeout: 2s}, {match: /, limits: []}]"} {
		withRig(t, policy, func(r *rig) {
			var cause error
			r.reply = func(_ http.ResponseWriter, req *http.Request) {
				select {
				case <-req.Context().Done():
				case <-time.After(time.Hour):
				}
				cause = context.Cause(req.Context())
			}
			a := r.takes(2*time.Second, 504, "/timed")
			r.equal("the cause", cause, context.DeadlineExceeded)
			r.equal("the code", a.problem()["code"], "upstream_failed")
			r.equal("retryable", a.problem()["retryable"], false)
			r.takes(time.Hour, 200, "/")
			r.takes(time.Hour, 201, "/timed?status=201") // its head was in time

			start := time.Now()
			body, done := r.upload("/timed", -1)
			time.Sleep(time.Minute)
			body.Close()
			r.equal("the status after a slow upload", (<-done).Code, 504)
			r.equal("its time", time.Since(start), time.Minute+2*time.Second)
		})
	}
}

func TestAutoBacksOffFromAHandlerThatIsOverwhelmed(t *testing.T) {
	for _, target := range []string{"/?sleep=50ms&status=503", "/timed?sleep=3s"} {
		withRig(t, withSlots("{concurrency: auto}"), func(r *rig) {
			offer := func() (served int64) {
				before := r.served.Load()
				for range 1000 {
					go r.do(target)
					time.Sleep(20 * time.Millisecond)
				}
				return r.served.Load() - before
			}
			offer()
			if served := offer(); served > 500 {
				r.Errorf("%s: %d of 1000 calls reached it", target, served)
			}
			if s := r.gate.Saturation(); s < 2 {
				r.Errorf("%s: saturation is %v", target, s)
			}
			time.Sleep(time.Minute)
		})
	}
}

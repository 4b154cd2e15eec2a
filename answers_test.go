package weir_test

import (
	"math/rand/v2"
	"net/http"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"
)

func TestHeadersDescribeTheTightestLimit(t *testing.T) {
	withRig(t, `
limits:
  burst: {per: [ip], bucket: {rate: 30/1m, burst: 2}, on_failure: closed}
  daily: {per: [ip], window: {limit: 3, period: 1d}, on_failure: closed}
routes: [{match: /free, limits: [], final: true}, {match: /, limits: [daily, burst]}]`, func(r *rig) {
		r.has(r.want(200, "/"), "X-RateLimit-Limit: 2", "X-RateLimit-Remaining: 1", "X-RateLimit-Reset: 2", "X-Provisioned-Ms:",
			`RateLimit: "burst";r=1;t=2`, `RateLimit-Policy: "burst";q=2;w=4;weir-refill=4000`, "Retry-After:", "Weir-Refused:")
		r.want(200, "/")
		r.has(r.want(429, "/"), "X-RateLimit-Reset: 4", `RateLimit: "burst";r=0;t=2`, "Retry-After: 2")
		time.Sleep(time.Minute)
		r.has(r.want(200, "/"), `RateLimit: "daily";r=0;t=86340`, `RateLimit-Policy: "daily";q=3;w=86400`)
		r.equal("headers on a free route", len(r.want(200, "/free").Header()), 0)
	})
}

func TestHeadersCanBeHidden(t *testing.T) {
	withRig(t, "headers: []\n"+oneLimit("bucket: {rate: 1/1h}"), func(r *rig) {
		r.equal("headers", len(r.want(200, "/").Header()), 0)
		r.has(r.want(429, "/"), "Retry-After: 3600", "RateLimit:", "X-RateLimit-Limit:")
	})
}

func TestCallerGetsOneSetOfHeadersTheTighter(t *testing.T) {
	withRig(t, oneLimit("window: {limit: 10, period: 1m}"), func(r *rig) {
		r.reply = func(w http.ResponseWriter, req *http.Request) {
			w.Header().Set("X-RateLimit-Limit", "500")
			w.Header().Set("X-RateLimit-Remaining", req.URL.Query().Get("left"))
			w.Header().Set("RateLimit-Reset", "77")
			w.Header().Set("Retry-After", "900")
		}
		r.has(r.do("/?left=400"), "X-RateLimit-Limit: 10", "X-RateLimit-Remaining: 9", "RateLimit-Reset:", "Retry-After: 900")
		r.has(r.do("/?left=2"), "X-RateLimit-Limit: 500", "X-RateLimit-Remaining: 2", "RateLimit:", "RateLimit-Reset: 77")
		r.reply = func(w http.ResponseWriter, _ *http.Request) {
			w.Header().Set("RateLimit", `"a";r=50;t=1, "b"; r=1; t=9`)
		}
		r.has(r.do("/"), "X-RateLimit-Limit:", `RateLimit: "a";r=50;t=1, "b"; r=1; t=9`)
	})
}

func TestLoneCallerWhoWaitsRetryAfterGetsIn(t *testing.T) {
	two := `
limits:
  a: {per: [ip], bucket: {rate: 1/2s}, on_failure: closed}
  b: {per: [ip], window: {limit: 1, period: 40s}, on_failure: closed}
routes: [{match: /, limits: [a, b]}]`
	for _, c := range []struct {
		policy  string
		seconds int
		ms      float64
	}{{oneLimit("bucket: {rate: 1/200ms}"), 1, 200}, {oneLimit("bucket: {rate: 1/1900ms}"), 2, 1900}, {two, 40, 40_000}} {
		withRig(t, c.policy, func(r *rig) {
			for range 3 {
				r.want(200, "/")
				a := r.want(429, "/")
				r.equal("Retry-After", a.number("Retry-After"), c.seconds)
				r.equal("retryAfterMs", a.problem()["retryAfterMs"], c.ms)
				time.Sleep(time.Duration(c.seconds) * time.Second)
			}
		})
	}
}

func TestObedientCrowdReturnsOneAtATime(t *testing.T) {
	withRig(t, oneLimit("bucket: {rate: 1/1s}"), func(r *rig) {
		var attempts atomic.Int64
		var wg sync.WaitGroup
		start := time.Now()
		for i := range uint64(30) {
			wg.Go(func() {
				latency := rand.New(rand.NewPCG(i, 1))
				for {
					time.Sleep(time.Duration(latency.Int64N(int64(20 * time.Millisecond))))
					attempts.Add(1)
					a := r.do("/")
					if a.Code == http.StatusOK {
						return
					}
					time.Sleep(time.Duration(a.number("Retry-After")) * time.Second)
				}
			})
		}
		wg.Wait()
		if took := time.Since(start); attempts.Load() != 59 || took < 29*time.Second || took > 30*time.Second {
			r.Errorf("30 callers took %d attempts and %v", attempts.Load(), took)
		}
	})
}

func TestCallerWhoNeverWaitsDelaysOthersAMinuteAtMost(t *testing.T) {
	withRig(t, oneLimit("bucket: {rate: 1/1s}"), func(r *rig) {
		r.crowd(1000, "/")
		waits := map[int]bool{}
		for range 100 {
			wait := r.want(429, "/").number("Retry-After")
			if waits[wait] = true; wait < 1 || wait > 61 {
				r.Fatalf("told to wait %d s", wait)
			}
		}
		if len(waits) < 25 {
			r.Errorf("100 callers were given only %d places", len(waits))
		}
		time.Sleep(62 * time.Second)
		r.want(200, "/")
		r.has(r.want(429, "/"), "Retry-After: 1")
	})
}

const everyRefusal = `
limits:
  calls:  {per: [], bucket: {rate: 1/1h}, on_failure: closed}
  time:   {per: [], unit: time, bucket: {rate: 100ms/s, burst: 1s}, on_failure: closed}
  slots:  {per: [], concurrency: {limit: 1}, on_failure: closed}
  tokens: {per: [], unit: tokens, bucket: {rate: 100/1h}, on_failure: closed}
routes:
  - {match: /calls, limits: [calls]}
  - {match: /time, limits: [time]}
  - {match: /slots, limits: [slots]}
  - {match: /tokens, limits: [tokens], cost: {tokens: 500}}
`

func TestEachRefusalSaysWhy(t *testing.T) {
	withRig(t, everyRefusal, func(r *rig) {
		r.want(200, "/calls")
		r.want(200, "/time?sleep=2s")
		r.begin("/slots?sleep=1s")
		for limit, code := range map[string]string{"calls": "rate_limited", "time": "time_limited", "slots": "concurrency_limited"} {
			a := r.want(429, "/"+limit, "X-Request-Id: abc-1")
			r.has(a, "Weir-Refused: "+code, "Content-Type: application/problem+json", "Cache-Control: no-store", "X-Request-Id: abc-1")
			p := a.problem()
			if p["code"] != code || p["limit"] != limit || p["retryable"] != true || p["status"] != 429.0 || p["requestId"] != "abc-1" || len(p) != 9 || a.number("Retry-After") < 1 {
				r.Errorf("%s: got %v, %v", limit, p, a.Header())
			}
		}
		a := r.want(400, "/tokens", `X-Request-Id: a"<b`)
		r.has(a, "Weir-Refused: cost_too_large", "Retry-After:")
		r.equal("retryable", a.problem()["retryable"], false)
		r.equal("length of a new request id", len(a.header("X-Request-Id")), 32)
		time.Sleep(time.Second)
	})
}

func TestDialectsDifferOnlyInTheBody(t *testing.T) {
	const detail = "The requests allowed by the limit l are spent."
	for _, c := range []struct{ dialect, accept, want string }{
		{"plain", "text/xml", `{"error":"` + detail + `"}`},
		{"buzz", "*/*", `{"response":{"code":"RateLimit","message":"` + detail + `"}}`},
		{"buzz", "application/json, text/xml;q=0.5", `{"response":{"code":"RateLimit","message":"` + detail + `"}}`},
		{"buzz", "Application/XML", `<response code="RateLimit" message="` + detail + `"></response>`},
	} {
		withRig(t, "dialect: "+c.dialect+"\n"+oneLimit("bucket: {rate: 1/1m}"), func(r *rig) {
			r.want(200, "/")
			a := r.want(429, "/", "Accept: "+c.accept)
			r.has(a, "Retry-After: 60", "Weir-Refused: rate_limited", "X-RateLimit-Remaining: 0")
			r.equal("body", strings.TrimSpace(a.Body.String()), c.want)
		})
	}
}

func TestBrowsersCanReadARefusal(t *testing.T) {
	const origin, asks = "Origin: https://app.example", "Access-Control-Request-Method: POST"
	withRig(t, "cors: {origins: [https://app.example]}\n"+oneLimit("bucket: {rate: 1/1h}, on_missing: refuse"), func(r *rig) {
		r.has(r.want(200, "POST /", origin, "X-Tenant: a"), "Access-Control-Allow-Origin: https://app.example")
		r.has(r.want(204, "OPTIONS /", origin, asks, "Access-Control-Request-Headers: x-tenant"),
			"Access-Control-Allow-Origin: https://app.example", "Access-Control-Allow-Methods: POST", "Access-Control-Allow-Headers: x-tenant")
		a := r.want(429, "POST /", origin, "X-Tenant: a")
		r.has(a, "Access-Control-Allow-Origin: https://app.example", "Vary: Origin")
		r.equal("Retry-After exposed", strings.Contains(a.header("Access-Control-Expose-Headers"), "Retry-After"), true)
		r.want(429, "OPTIONS /", "X-Tenant: a")
		r.has(r.do("OPTIONS /", "Origin: https://other.example", asks), "Access-Control-Allow-Origin:", "Access-Control-Allow-Methods:")
		r.equal("requests served", r.served.Load(), int64(1))
	})
}

func TestPreflightIsPassedOnWithoutABodyAndPaysByAddress(t *testing.T) {
	withRig(t, perAddress, func(r *rig) {
		r.reply = func(_ http.ResponseWriter, req *http.Request) { r.equal("body", req.Body, http.NoBody) }
		for _, status := range []int{200, 200, 429} {
			req := request("OPTIONS /", "Origin: https://app.example", "Access-Control-Request-Method: POST")
			req.Body, req.ContentLength = &slowBody{chunks: 1}, 1
			r.equal("status", r.send(req).Code, status)
		}
	})
}

package weir_test

import (
	"compress/gzip"
	"context"
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/weir/weir"
)

// stillBudget is a time limit that hardly refills, so that balances can be read exactly.
var stillBudget = oneLimit("unit: time, bucket: {rate: 1ms/1000d, burst: 10s}")

// timeLeft reads the balance, in milliseconds, with a call that takes no time.
func (r *rig) timeLeft() int { return r.do("/").number("X-Provisioned-Ms-Remaining") }

func TestSlowTenantIsThrottledAndQuickOneNever(t *testing.T) {
	withRig(t, oneLimit("unit: time, bucket: {rate: 1000ms/s, burst: 5s}"), func(r *rig) {
		var wg sync.WaitGroup
		var slow, quick atomic.Int64
		for range 1200 { // ten a second each, for two minutes
			wg.Go(func() { slow.Add(int64(r.crowd(1, "/?sleep=500ms", "X-Tenant: slow"))) })
			wg.Go(func() { quick.Add(int64(r.crowd(1, "/?sleep=5ms", "X-Tenant: quick"))) })
			time.Sleep(100 * time.Millisecond)
		}
		wg.Wait()
		r.equal("quick calls served", quick.Load(), int64(1200))
		if n := slow.Load(); n < 240 || n > 255 { // 125 s of budget
			r.Errorf("%d slow calls were served, want about 250", n)
		}
	})
}

func TestTimeIsHeldToppedUpAndSettledIntoDebt(t *testing.T) {
	withRig(t, stillBudget, func(r *rig) {
		r.begin("/?sleep=30s")
		r.equal("balance with the first estimate held", r.timeLeft(), 9900)
		time.Sleep(3500 * time.Millisecond)
		r.equal("balance after three top-ups", r.timeLeft(), 7000)
		time.Sleep(27 * time.Second)
		r.has(r.want(429, "/"), "Weir-Refused: time_limited", "X-Provisioned-Ms-Remaining: -20000", "X-Provisioned-Ms-Cost: 0", "X-RateLimit-Limit:")
	})
}

func TestHoldFollowsTheCallersMean(t *testing.T) {
	withRig(t, stillBudget, func(r *rig) {
		r.has(r.want(200, "/?sleep=2s"), "X-Provisioned-Ms: 1", "X-Provisioned-Ms-Cost: 2000", "X-Provisioned-Ms-Remaining: 8000")
		r.equal("admitted at once", r.crowd(50, "/?sleep=2s"), 4)
	})
}

func TestHoldIsNeverAboveTheBurst(t *testing.T) {
	withRig(t, oneLimit("unit: time, bucket: {rate: 10ms/s, burst: 50ms}"), func(r *rig) {
		r.want(200, "/?sleep=1s")
		time.Sleep(time.Duration(r.want(429, "/").number("Retry-After")) * time.Second)
		r.want(200, "/")
	})
}

func TestRateGrowsUnderPressureAndFallsWhenIdle(t *testing.T) {
	withRig(t, oneLimit("unit: time, bucket: {rate: 1000ms/s, burst: 8h, grow: {step: 5ms/s, max: 10000ms/s}}"), func(r *rig) {
		r.want(200, "/?cost=time=14400000")
		for second := range 1900 {
			r.equal("rate", r.do("/?cost=time=10500").number("X-Provisioned-Ms"), min(1000+5*second, 10_000))
			time.Sleep(time.Second)
		}
		time.Sleep(2 * time.Hour)
		r.has(r.want(200, "/"), "X-Provisioned-Ms: 1000")
	})
}

// slowBody gives a byte each second.
type slowBody struct{ chunks int }

func (b *slowBody) Read(p []byte) (int, error) {
	if b.chunks--; b.chunks < 0 {
		return 0, io.EOF
	}
	time.Sleep(time.Second)
	return copy(p, "x"), nil
}

func (b *slowBody) Close() error { return nil }

// slowReader takes a second over each write.
type slowReader struct{ *httptest.ResponseRecorder }

func (w slowReader) Write(p []byte) (int, error) {
	time.Sleep(time.Second)
	return w.ResponseRecorder.Write(p)
}

func TestWaitingForTheCallerIsFree(t *testing.T) {
	withRig(t, stillBudget, func(r *rig) {
		r.reply = func(w http.ResponseWriter, _ *http.Request) {
			_, _ = io.WriteString(w, "a")
			time.Sleep(200 * time.Millisecond)
			_, _ = w.Write([]byte("b"))
		}
		req := request("POST /?sleep=300ms")
		req.Body, req.ContentLength = &slowBody{chunks: 5}, 5
		r.handler.ServeHTTP(slowReader{httptest.NewRecorder()}, req)
		r.reply = nil
		r.equal("balance", r.timeLeft(), 9500)
	})
}

func TestEventStreamIsChargedUpToItsHeaders(t *testing.T) {
	withRig(t, stillBudget, func(r *rig) {
		r.reply = func(w http.ResponseWriter, _ *http.Request) {
			w.Header().Set("Content-Type", "text/event-stream; charset=utf-8")
			w.(http.Flusher).Flush()
			time.Sleep(time.Hour)
		}
		r.equal("flushed", r.do("/?sleep=250ms").Flushed, true)
		r.reply = nil
		r.equal("balance", r.timeLeft(), 9750)
	})
}

func TestNeitherHangingUpNorAPanicMakesACallFree(t *testing.T) {
	withRig(t, stillBudget, func(r *rig) {
		gone, hangUp := context.WithCancel(r.Context())
		hangUp()
		r.send(request("/?sleep=700ms").WithContext(gone))
		r.reply = func(http.ResponseWriter, *http.Request) { panic(http.ErrAbortHandler) }
		func() {
			defer func() { r.equal("panic", recover(), http.ErrAbortHandler) }()
			r.do("/?sleep=800ms")
		}()
		r.reply = nil
		r.equal("balance", r.timeLeft(), 8500)
	})
}

// tokenBudget holds 400 of 1000 tokens, and reads the cost as it is told.
func tokenBudget(cost string) string {
	return `
limits: {l: {per: [], unit: tokens, hold: 400, window: {limit: 1000, period: 1h}, on_failure: closed}}
routes: [{match: /, limits: [l], cost: {tokens: ` + cost + `}}]`
}

// tokensLeft finds the balance as the largest hold that is admitted.
func (r *rig) tokensLeft() int64 {
	for hold := int64(1000); ; hold-- {
		d, err := r.gate.Admit(r.Context(), weir.Work{Limits: []string{"l"}, Holds: map[string]int64{"tokens": hold}})
		if err != nil {
			return -1
		}
		if d.Admitted {
			d.ReportCost("tokens", 0)
			d.Done()
			return hold
		}
	}
}

func writes(contentType string, parts ...string) http.HandlerFunc {
	return func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Content-Type", contentType)
		for _, part := range parts {
			_, _ = io.WriteString(w, part)
		}
	}
}

func TestParallelCallsCannotOvershootATokenBudget(t *testing.T) {
	withRig(t, tokenBudget("{json: usage.total_tokens}"), func(r *rig) {
		r.reply = writes("application/json", `{"usage":{"total_tokens":100}}`)
		r.equal("admitted", r.crowd(20, "/?sleep=1s"), 2)
		r.equal("tokens left", r.tokensLeft(), int64(800))
	})
}

func TestTokensSettleToWhatTheReplyReports(t *testing.T) {
	const events, usage = "text/event-stream", `{"usage":{"total_tokens":150}}`
	for name, c := range map[string]struct {
		target string
		reply  http.HandlerFunc
		spent  int64
	}{
		"json": {"/", writes("application/json", usage), 150},
		"gzip": {"/", func(w http.ResponseWriter, _ *http.Request) {
			w.Header().Set("Content-Type", "application/json")
			w.Header().Set("Content-Encoding", "gzip")
			z := gzip.NewWriter(w)
			_, _ = io.WriteString(z, usage)
			_ = z.Close()
		}, 150},
		"split event":    {"/", writes(events, "data: "+usage[:20], usage[20:]+"\n", "\n"), 150},
		"running totals": {"/", writes(events, "data: {\"usage\":{\"total_tokens\":50}}\n\n", "data: "+usage+"\n\n", "data: [DONE]\n\n"), 150},
		"cheap text":     {"/", writes("text/plain", usage), 400},
		"costly text":    {"/", writes("text/plain", `{"usage":{"total_tokens":700}}`), 700},
		"no usage":       {"/", writes("application/json", "{}"), 400},
		"negative":       {"/", writes("application/json", `{"usage":{"total_tokens":-5}}`), 400},
		"error":          {"/?status=500", nil, 0},
		"costly error": {"/", func(w http.ResponseWriter, _ *http.Request) {
			w.Header().Set("Content-Type", "application/json")
			w.WriteHeader(http.StatusInternalServerError)
			_, _ = io.WriteString(w, usage)
		}, 150},
		"header": {"/?cost=time=3,tokens=7", writes("application/json", usage), 7},
		"trailer": {"/", func(w http.ResponseWriter, _ *http.Request) {
			w.Header().Set("Trailer", "Weir-Cost, X-Sum")
			_, _ = io.WriteString(w, "ok")
			w.Header().Set("Weir-Cost", "tokens=9")
		}, 9},
		"handler": {"/", func(_ http.ResponseWriter, req *http.Request) { weir.ReportCost(req.Context(), "tokens", 11) }, 11},
	} {
		withRig(t, tokenBudget("{json: usage.total_tokens}"), func(r *rig) {
			r.reply = c.reply
			a := r.do(c.target)
			r.equal(name+": tokens spent", 1000-r.tokensLeft(), c.spent)
			if res := a.Result(); res.Header.Get("Weir-Cost")+res.Trailer.Get("Weir-Cost") != "" || strings.Contains(res.Header.Get("Trailer"), "Weir") {
				r.Errorf("%s: the caller was shown Weir-Cost", name)
			}
		})
	}
}

func TestPresetChargesAnEstimateForAReplyWithNoUsage(t *testing.T) {
	withRig(t, tokenBudget("openai"), func(r *rig) {
		r.reply = writes("text/event-stream", `data: {"choices":[{"delta":{"content":"`+strings.Repeat("word ", 600)+`"}}]}`+"\n\n")
		r.want(200, "/")
		if spent := 1000 - r.tokensLeft(); spent <= 400 || spent > 1000 {
			r.Errorf("3,000 bytes of text were charged %d tokens", spent)
		}
	})
}

// eagerCaller sends its next request the moment that it has the whole reply.
type eagerCaller struct {
	*httptest.ResponseRecorder
	whole func()
}

func (w eagerCaller) Write(p []byte) (int, error) {
	n, err := w.ResponseRecorder.Write(p)
	if w.Body.Len() == 5 {
		w.whole()
	}
	return n, err
}

func TestSlotIsFreeByTheTimeTheCallerHasItsReply(t *testing.T) {
	withRig(t, oneLimit("concurrency: {limit: 1}"), func(r *rig) {
		r.reply = func(w http.ResponseWriter, _ *http.Request) {
			w.Header().Set("Content-Length", "5")
			_, _ = io.WriteString(w, "hello")
		}
		next := 0
		r.handler.ServeHTTP(eagerCaller{httptest.NewRecorder(), func() { next = r.do("/").Code }}, request("/"))
		r.equal("status of the next request", next, 200)
	})
}

func TestEventStreamThatBreaksOffPaysOnlyUpToItsHeaders(t *testing.T) {
	withRig(t, stillBudget, func(r *rig) {
		r.reply = func(w http.ResponseWriter, _ *http.Request) {
			w.Header().Set("Content-Type", "text/event-stream")
			w.(http.Flusher).Flush()
			panic(http.ErrAbortHandler)
		}
		func() {
			defer func() { r.equal("panic", recover(), http.ErrAbortHandler) }()
			r.do("/?sleep=5ms")
		}()
		r.reply = nil
		r.equal("balance", r.timeLeft(), 9995)
	})
}

func TestErrorThatAHangUpCausesDoesNotMakeACallFree(t *testing.T) {
	withRig(t, tokenBudget("openai"), func(r *rig) {
		r.reply = func(w http.ResponseWriter, req *http.Request) {
			<-req.Context().Done()
			w.WriteHeader(http.StatusBadGateway)
		}
		leaving, cancel := context.WithTimeout(r.Context(), time.Second)
		defer cancel()
		r.send(request("/").WithContext(leaving))
		r.equal("tokens", r.tokensLeft(), int64(600))
	})
}

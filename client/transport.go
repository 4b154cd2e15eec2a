package client

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"math"
	"math/rand/v2"
	"net/http"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/weir/weir/internal/clock"
	"github.com/weir/weir/internal/recent"
	"github.com/weir/weir/internal/retry"
)

const (
	defaultMaxWait     = 10 * time.Minute
	defaultMaxAttempts = 10
	defaultMaxFailures = 4
	defaultBackoff     = 500 * time.Millisecond
	defaultRetryBudget = 100

	maxBackoff = time.Minute
)

// A Transport is an [http.RoundTripper] that keeps within an API's limits, and
// retries the calls that are refused all the same. Its zero value is ready to
// use. Share one among all the goroutines that call an API, since it can pace
// only the calls that it sees. Do not copy it or change it after its first use.
//
// It never retries before the time that the server named. A request that is not
// idempotent is sent again only if it has an Idempotency-Key, or the answer
// shows that it never ran. A POST that asks for an event stream is never sent
// again, nor is a body that has no GetBody. When it gives up, it returns the
// last response, whole, and [Inspect] tells why that was refused.
//
// A call that would have to wait beyond MaxWait or its deadline before it is
// even sent gets a 429 or 503 made here, with the header Weir-Local: true.
//
// Where an [http.Client] follows a redirect to another origin, the request
// loses every header that could be a credential.
type Transport struct {
	// Base sends each attempt. The default is [http.DefaultTransport].
	Base http.RoundTripper
	// MaxWait is the longest single wait. Faced with a longer one, or one past
	// the context's deadline, a call returns at once. The default is ten minutes.
	// A negative value never waits.
	MaxWait time.Duration
	// MaxAttempts bounds the attempts of one call, the first included. The default is 10.
	MaxAttempts int
	// MaxFailures bounds those that end in a network error or a passing status
	// such as 502, which unlike a refusal promise nothing about later. The default is 4.
	MaxFailures int
	// Backoff is the first wait where the server names none. It doubles with
	// each attempt, up to a minute, and up to half of it is taken off at random.
	// The default is half a second.
	Backoff time.Duration
	// BareWait is the wait after a refusal that has no hint and a body of the
	// form {"error":"…"}. The default is to back off. Praxa's API needs a minute.
	BareWait time.Duration
	// RetryBudget is how many retries a host gets in a row without having named
	// a wait. One comes back each second, and one with every ten successes. The default is 100.
	RetryBudget int
	// AttemptTimeout bounds each attempt's wait for its response to begin.
	// It never cuts short the caller's reading of a body. The default is none.
	// Its error wraps [context.DeadlineExceeded].
	AttemptTimeout time.Duration
	// AddKeys gives each POST or PATCH that has none an Idempotency-Key, and so
	// lets it be retried. Set it only for an API that honours keys: any other
	// may then do the work twice.
	AddKeys bool
	// Caller tells apart callers whose limits are separate, for an API that
	// names them by something other than the usual credentials.
	Caller func(*http.Request) string
	// OnWait is called before each wait, on the call's goroutine.
	OnWait func(Wait)

	once    sync.Once
	lanes   *recent.Cache[*lane]
	budgets *recent.Cache[*budget]
}

// A Wait is a delay that a [Transport] is about to make.
type Wait struct {
	Request *http.Request
	// Duration is a forecast for a call that has not been sent.
	Duration time.Duration
	// Attempt is how many times the call has been sent.
	Attempt int
	// Refusal is what refused this call or, before its first attempt, another one.
	Refusal *Refusal
	// Err is how the last attempt failed, if it was not refused. With neither, the call is being paced.
	Err error
}

func (w Wait) String() string {
	d := w.Duration.Round(time.Millisecond)
	switch {
	case w.Err != nil:
		return fmt.Sprintf("attempt %d failed: %v; waiting %v", w.Attempt, w.Err, d)
	case w.Refusal == nil:
		return fmt.Sprintf("keeping within the limit; waiting %v", d)
	case w.Attempt == 0:
		return fmt.Sprintf("another call was refused: %v; waiting %v", w.Refusal, d)
	}
	return fmt.Sprintf("attempt %d refused: %v; waiting %v", w.Attempt, w.Refusal, d)
}

// RoundTrip sends req, as many times as it takes and is safe. If req is a GET of
// an event stream whose path ends in /events, the body resumes when it is cut.
func (t *Transport) RoundTrip(req *http.Request) (*http.Response, error) {
	req = withoutSecrets(req)
	resp, err := t.call(req)
	if err == nil && resumable(req, resp) {
		resp.Body = newStream(t, req, resp.Body)
		resp.ContentLength = -1
		resp.Header.Del("Content-Length")
	}
	return resp, err
}

// CloseIdleConnections closes those of Base, as [http.Client.CloseIdleConnections] expects.
func (t *Transport) CloseIdleConnections() { (&http.Client{Transport: t.Base}).CloseIdleConnections() }

func (t *Transport) call(req *http.Request) (*http.Response, error) {
	if !t.AddKeys || retry.Idempotent(req.Method) || first(req.Header, keyHeader) != "" {
		resp, _, err := t.attempts(req)
		return resp, err
	}
	// The caller does not have the key. It would take a refusal as leave to post again, under another.
	resp, doubt, err := t.attempts(withKey(req))
	if doubt && err == nil {
		if f := Inspect(resp); f != nil && f.NeverRan && f.Kind != Final {
			resp.Body.Close()
			return nil, fmt.Errorf("the call may have run, and its retry was refused: %v", f)
		}
	}
	return resp, err
}

// attempts makes a call. doubt reports that an attempt before the last may have run.
func (t *Transport) attempts(req *http.Request) (_ *http.Response, doubt bool, _ error) {
	ctx, l, next := req.Context(), t.lane(req), req
	pass := ticket{route: routeOf(req)}
	for attempt, failures := 1, 0; ; attempt++ {
		now := time.Now()
		held, err := l.enter(ctx, &pass, now, t.limit(ctx, now), func(d delay) {
			t.tell(Wait{Request: req, Duration: d.wait, Attempt: attempt - 1, Refusal: d.cause})
		})
		if held != nil || err != nil {
			if hasBody(next) {
				next.Body.Close()
			}
			if err != nil {
				return nil, doubt, err
			}
			return localRefusal(req, held), doubt, nil
		}
		resp, refusal, err := t.attempt(l, &pass, next)
		if err == nil && refusal == nil && !passing(resp) {
			l.budget.successes.Add(1)
			return resp, doubt, nil
		}
		if refusal == nil {
			failures++
		}
		wait, ok := t.retryIn(l, req, resp, refusal, err, attempt, failures)
		if !ok {
			return resp, doubt, err
		}
		doubt = doubt || !neverRan(refusal, err)
		if resp != nil {
			if resp.Body.Close(); refusal == nil {
				err = fmt.Errorf("status %d", resp.StatusCode)
			}
		}
		t.tell(Wait{Request: req, Duration: wait, Attempt: attempt, Refusal: refusal, Err: err})
		if err := clock.Sleep(ctx, wait); err != nil {
			return nil, doubt, err
		}
		if pass.retry = refusal != nil && !refusal.own; hasBody(req) {
			again := *req
			if again.Body, err = req.GetBody(); err != nil {
				return nil, doubt, fmt.Errorf("rewinding the request body: %w", err)
			}
			next = &again
		}
	}
}

// attempt sends req once, and tells the lane what came of it.
func (t *Transport) attempt(l *lane, pass *ticket, req *http.Request) (*http.Response, *Refusal, error) {
	resp, err := t.send(sentOnce(req))
	now := pass.sent.Add(time.Since(pass.sent)) // reads one clock, where time.Now reads two
	if err != nil {
		l.land(pass, nil, nil, 0, false, now)
		return nil, nil, err
	}
	resp.Request = req
	refusal := inspect(resp, req, now)
	rep := &report{lastPolicy: &l.lastPolicy}
	if rep.read(resp.Header, now); rep.n == 0 && (refusal != nil || resp.StatusCode >= http.StatusBadRequest) {
		rep = nil // errors often leave the headers out
	}
	var pause time.Duration
	if refusal != nil && refusal.Kind != Final && !refusal.own {
		if refusal.Wait == 0 && refusal.bare {
			refusal.Wait = t.BareWait
		}
		pause = cmp.Or(refusal.Wait, t.backoff(1)/2)
	}
	l.land(pass, rep, refusal, pause, pause > t.maxWait() && refusal.Wait > 0, now)
	return resp, refusal, nil
}

var errAttemptTimeout = fmt.Errorf("no response within the attempt timeout: %w", context.DeadlineExceeded)

func (t *Transport) send(req *http.Request) (*http.Response, error) {
	base := t.Base
	if base == nil {
		base = http.DefaultTransport
	}
	if t.AttemptTimeout <= 0 {
		return base.RoundTrip(req)
	}
	ctx, cancel := context.WithCancelCause(req.Context())
	timer := time.AfterFunc(t.AttemptTimeout, func() { cancel(errAttemptTimeout) })
	resp, err := base.RoundTrip(req.WithContext(ctx))
	switch late := !timer.Stop(); {
	case late && err == nil:
		resp.Body.Close()
		return nil, errAttemptTimeout
	case late:
		return nil, errAttemptTimeout
	case err != nil || resp.StatusCode == http.StatusSwitchingProtocols: // an upgraded connection has left the context
		cancel(nil)
		return resp, err
	}
	peek(resp, req, true)
	if b, ok := resp.Body.(*peeked); ok {
		b.cancel = cancel
	} else {
		resp.Body = &peeked{rest: resp.Body, cancel: cancel}
	}
	return resp, nil
}

// retryIn decides whether a call that did not succeed is sent again, and after how long.
func (t *Transport) retryIn(l *lane, req *http.Request, resp *http.Response, refusal *Refusal, err error, attempt, failures int) (time.Duration, bool) {
	var hint time.Duration
	now := time.Now()
	switch {
	case req.Context().Err() != nil, attempt >= cmp.Or(t.MaxAttempts, defaultMaxAttempts), failures >= cmp.Or(t.MaxFailures, defaultMaxFailures):
		return 0, false
	case err != nil:
		if lasting(err) {
			return 0, false
		}
	case first(resp.Header, "Idempotent-Replayed") == "true": // it would be replayed again
		return 0, false
	case refusal == nil:
		hint, _ = parseWait(first(resp.Header, "Retry-After"), time.Second, resp.Header, now)
	case refusal.Kind == Final || refusal.Partial:
		return 0, false
	default:
		hint = refusal.Wait
	}
	room := t.limit(req.Context(), now).Sub(now)
	if hint > room || room <= 0 || !repeatable(req, neverRan(refusal, err)) {
		return 0, false
	}
	if hint > 0 { // callers that were told the same time should not all return on it
		return hint + rand.N(min(hint/10, time.Second, (room-hint)/2)+1), true
	}
	wait := t.jittered(attempt)
	return wait, wait <= room && l.budget.take(cmp.Or(t.RetryBudget, defaultRetryBudget), now)
}

func (t *Transport) backoff(attempt int) time.Duration {
	base := cmp.Or(max(t.Backoff, 0), defaultBackoff)
	return min(seconds(math.Ldexp(base.Seconds(), attempt-1)), max(base, maxBackoff), t.maxWait())
}

func (t *Transport) jittered(attempt int) time.Duration {
	d := t.backoff(attempt)
	return d - rand.N(d/2+1)
}

func (t *Transport) maxWait() time.Duration {
	return min(max(cmp.Or(t.MaxWait, defaultMaxWait), 0), forever)
}

// limit is the latest time at which a wait that starts now may end.
func (t *Transport) limit(ctx context.Context, now time.Time) time.Time {
	limit := now.Add(t.maxWait())
	if deadline, ok := ctx.Deadline(); ok && !deadline.After(limit) {
		return deadline.Add(-time.Millisecond)
	}
	return limit
}

func (t *Transport) tell(w Wait) {
	if t.OnWait != nil {
		t.OnWait(w)
	}
}

// localRefusal answers a call that is not sent, as Weir would have.
func localRefusal(req *http.Request, d *delay) *http.Response {
	status, code := http.StatusTooManyRequests, "rate_limited"
	switch d.kind {
	case TimeLimited:
		code = "time_limited"
	case ServerBusy:
		status, code = http.StatusServiceUnavailable, "overloaded"
	case LimiterDown:
		status, code = http.StatusServiceUnavailable, "limiter_unavailable"
	}
	wait := max(d.wait, time.Millisecond)
	body := fmt.Sprintf(`{"title":%q,"status":%d,"detail":"The call was not sent: the API's limit leaves no room for it in time.","code":%q,"retryable":true,"retryAfterMs":%d}`+"\n",
		http.StatusText(status), status, code, (wait+time.Millisecond-1)/time.Millisecond)
	return &http.Response{
		Status: strconv.Itoa(status) + " " + http.StatusText(status), StatusCode: status, Proto: "HTTP/1.1", ProtoMajor: 1, ProtoMinor: 1,
		Header: http.Header{
			"Content-Type": {"application/problem+json"}, "Cache-Control": {"no-store"}, "Weir-Refused": {code}, "Weir-Local": {"true"},
			"Retry-After": {strconv.FormatInt(int64((wait+time.Second-1)/time.Second), 10)},
		},
		Body: io.NopCloser(strings.NewReader(body)), ContentLength: int64(len(body)), Request: req,
	}
}

package client

import (
	"context"
	"fmt"
	"math"
	"math/rand/v2"
	"net/http"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/weir/weir/internal/meter"
)

// A limited is an API with one limit, counted by Weir's own arithmetic, behind a network with uneven delays.
type limited struct {
	rule *meter.Rule
	// headers reports a balance, in some dialect.
	headers func(o meter.Outcome, cost int64) string
	// work is how long a call takes on average. Each call costs that time if timed, else cost or 1.
	work  time.Duration
	timed bool
	cost  int64
	// slack is extra time to allow, where the headers hide the refill.
	slack time.Duration

	mu      sync.Mutex
	random  *rand.Rand
	state   meter.State
	mean    int64
	refused int
	spent   int64
	// last is when the last call was admitted.
	last time.Time
}

func (l *limited) about(d time.Duration) time.Duration {
	l.mu.Lock()
	defer l.mu.Unlock()
	return d/2 + time.Duration(l.random.Int64N(int64(d)+1))
}

func (l *limited) take(cost int64) (o meter.Outcome) {
	now := meter.At(time.Now())
	l.state = l.rule.Advance(l.state, now)
	l.rule.Take(&l.state, now, cost, &o)
	return o
}

func (l *limited) RoundTrip(*http.Request) (*http.Response, error) {
	time.Sleep(l.about(2 * ms))
	defer time.Sleep(l.about(2 * ms))
	work, hold := l.about(l.work), max(l.cost, 1)
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.timed {
		hold = min(l.mean, l.rule.Size)
	}
	o := l.take(hold)
	if o.Verdict != meter.Fits {
		l.refused++
		return canned(429, fmt.Sprintf("Retry-After: %d|%s", up(o.Wait), l.headers(o, 0)), ""), nil
	}
	l.last = time.Now()
	headers := l.headers(o, hold)
	l.mu.Unlock()
	time.Sleep(work)
	l.mu.Lock()
	if cost, now := work.Microseconds(), meter.At(time.Now()); l.timed {
		l.state = l.rule.Adjust(l.rule.Advance(l.state, now), now, cost-hold, 0)
		l.rule.Describe(l.state, now, &o)
		l.mean += (cost - l.mean) / 4
		hold, headers = cost, l.headers(o, cost)
	}
	l.spent += hold
	return canned(200, headers, ""), nil
}

func up(d time.Duration) int64 { return int64(math.Ceil(d.Seconds())) }

func bucketOf(count int64, per time.Duration, burst int64) *meter.Rule {
	r, _ := meter.NewBucket(meter.Rate{Count: count, Per: per}, burst, nil)
	return r
}

func windowOf(limit int64, period time.Duration, align meter.Align) *meter.Rule {
	r, _ := meter.NewWindow(limit, meter.Period{Length: period, Align: align})
	return r
}

func weirHeaders(r *meter.Rule) func(meter.Outcome, int64) string {
	return func(o meter.Outcome, _ int64) string {
		span := r.Span(r.Size, 0)
		h := fmt.Sprintf(`RateLimit: "calls";r=%d;t=%d|RateLimit-Policy: "calls";q=%d;w=%d`, o.Remaining, up(o.Reset), r.Size, up(span))
		if r.Shape == meter.Bucket {
			h += fmt.Sprintf(";weir-refill=%f", span.Seconds()*1000)
		}
		return h
	}
}

// crowd makes calls from many workers, and returns when all have succeeded.
func crowd(t *testing.T, tr *Transport, workers, calls int) {
	var made atomic.Int64
	var all sync.WaitGroup
	for range workers {
		all.Go(func() {
			for n := made.Add(1); n <= int64(calls); n = made.Add(1) {
				if resp := do(t, tr, request("GET", fmt.Sprint("/items/", n), "")); resp.StatusCode != http.StatusOK {
					t.Errorf("call %d got %d", n, resp.StatusCode)
				}
			}
		})
	}
	all.Wait()
}

func TestACrowdIsPacedToTheLimitAndRarelyRefused(t *testing.T) {
	const skew = 200_000 * time.Hour // of the server's clock
	var first meter.Align
	budget := func(o meter.Outcome, cost int64) string {
		return fmt.Sprintf("X-Provisioned-Ms: 1000|X-Provisioned-Ms-Remaining: %d|X-Provisioned-Ms-Cost: %d", o.Remaining/1000, (cost+999)/1000)
	}
	plain := func(reset func(time.Duration) int64) func(meter.Outcome, int64) string {
		return func(o meter.Outcome, _ int64) string {
			date := time.Now().Add(skew).UTC().Format(http.TimeFormat)
			return fmt.Sprintf("Date: %s|X-RateLimit-Limit: 40|X-RateLimit-Remaining: %d|X-RateLimit-Reset: %d", date, o.Remaining, reset(o.Reset))
		}
	}
	epoch := func(d time.Duration) int64 { return time.Now().Add(d + skew).Round(time.Second).Unix() }
	down := func(d time.Duration) int64 { return int64(d / time.Second) }
	openAI := func(unit string, size int) func(meter.Outcome, int64) string {
		return func(o meter.Outcome, _ int64) string {
			return fmt.Sprintf("x-ratelimit-limit-%s: %d|x-ratelimit-remaining-%[1]s: %[3]d|x-ratelimit-reset-%[1]s: %[4]v", unit, size, o.Remaining, o.Reset.Round(ms))
		}
	}
	for _, c := range []struct {
		name    string
		api     *limited
		refused int
	}{
		{"bucket", &limited{rule: bucketOf(200, time.Second, 20), work: ms}, 0},
		{"bucket of one", &limited{rule: bucketOf(1, time.Second, 1), work: 20 * ms}, 0},
		{"slow bucket", &limited{rule: bucketOf(30, time.Minute, 30), work: 300 * ms}, 0},
		{"bucket with slow calls", &limited{rule: bucketOf(10, time.Second, 60), work: 3 * time.Second}, 0},
		{"window", &limited{rule: windowOf(40, time.Second, first), work: 5 * ms}, 0},
		{"window with slow calls", &limited{rule: windowOf(100, time.Minute, first), work: time.Second}, 0},
		{"window on the clock", &limited{rule: windowOf(40, 10*time.Second, meter.Calendar), headers: plain(up), work: 50 * ms}, 0},
		{"window with an epoch reset", &limited{rule: windowOf(40, time.Minute, meter.Calendar), headers: plain(epoch), work: 50 * ms}, 0},
		{"window whose reset is rounded down", &limited{rule: windowOf(40, time.Minute, meter.Calendar), headers: plain(down), work: 50 * ms}, 10},
		{"bucket that looks like a window", &limited{rule: bucketOf(40, time.Minute, 40), headers: plain(up), work: 50 * ms, slack: time.Minute}, 0},
		{"OpenAI's requests", &limited{rule: bucketOf(60, time.Minute, 60), headers: openAI("requests", 60), work: time.Second}, 0},
		{"OpenAI's tokens", &limited{rule: bucketOf(90_000, time.Minute, 90_000), headers: openAI("tokens", 90_000), cost: 900, work: time.Second}, 0},
		{"Shopify's bucket", &limited{rule: bucketOf(2, time.Second, 40), work: 100 * ms, headers: func(o meter.Outcome, _ int64) string {
			return fmt.Sprintf("X-Shopify-Shop-Api-Call-Limit: %d/40", 40-o.Remaining)
		}}, 0},
		{"time budget", &limited{rule: bucketOf(1e6, time.Second, 1e6), headers: budget, timed: true, work: 20 * ms}, 0},
		{"small time budget", &limited{rule: bucketOf(1e6, time.Second, 2e5), headers: budget, timed: true, work: 10 * ms}, 0},
	} {
		t.Run(c.name, func(t *testing.T) {
			t.Parallel()
			synctest.Test(t, func(t *testing.T) {
				const calls = 400
				api, r := c.api, c.api.rule
				if api.random, api.mean = rand.New(rand.NewPCG(1, 2)), 100_000; api.headers == nil {
					api.headers = weirHeaders(r)
				}
				time.Sleep(400 * ms)
				start := time.Now()
				crowd(t, &Transport{Base: api}, 50, calls)
				shortest := r.Span(api.spent-r.Size, 0)
				if r.Shape == meter.Window {
					shortest *= time.Duration((calls - 1) / r.Size)
				}
				took := api.last.Sub(start)
				t.Logf("%d refusals, %v where the limit allows %v", api.refused, took, shortest)
				if api.refused > c.refused || took > shortest*105/100+api.slack {
					t.Fail()
				}
			})
		})
	}
}

func TestPacingYieldsToAnotherSpender(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		rule := bucketOf(100, time.Second, 50)
		api := &limited{rule: rule, headers: weirHeaders(rule), work: 5 * ms, random: rand.New(rand.NewPCG(1, 2))}
		var programs sync.WaitGroup
		for range 2 {
			programs.Go(func() { crowd(t, &Transport{Base: api}, 20, 500) })
		}
		start := time.Now()
		programs.Wait()
		t.Logf("%d refusals in %v", api.refused, time.Since(start))
		if api.refused > 20 || time.Since(start) > 12*time.Second {
			t.Fail()
		}
	})
}

func TestASpentLimitHoldsUpOnlyTheRoutesThatReportIt(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		api := newAPI(func(r *http.Request, _ int) (*http.Response, error) {
			if r.URL.Query().Get("cmd") == "login" {
				return canned(200, "X-RateLimit-Limit: 1|X-RateLimit-Remaining: 0|X-RateLimit-Reset: 300", ""), nil
			}
			return canned(200, "", ""), nil
		})
		tr := &Transport{Base: api}
		var logins sync.WaitGroup
		for i := range 2 {
			logins.Go(func() { do(t, tr, request("POST", fmt.Sprint("/cmd?cmd=login&user=u", i), "")) })
			synctest.Wait()
		}
		for _, url := range []string{"/cmd?cmd=list", "/cmd?cmd=list", "/items"} {
			if do(t, tr, request("POST", url, "")); time.Since(api.start) != 0 {
				t.Errorf("%s waited %v", url, time.Since(api.start))
			}
		}
		if logins.Wait(); time.Since(api.start) != 300*time.Second {
			t.Errorf("the second login left after %v", time.Since(api.start))
		}
	})
}

func TestALineThatIsTooLongRefusesAtOnce(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		rule := bucketOf(1, time.Second, 1)
		api := &limited{rule: rule, headers: weirHeaders(rule), random: rand.New(rand.NewPCG(1, 2))}
		tr := &Transport{Base: api}
		do(t, tr, request("GET", "/", ""))
		ctx, cancel := context.WithTimeout(t.Context(), 5500*ms)
		defer cancel()
		var served, refused atomic.Int64
		var all sync.WaitGroup
		for range 20 {
			all.Go(func() {
				start := time.Now()
				if resp := do(t, tr, request("GET", "/", "").WithContext(ctx)); resp.StatusCode == http.StatusOK {
					served.Add(1)
				} else if time.Since(start) == 0 && Inspect(resp).Wait > 5*time.Second {
					refused.Add(1)
				}
			})
		}
		if all.Wait(); served.Load() != 5 || refused.Load() != 15 || api.refused != 0 {
			t.Errorf("%d served, %d refused here and %d there", served.Load(), refused.Load(), api.refused)
		}
	})
}

func TestASlowScoutHoldsUpOthersOnlyBriefly(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		api := newAPI(func(*http.Request, int) (*http.Response, error) {
			time.Sleep(time.Minute)
			return canned(200, "", ""), nil
		})
		if crowd(t, &Transport{Base: api}, 300, 300); api.seen[1].at != scoutPatience || api.seen[299].at != time.Second {
			t.Errorf("calls left from %v to %v", api.seen[1].at, api.seen[299].at)
		}
	})
}

func TestCallsWellWithinAWindowNeverWaitForItsReset(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		rule := windowOf(1000, time.Second, meter.Calendar)
		tr := &Transport{Base: &limited{rule: rule, headers: weirHeaders(rule), random: rand.New(rand.NewPCG(1, 2))}}
		do(t, tr, request("GET", "/items/0", ""))
		time.Sleep(time.Minute)
		var left atomic.Int64
		base, start := tr.Base, time.Now()
		tr.Base = roundTripFunc(func(r *http.Request) (*http.Response, error) {
			if time.Since(start) == 0 {
				left.Add(1)
			}
			return base.RoundTrip(r)
		})
		if crowd(t, tr, 20, 20); left.Load() != 20 {
			t.Errorf("%d calls left at once", left.Load())
		}
	})
}

func TestCallsToEverNewPathsArePacedByTheLimitThatTheyShare(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		rule := bucketOf(10, time.Minute, 10)
		api := &limited{rule: rule, headers: weirHeaders(rule), work: 5 * ms, random: rand.New(rand.NewPCG(1, 2))}
		tr := &Transport{Base: roundTripFunc(func(r *http.Request) (*http.Response, error) {
			if r.URL.Path == "/search" {
				return canned(200, `RateLimit: "search";r=100;t=1`, ""), nil
			}
			return api.RoundTrip(r)
		})}
		for n := range 50 {
			if do(t, tr, request("GET", "/users/"+strings.Repeat("a", n), "")); n%10 == 9 {
				do(t, tr, request("GET", "/search", ""))
			}
		}
		if api.refused > 1 {
			t.Errorf("%d refusals", api.refused)
		}
	})
}

// The bucket is full for part of each call, and the refill of that time is lost, so some slack is due.
func TestATimeBudgetSmallerThanOneCallIsStillUsed(t *testing.T) {
	for _, workers := range []int{1, 20} {
		synctest.Test(t, func(t *testing.T) {
			api := &limited{rule: bucketOf(1e5, time.Second, 2e5), timed: true, work: time.Second, mean: 100_000, random: rand.New(rand.NewPCG(1, 2)),
				headers: func(o meter.Outcome, cost int64) string {
					return fmt.Sprintf("X-Provisioned-Ms: 100|X-Provisioned-Ms-Remaining: %d|X-Provisioned-Ms-Cost: %d", o.Remaining/1000, (cost+999)/1000)
				}}
			start := time.Now()
			crowd(t, &Transport{Base: api}, workers, 200)
			if took, shortest := time.Since(start), api.rule.Span(api.spent, 0); api.refused > 5 || took > shortest*5/4 {
				t.Errorf("%d workers: %d refusals, %v where the limit allows %v", workers, api.refused, took, shortest)
			}
		})
	}
}

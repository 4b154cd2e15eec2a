package main

import (
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"slices"
	"strconv"
	"strings"
	"sync/atomic"
	"time"

	"github.com/failsafe-go/failsafe-go/failsafehttp"
	"github.com/hashicorp/go-retryablehttp"
	"golang.org/x/sync/errgroup"

	"github.com/weir/weir/client"
	"github.com/weir/weir/internal/testbed"
)

const (
	pacedWorkers = 50
	pacedCalls   = 1000
)

func init() {
	rows["client-bucket"] = func(r *run) {
		pacing(r, "bucket: {rate: 250/s, burst: 50}", (pacedCalls-50)*time.Second/250)
	}
	rows["client-window"] = func(r *run) {
		pacing(r, "window: {limit: 250, period: 1s}", (pacedCalls/250-1)*time.Second)
	}
	rows["client-time"] = func(r *run) {
		var total time.Duration
		for n := range pacedCalls {
			total += pacedWork(n)
		}
		pacing(r, "unit: time, bucket: {rate: 1000ms/s, burst: 1s}", total-time.Second)
	}
	rows["client-overhead"] = clientOverhead
}

// pacedWork is how long the upstream works on call n: 2 to 8 ms, in no short cycle.
func pacedWork(n int) time.Duration { return time.Duration(2+n*n%1009%7) * time.Millisecond }

type transportFunc func(*http.Request) (*http.Response, error)

func (f transportFunc) RoundTrip(r *http.Request) (*http.Response, error) { return f(r) }

// pacing pushes a batch through one limit with each client. The peers obey
// Retry-After and never run out of attempts. None is told the limit.
func pacing(r *run, limit string, shortest time.Duration) {
	upstream := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, req *http.Request) {
		n, _ := strconv.Atoi(strings.TrimPrefix(req.URL.Path, "/items/"))
		time.Sleep(pacedWork(n))
		w.Header().Set("Weir-Cost", fmt.Sprint("time=", pacedWork(n).Milliseconds())) // so that the shortest time is known exactly
	}))
	r.Cleanup(upstream.Close)
	gateway := testbed.Serve(r, fmt.Sprintf(`
upstream: %s
attributes: {turn: {header: X-Turn, trust: client}}
limits: {calls: {per: [turn], %s, on_failure: closed}}
routes: [{match: /, limits: [calls]}]
`, upstream.URL, limit))

	turns, times := 0, map[string][]time.Duration{}
	batch := func(name string, wrap func(http.RoundTripper) http.RoundTripper) contender {
		return contender{name: name, measure: func() float64 {
			turns++
			base := &http.Transport{MaxIdleConnsPerHost: pacedWorkers}
			defer base.CloseIdleConnections()
			var refusals atomic.Int64
			transport := wrap(transportFunc(func(req *http.Request) (*http.Response, error) {
				resp, err := base.RoundTrip(req)
				if err == nil && resp.StatusCode != http.StatusOK {
					refusals.Add(1)
				}
				return resp, err
			}))
			start := time.Now()
			r.check(push(transport, gateway.URL, strconv.Itoa(turns)))
			times[name] = append(times[name], time.Since(start))
			return float64(refusals.Load())
		}}
	}
	all := []contender{
		batch("weir", func(base http.RoundTripper) http.RoundTripper { return &client.Transport{Base: base} }),
		batch("go-retryablehttp", func(base http.RoundTripper) http.RoundTripper {
			c := retryablehttp.NewClient()
			c.HTTPClient.Transport, c.RetryMax, c.Logger = base, pacedCalls, nil
			return &retryablehttp.RoundTripper{Client: c}
		}),
		batch("failsafe-go", func(base http.RoundTripper) http.RoundTripper {
			return failsafehttp.NewRoundTripper(base, failsafehttp.NewRetryPolicyBuilder().WithMaxRetries(-1).Build())
		}),
	}
	r.rounds = min(r.rounds, 3) // a turn lasts as long as the limit makes it
	refusals := r.compare(fmt.Sprintf("%d workers, %d calls, %s", pacedWorkers, pacedCalls, limit), unit{"refusals", true}, all[0], all[1:]...)
	median := func(name string) time.Duration { return slices.Sorted(slices.Values(times[name]))[r.rounds/2] }
	for _, c := range all {
		r.Logf("%s finished in %v; the limit allows %v", c.name, median(c.name).Round(time.Millisecond), shortest)
	}
	r.atMost("refusals, as a share of the better peer's", 100*refusals[0]/min(refusals[1], refusals[2]), 10, "%")
	r.atMost("time beyond the shortest", 100*(median("weir").Seconds()/shortest.Seconds()-1), 5, "%")
}

func push(transport http.RoundTripper, url, turn string) error {
	var next atomic.Int64
	var workers errgroup.Group
	for range pacedWorkers {
		workers.Go(func() error {
			for n := next.Add(1) - 1; n < pacedCalls; n = next.Add(1) - 1 {
				req, _ := http.NewRequest(http.MethodGet, fmt.Sprint(url, "/items/", n), nil)
				req.Header.Set("X-Turn", turn)
				resp, err := transport.RoundTrip(req)
				if err != nil {
					return err
				}
				if resp.Body.Close(); resp.StatusCode != http.StatusOK {
					return fmt.Errorf("call %d ended with %s", n, resp.Status)
				}
			}
			return nil
		})
	}
	return workers.Wait()
}

// clientOverhead measures over a transport that answers from memory, since a
// microsecond is lost in the noise of a real connection.
func clientOverhead(r *run) {
	const text = `{"id":17,"name":"an item"}`
	count := []string{
		"RateLimit", `"calls";r=99999999;t=1`, "RateLimit-Policy", `"calls";q=100000000;w=1;weir-refill=1000`,
		"X-RateLimit-Limit", "100000000", "X-RateLimit-Remaining", "99999999", "X-RateLimit-Reset", "1"}
	budget := []string{"X-Provisioned-Ms", "100000000", "X-Provisioned-Ms-Remaining", "28799980", "X-Provisioned-Ms-Cost", "2"}
	for _, c := range []struct {
		title   string
		headers []string
		// chunked makes it a POST whose reply declares no length.
		chunked bool
	}{
		{"no limit headers", nil, false},
		{"Weir's headers for a count limit", count, false},
		{"Weir's headers for a time budget", budget, false},
		{"Weir's headers for both", slices.Concat(count, budget), false},
		{"chunked, in reply to a POST", nil, true},
	} {
		method, length := http.MethodGet, int64(len(text))
		var body io.Reader
		if c.chunked {
			method, length, body = http.MethodPost, -1, strings.NewReader(text)
		}
		header := http.Header{"Content-Type": {"application/json"}, "Content-Length": {strconv.Itoa(len(text))}, "Date": {time.Now().UTC().Format(http.TimeFormat)}}
		for pair := range slices.Chunk(c.headers, 2) {
			header.Set(pair[0], pair[1])
		}
		bare := transportFunc(func(*http.Request) (*http.Response, error) {
			return &http.Response{StatusCode: http.StatusOK, Header: header, ContentLength: length, Body: io.NopCloser(strings.NewReader(text))}, nil
		})
		req, _ := http.NewRequest(method, "http://api.example.com/v1/items/17", body)
		req.Header.Set("Authorization", "Bearer 0123456789abcdef0123456789abcdef")
		calls := func(name string, transport http.RoundTripper) contender {
			return contender{name: name, measure: func() float64 {
				space := make([]byte, len(text))
				return r.nanosPerOp(func(n int) {
					for range n {
						resp, err := transport.RoundTrip(req)
						r.check(err)
						_, err = io.ReadFull(resp.Body, space)
						r.check(err)
						resp.Body.Close()
					}
				})
			}}
		}
		took := r.compare("an unthrottled call with a small JSON body, "+c.title, nanoseconds, calls("weir", &client.Transport{Base: bare}), calls("bare transport", bare))
		r.atMost("added", took[0]-took[1], 1000, "ns")
	}
}

//go:build unix

package e2e

import (
	"context"
	"fmt"
	"io"
	"maps"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/weir/weir/internal/testbed"
)

// startFleet runs gateways on one store. Their upstream holds a request for /hold until its caller leaves.
func startFleet(t *testing.T, nodes int, url, policy string) (fleet []*testbed.Weir, holding chan struct{}) {
	holding = make(chan struct{}, 1000)
	upstream := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.URL.Path == "/hold" {
			w.(http.Flusher).Flush() // until the head, hanging up frees nothing
			holding <- struct{}{}
			<-r.Context().Done()
		}
	}))
	t.Cleanup(upstream.Close)
	for range nodes {
		fleet = append(fleet, testbed.Serve(t, fmt.Sprintf(`
upstream: %s
counters: %s
attributes:
  user: {header: X-User, trust: client}
  org: {header: X-Org, trust: client}
%s`, upstream.URL, url, policy)))
	}
	return fleet, holding
}

// fleetGet returns a status of 0 if the request fails.
func fleetGet(ctx context.Context, url, user string) (status int, header http.Header) {
	req, _ := http.NewRequestWithContext(ctx, http.MethodGet, url, nil)
	req.Header = http.Header{"X-User": {user}, "X-Org": {"x}y"}}
	req.Close = true
	resp, err := http.DefaultClient.Do(req)
	if err != nil {
		return 0, nil
	}
	defer resp.Body.Close()
	_, _ = io.Copy(io.Discard, resp.Body)
	return resp.StatusCode, resp.Header
}

// fleetCrowd sends n requests at once, to each node in turn, and counts the statuses.
func fleetCrowd(t *testing.T, fleet []*testbed.Weir, n int, path, user string) map[int]int {
	statuses := map[int]int{}
	var mu sync.Mutex
	var crowd sync.WaitGroup
	for i := range n {
		crowd.Go(func() {
			status, _ := fleetGet(t.Context(), fleet[i%len(fleet)].URL+path, user)
			mu.Lock()
			defer mu.Unlock()
			statuses[status]++
		})
	}
	crowd.Wait()
	return statuses
}

func fleetExpect(t *testing.T, what string, got, want map[int]int) {
	t.Helper()
	if !maps.Equal(got, want) {
		t.Errorf("%s: got %v, want %v", what, got, want)
	}
}

func TestThreeGatewaysAdmitExactlyTheLimit(t *testing.T) {
	t.Parallel()
	for name, store := range map[string]func(testbed.T) string{
		"server":   func(t testbed.T) string { return testbed.StartRedis(t).URL },
		"sentinel": func(t testbed.T) string { return testbed.RedisSentinel(t, testbed.StartRedis(t)).URL },
		"cluster":  func(t testbed.T) string { return testbed.RedisCluster(t).URL },
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			fleet, _ := startFleet(t, 3, store(t), `
store: {timeout: 30s}
limits:
  bucket: {per: [user], bucket: {rate: 1/1h, burst: 100}, on_failure: closed}
  window: {per: [user], window: {limit: 100, period: 1h}, on_failure: closed}
  user1: {per: [user], window: {limit: 5, period: 1h}, on_failure: closed}
  org1: {per: [org], window: {limit: 10, period: 1h}, on_failure: closed}
  user2: {per: [user], window: {limit: 5, period: 1h}, on_failure: closed}
  org2: {per: [org], window: {limit: 10, period: 1h}, on_failure: closed}
routes:
  - {match: /bucket, limits: [bucket]}
  - {match: /window, limits: [window]}
  - {match: /user-first, limits: [user1, org1]}
  - {match: /org-first, limits: [org2, user2]}
`)
			for _, path := range []string{"/bucket", "/window"} {
				fleetExpect(t, path, fleetCrowd(t, fleet, 300, path, "a"), map[int]int{200: 100, 429: 200})
			}
			for _, path := range []string{"/user-first", "/org-first"} {
				fleetExpect(t, path+" as a", fleetCrowd(t, fleet, 50, path, "a"), map[int]int{200: 5, 429: 45})
				fleetExpect(t, path+" as b", fleetCrowd(t, fleet, 5, path, "b"), map[int]int{200: 5})
				fleetExpect(t, path+" as c", fleetCrowd(t, fleet, 5, path, "c"), map[int]int{429: 5})
			}
		})
	}
}

func TestAPolicyMeansTheSameOnEveryStore(t *testing.T) {
	t.Parallel()
	for _, url := range []string{"memory", testbed.StartRedis(t).URL} {
		fleet, _ := startFleet(t, 1, url, `
store: {timeout: 30s}
limits:
  calls: {per: [user], window: {limit: 3, period: 1h}, on_failure: closed}
routes:
  - {match: /0, limits: [calls]}
  - {match: /1, limits: [calls]}
`)
		var got []string
		for i := range 6 {
			status, h := fleetGet(t.Context(), fmt.Sprint(fleet[0].URL, "/", i%2), "a")
			got = append(got, fmt.Sprint(status, " ", h.Get("X-RateLimit-Remaining"), "/", h.Get("X-RateLimit-Limit")))
			if reset := h.Get("X-RateLimit-Reset"); reset < "3540" || reset > "3600" || h.Get("RateLimit-Policy") != `"calls";q=3;w=3600` {
				t.Errorf("%s: the headers are %v", url, h)
			}
		}
		if got, want := strings.Join(got, ", "), "200 2/3, 200 1/3, 200 0/3, 429 0/3, 429 0/3, 429 0/3"; got != want {
			t.Errorf("%s: got %s, want %s", url, got, want)
		}
	}
}

func TestEachPostureHoldsThroughEachOutage(t *testing.T) {
	t.Parallel()
	for name, outage := range testbed.Outages {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			url, begin, end := outage(t)
			fleet, _ := startFleet(t, 3, url, `
admin: {listen: 127.0.0.1:0}
limits:
  open: {per: [user], window: {limit: 1, period: 1h}, on_failure: open}
  closed: {per: [user], window: {limit: 1000, period: 1h}, on_failure: closed}
  local: {per: [user], window: {limit: 30, period: 1h}, on_failure: local}
routes:
  - {match: /open, limits: [open]}
  - {match: /tightened, limits: [open], on_failure: closed}
  - {match: /closed, limits: [closed]}
  - {match: /local, limits: [local]}
`)
			counting := func() bool { return fleetCrowd(t, fleet, 3, "/closed", "probe")[200] == 3 }
			testbed.Eventually(t, "the store to count", counting)
			for _, node := range fleet {
				node.AwaitOutput("nodes=3")
			}

			begin()
			fleetExpect(t, "closed", fleetCrowd(t, fleet, 30, "/closed", "a"), map[int]int{503: 30})
			fleetExpect(t, "open", fleetCrowd(t, fleet, 30, "/open", "a"), map[int]int{200: 30})
			fleetExpect(t, "tightened", fleetCrowd(t, fleet, 30, "/tightened", "a"), map[int]int{503: 30})
			fleetExpect(t, "local", fleetCrowd(t, fleet, 90, "/local", "a"), map[int]int{200: 30, 429: 60})
			fleet[0].AwaitOutput("the counter store is unavailable")
			_, metrics := observeGet(t, fleet[0].AdminURL+"/metrics")
			for _, want := range []string{
				`weir_posture_decisions_total{limit="open",posture="open"} 10`,
				`weir_posture_decisions_total{limit="open",posture="closed"} 10`,
				`weir_posture_decisions_total{limit="local",posture="local"} 30`,
				`weir_posture_in_force{limit="closed",posture="closed"} 1`,
			} {
				if !strings.Contains(metrics, "\n"+want+"\n") {
					t.Errorf("no %s in\n%s", want, metrics)
				}
			}

			end()
			testbed.Eventually(t, "the store to count again", counting)
			fleet[0].AwaitOutput("the counter store is back")
		})
	}
}

func TestSlotsOutliveALongCallButNotACrash(t *testing.T) {
	t.Parallel()
	const lease = 2 * time.Second
	fleet, holding := startFleet(t, 2, testbed.StartRedis(t).URL, fmt.Sprintf(`
store: {timeout: 30s, lease: %v}
limits:
  slots: {per: [user], concurrency: {limit: 2}, on_failure: closed}
routes:
  - {match: /, limits: [slots]}
`, lease))
	hold := func(ctx context.Context, node *testbed.Weir) {
		go func() {
			for status := 429; status == 429; time.Sleep(20 * time.Millisecond) {
				status, _ = fleetGet(ctx, node.URL+"/hold", "a")
			}
		}()
		testbed.Eventually(t, "a free slot", func() bool { return len(holding) > 0 })
		<-holding
	}
	crashing, living := fleet[0], fleet[1:]
	hold(t.Context(), crashing)
	hold(t.Context(), crashing)
	fleetExpect(t, "with both slots held", fleetCrowd(t, living, 100, "/", "a"), map[int]int{429: 100})

	crashing.Kill()
	long, hangUp := context.WithCancel(t.Context())
	defer hangUp()
	time.Sleep(lease * 5 / 4)
	for range 2 {
		fleetExpect(t, "once the lease has ended", fleetCrowd(t, living, 1, "/", "a"), map[int]int{200: 1})
		hold(long, living[0])
	}
	time.Sleep(lease * 3 / 2)
	testbed.Eventually(t, "long calls to keep their slots", func() bool { return fleetCrowd(t, living, 1, "/", "a")[429] == 1 })

	hangUp()
	hold(t.Context(), living[0])
	testbed.Eventually(t, "the other slot", func() bool { return fleetCrowd(t, living, 1, "/", "a")[200] == 1 })
	for range 50 {
		fleetExpect(t, "one call after another", fleetCrowd(t, living, 1, "/", "a"), map[int]int{200: 1})
	}
	hold(t.Context(), living[0])
	fleetExpect(t, "at the end", fleetCrowd(t, living, 1, "/", "a"), map[int]int{429: 1})
}

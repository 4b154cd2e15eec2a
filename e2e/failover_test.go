//go:build unix

package e2e

import (
	"io"
	"log/slog"
	"net"
	"net/http"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/weir/weir"
	"github.com/weir/weir/internal/testbed"
	"github.com/weir/weir/redisstore"
)

const failoverPolicy = `
limits:
  open:   {per: [], window: {limit: 1, period: 1h}, on_failure: open}
  closed: {per: [], window: {limit: 100000, period: 1h}, on_failure: closed}
  local:  {per: [], window: {limit: 30, period: 1h}, on_failure: local, local_share: 0.1}
routes: [{match: /open, limits: [open]}, {match: /closed, limits: [closed]}, {match: /local, limits: [local]}]
`

// expectOutage checks the open and the closed limit of failoverPolicy.
func (g *gateway) expectOutage() {
	g.t.Helper()
	g.expect("/open", 200, 200, 200)
	if resp, body := g.get(g.URL + "/closed"); resp.StatusCode != http.StatusServiceUnavailable ||
		resp.Header.Get("Weir-Refused") != "limiter_unavailable" || resp.Header.Get("Retry-After") == "" {
		g.t.Errorf("got %s %v %s", resp.Status, resp.Header, body)
	}
}

// awaitCounting returns what is left of the closed limit after the first call that it admits.
func (g *gateway) awaitCounting() (remaining string) {
	g.t.Helper()
	testbed.Eventually(g.t, "the store to count", func() bool {
		resp, _ := g.get(g.URL + "/closed")
		remaining = resp.Header.Get("X-RateLimit-Remaining")
		return resp.StatusCode == http.StatusOK
	})
	return remaining
}

// startForwarder sends each new connection to the address that target then has, and leaves old ones open.
func startForwarder(t *testing.T, target *atomic.Pointer[string]) (addr string) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { listener.Close() })
	pump := func(to, from net.Conn) {
		defer to.Close()
		_, _ = io.Copy(to, from)
	}
	go func() {
		for near, err := listener.Accept(); err == nil; near, err = listener.Accept() {
			if far, err := net.Dial("tcp", *target.Load()); err == nil {
				go pump(near, far)
				go pump(far, near)
			}
		}
	}()
	return listener.Addr().String()
}

func TestPosturesCoverTheGapWhileAMasterIsDemoted(t *testing.T) {
	t.Parallel()
	old := testbed.StartRedis(t)
	promoted := old.Replica()
	var target atomic.Pointer[string]
	target.Store(&old.Addr)
	g := startGateway(t, "store: {timeout: 30s, remember_refusals: false}\ncounters: redis://"+startForwarder(t, &target)+failoverPolicy, nil)
	g.expect("/open", 200, 429)
	g.expect("/closed", 200)
	old.Replicate()

	promoted.Do("replicaof", "no", "one")
	old.Do("replicaof", "127.0.0.1", testbed.Port(promoted.Addr))
	g.expectOutage()

	target.Store(&promoted.Addr)
	moved := time.Now()
	if remaining := g.awaitCounting(); remaining != "99998" || time.Since(moved) > 20*time.Second {
		t.Errorf("%s remain, after %v", remaining, time.Since(moved))
	}
	g.expect("/open", 429)
}

func TestAStoreThatHangsAndThenDiesIsOneOutage(t *testing.T) {
	t.Parallel()
	store := testbed.StartRedis(t)
	g := startGateway(t, "store: {timeout: 50ms}\ncounters: "+store.URL+failoverPolicy, nil)
	g.awaitCounting()
	store.Freeze()
	g.expectOutage()
	g.expect("/local", 200, 200, 200, 429)
	store.Kill()
	g.expectOutage()
	g.expect("/local", 429)
	if _, metrics := g.get(g.AdminURL + "/metrics"); !strings.Contains(metrics, "\n"+`weir_posture_in_force{limit="open",posture="open"} 1`) {
		t.Errorf("the outage is not in\n%s", metrics)
	}
	store.Restart()
	g.awaitCounting()
}

// The gate in the bubble believes that it is the year 2000.
func TestANodeWhoseClockIsWrongMintsNothing(t *testing.T) {
	t.Parallel()
	text := "counters: " + testbed.StartRedis(t).URL + `
store: {timeout: 30s, remember_refusals: false}
limits: {calls: {per: [ip], bucket: {rate: 1/1h, burst: 4}, on_failure: closed}}
routes: [{match: /, limits: [calls]}]`
	right := startGateway(t, text, nil)
	ask, answer := make(chan struct{}), make(chan bool)
	go func() {
		for range ask {
			resp, _ := right.get(right.URL)
			answer <- resp.StatusCode == http.StatusOK
		}
	}()
	defer close(ask)
	synctest.Test(t, func(t *testing.T) {
		policy, err := weir.ParsePolicy([]byte(text))
		if err != nil {
			t.Fatal(err)
		}
		wrong, err := weir.New(policy, weir.WithCounters(redisstore.Open), weir.WithLogger(slog.New(slog.DiscardHandler)))
		if err != nil {
			t.Fatal(err)
		}
		defer wrong.Close()
		calls, _ := wrong.Limiter("calls")
		for round := range 20 {
			here := calls.Allow(t.Context(), "127.0.0.1").Allowed
			ask <- struct{}{}
			if there := <-answer; here != (round < 2) || there != (round < 2) {
				t.Fatalf("in round %d the wrong clock's node said %v and the other %v", round+1, here, there)
			}
		}
	})
}

package e2e

import (
	"context"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/coder/websocket"

	"github.com/weir/weir/internal/testbed"
)

// A heldAPI keeps each call to /hold until it is let go, whether or not its caller stays.
type heldAPI struct {
	*gateway
	letGo func()
	calls atomic.Int64
}

func startHeldAPI(t *testing.T, capacity string) *heldAPI {
	gone := make(chan struct{})
	h := &heldAPI{letGo: sync.OnceFunc(func() { close(gone) })}
	h.gateway = startGateway(t, "capacity: "+capacity+`
limits: {calls: {per: [ip], window: {limit: 1000, period: 1h}, on_failure: closed}}
routes:
  - {match: /hold/briefly, limits: [], timeout: 100ms}
  - {match: /, limits: [calls]}
`, func(w http.ResponseWriter, r *http.Request) {
		h.calls.Add(1)
		switch r.URL.Path {
		case "/socket":
			if c, err := websocket.Accept(w, r, nil); err == nil {
				defer func() { _ = c.CloseNow() }()
				<-gone
			}
		case "/events":
			w.Header().Set("Content-Type", "text/event-stream")
			w.(http.Flusher).Flush()
			<-gone
		case "/endless":
			for chunk, err := make([]byte, 64<<10), error(nil); err == nil; {
				_, err = w.Write(chunk)
			}
		case "/hold", "/hold/briefly":
			<-gone
		}
	})
	t.Cleanup(h.letGo)
	return h
}

type upstreamLoad struct {
	Saturation              float64
	Slots, Running, Waiting int
	Shed, Abandoned         int
}

func (h *heldAPI) load() upstreamLoad {
	h.t.Helper()
	var capacity struct{ Upstreams []upstreamLoad }
	_, body := h.get(h.AdminURL + "/api/capacity")
	if err := json.Unmarshal([]byte(body), &capacity); err != nil || len(capacity.Upstreams) != 1 {
		h.t.Fatalf("%v in %s", err, body)
	}
	return capacity.Upstreams[0]
}

func (h *heldAPI) await(running, waiting int) {
	h.t.Helper()
	testbed.Eventually(h.t, fmt.Sprintf("%d running and %d waiting", running, waiting), func() bool {
		l := h.load()
		return l.Running == running && l.Waiting == waiting
	})
}

// begin posts to path in the background. The channel gets the status, or 0.
func (h *heldAPI) begin(ctx context.Context, path string) <-chan int {
	status := make(chan int, 1)
	go func() {
		defer close(status)
		req, _ := http.NewRequestWithContext(ctx, http.MethodPost, h.URL+path, strings.NewReader(`{"a": 1}`))
		if resp, err := h.client.Do(req); err == nil {
			resp.Body.Close()
			status <- resp.StatusCode
		}
	}()
	return status
}

func TestOverloadHasItsOwnCodeAndAWait(t *testing.T) {
	t.Parallel()
	h := startHeldAPI(t, "{concurrency: 1, queue: {wait: 100ms}}")
	h.begin(t.Context(), "/hold")
	h.await(1, 0)
	resp, body := h.get(h.URL + "/")
	if resp.StatusCode != http.StatusServiceUnavailable || resp.Header.Get("Weir-Refused") != "overloaded" ||
		resp.Header.Get("Retry-After") == "" || !strings.Contains(body, `"retryable":true`) || resp.Header.Get("X-RateLimit-Remaining") != "999" {
		t.Errorf("got %s %v %s", resp.Status, resp.Header, body)
	}
	if l := h.load(); l.Shed != 1 || l.Slots != 1 || l.Saturation <= 0 {
		t.Errorf("the admin listener says %+v", l)
	}
}

func TestCancelledWaitersLeaveAndCapacityEndsWhereItBegan(t *testing.T) {
	t.Parallel()
	h := startHeldAPI(t, "{concurrency: 2, queue: {wait: 5m}}")
	ctx, hangUp := context.WithCancel(t.Context())
	for range 102 {
		h.begin(ctx, "/hold")
	}
	h.await(2, 100)
	testbed.Eventually(t, "two calls to arrive", func() bool { return h.calls.Load() == 2 })
	hangUp()
	h.await(2, 0) // the upstream is still working on two
	h.letGo()
	h.await(0, 0)
	if l := h.load(); l.Abandoned != 100 || l.Slots != 2 || h.calls.Load() != 2 {
		t.Errorf("%+v after %d calls reached the upstream", l, h.calls.Load())
	}
	if resp, _ := h.get(h.URL + "/"); resp.Header.Get("X-RateLimit-Remaining") != "997" {
		t.Errorf("got %s %v, want three calls spent", resp.Status, resp.Header)
	}
}

func TestARouteTimeoutAnswers504AndFreesTheSlot(t *testing.T) {
	t.Parallel()
	h := startHeldAPI(t, "{concurrency: 1, queue: {wait: 30s}}")
	h.expect("/hold/briefly", 504, 504)
	h.await(0, 0)
}

func TestOpenSocketsAndStreamsHoldNoSlot(t *testing.T) {
	t.Parallel()
	h := startHeldAPI(t, "{concurrency: 1, queue: {wait: 30s}}")
	socket, _, err := websocket.Dial(t.Context(), h.URL+"/socket", nil)
	if err != nil {
		t.Fatal(err)
	}
	defer func() { _ = socket.CloseNow() }()
	events, err := h.client.Get(h.URL + "/events")
	if err != nil || events.StatusCode != http.StatusOK {
		t.Fatal(events, err)
	}
	defer events.Body.Close()
	h.expect("/", 200)
}

func TestACallerWhoStopsReadingLosesItsSlot(t *testing.T) {
	t.Parallel()
	h := startHeldAPI(t, "{concurrency: 1}")
	resp, err := h.client.Get(h.URL + "/endless")
	if err != nil {
		t.Fatal(err)
	}
	defer resp.Body.Close()
	h.await(0, 0)
	h.expect("/", 200)
	if _, err := io.CopyN(io.Discard, resp.Body, 32<<20); err != nil {
		t.Errorf("its reply broke off: %v", err)
	}
}

func TestReloadingMoreSlotsServesTheWaiters(t *testing.T) {
	t.Parallel()
	h := startHeldAPI(t, "{concurrency: 1, queue: {wait: 5m}}")
	first, second := h.begin(t.Context(), "/hold"), h.begin(t.Context(), "/hold")
	h.await(1, 1)
	testbed.WritePolicy(t, h.Dir, h.preamble+"capacity: {concurrency: 2}\n"+gatewayUnlimited)
	h.await(2, 0)
	h.letGo()
	if a, b := <-first, <-second; a != http.StatusOK || b != http.StatusOK {
		t.Errorf("got %d and %d", a, b)
	}
}

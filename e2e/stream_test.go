package e2e

import (
	"bufio"
	"io"
	"net/http"
	"testing"

	"github.com/coder/websocket"

	"github.com/weir/weir/internal/testbed"
)

// streamPolicy measures a call in every way at once. Two holds of tokens fit, and no third.
const streamPolicy = `
limits:
  calls:  {per: [ip], bucket: {rate: 1000/s, burst: 1000}, on_failure: closed}
  time:   {per: [ip], unit: time, bucket: {rate: 1000ms/s, burst: 1h}, on_failure: closed}
  tokens: {per: [ip], unit: tokens, hold: 4000, window: {limit: 10000, period: 1h}, on_failure: closed}
  slots:  {per: [ip], concurrency: {limit: 1}, on_failure: closed}
capacity: {concurrency: 4}
routes:
  - {match: /slot, limits: [slots], final: true}
  - {match: /, limits: [calls, time, tokens, slots], cost: {tokens: {json: usage.total_tokens}}}
`

func streamEcho(w http.ResponseWriter, r *http.Request) {
	if c, err := websocket.Accept(w, r, nil); err == nil {
		conn := websocket.NetConn(r.Context(), c, websocket.MessageText)
		_, _ = io.Copy(conn, conn)
	}
}

// socket opens a WebSocket, and returns a function that reports whether it still echoes.
func (g *gateway) socket(path string) (*websocket.Conn, *http.Response, func() bool) {
	g.t.Helper()
	c, resp, err := websocket.Dial(g.t.Context(), g.URL+path, &websocket.DialOptions{HTTPClient: g.client})
	if err != nil {
		g.t.Fatal(err)
	}
	g.t.Cleanup(func() { _ = c.CloseNow() })
	return c, resp, func() bool {
		_ = c.Write(g.t.Context(), websocket.MessageText, []byte("hello"))
		_, got, _ := c.Read(g.t.Context())
		return string(got) == "hello"
	}
}

func TestMeteredEventsArriveAsSentWithTheirTrailers(t *testing.T) {
	t.Parallel()
	events := make(chan string, 1)
	g := startGateway(t, streamPolicy, func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Content-Type", "text/event-stream")
		w.Header().Set("Trailer", "X-Sum, Weir-Cost")
		w.(http.Flusher).Flush()
		for event := range events {
			_, _ = io.WriteString(w, event)
			w.(http.Flusher).Flush()
		}
		w.Header().Set("X-Sum", "7")
		w.Header().Set("Weir-Cost", "tokens=10000")
	})
	resp, err := g.client.Get(g.URL)
	if err != nil {
		t.Fatal(err)
	}
	defer resp.Body.Close()
	for _, event := range []string{"data: one\n\n", "data: two\n\n"} {
		events <- event
		got := make([]byte, len(event))
		if _, err := io.ReadFull(resp.Body, got); string(got) != event {
			t.Errorf("got %q, %v", got, err)
		}
	}
	close(events)
	if _, err := io.ReadAll(resp.Body); err != nil || resp.Trailer.Get("X-Sum") != "7" || len(resp.Trailer) != 1 {
		t.Errorf("trailers %v, %v", resp.Trailer, err)
	}
	g.expect("/", 429) // the trailer's cost was charged
}

func TestMeteredWebSocketHoldsItsSlotUntilItCloses(t *testing.T) {
	t.Parallel()
	g := startGateway(t, streamPolicy, streamEcho)
	c, resp, echoes := g.socket("/")
	if !echoes() || resp.Header.Get("X-RateLimit-Limit") == "" {
		t.Errorf("no echo, or no limit headers in %v", resp.Header)
	}
	g.expect("/slot", 429)
	_ = c.Close(websocket.StatusNormalClosure, "")
	g.awaitFreeSlot()
}

func (g *gateway) awaitFreeSlot() {
	g.t.Helper()
	testbed.Eventually(g.t, "the slot to be freed", func() bool {
		resp, _ := g.get(g.URL + "/slot")
		return resp.StatusCode != http.StatusTooManyRequests
	})
}

func TestHangingUpKeepsTheHoldAndFreesTheSlot(t *testing.T) {
	t.Parallel()
	g := startGateway(t, streamPolicy, func(w http.ResponseWriter, r *http.Request) {
		if r.URL.Path != "/slot" {
			w.Header().Set("Content-Type", "text/event-stream")
			_, _ = io.WriteString(w, "data: {\"text\":\"the usage would come last\"}\n\n")
			w.(http.Flusher).Flush()
			<-r.Context().Done()
		}
	})
	for range 2 {
		resp, err := g.client.Get(g.URL)
		if err != nil || resp.StatusCode != http.StatusOK {
			t.Fatal(resp, err)
		}
		_, _ = bufio.NewReader(resp.Body).ReadString('\n')
		resp.Body.Close()
		g.awaitFreeSlot()
	}
	if resp, body := g.get(g.URL); resp.Header.Get("Weir-Refused") != "rate_limited" {
		t.Errorf("two abandoned calls left the budget unspent: %s %s", resp.Status, body)
	}
}

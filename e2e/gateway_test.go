package e2e

import (
	"bufio"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"time"

	"github.com/weir/weir/internal/testbed"
)

const (
	gatewayUnlimited = "routes: [{match: /, limits: []}]\n"
	gatewayTwoAnHour = `
limits: {calls: {per: [ip], window: {limit: 2, period: 1h}, on_failure: closed}}
routes: [{match: /, limits: [calls]}]
`
)

// A gateway is weir serve in front of an API.
type gateway struct {
	*testbed.Weir
	t *testing.T
	// preamble is the start of its policy, which names the addresses.
	preamble string
	client   *http.Client
}

// startGateway serves policy in front of handler, or of an API that answers "ok" if that is nil.
func startGateway(t *testing.T, policy string, handler http.HandlerFunc) *gateway {
	t.Helper()
	if handler == nil {
		handler = func(w http.ResponseWriter, _ *http.Request) { _, _ = io.WriteString(w, "ok") }
	}
	api := httptest.NewServer(handler)
	t.Cleanup(api.Close)
	g := &gateway{t: t, preamble: "listen: 127.0.0.1:0\nadmin: {listen: 127.0.0.1:0}\nupstream: " + api.URL + "\n"}
	g.Weir = testbed.Serve(t, g.preamble+policy)
	g.client = &http.Client{Transport: &http.Transport{MaxIdleConnsPerHost: 16}, Timeout: time.Minute}
	t.Cleanup(g.client.CloseIdleConnections)
	return g
}

func (g *gateway) get(url string) (*http.Response, string) {
	g.t.Helper()
	resp, err := g.client.Get(url)
	if err != nil {
		g.t.Fatal(err)
	}
	defer resp.Body.Close()
	body, err := io.ReadAll(resp.Body)
	if err != nil {
		g.t.Fatal(err)
	}
	return resp, string(body)
}

// expect gets path once for each status.
func (g *gateway) expect(path string, statuses ...int) {
	g.t.Helper()
	for i, want := range statuses {
		if resp, body := g.get(g.URL + path); resp.StatusCode != want {
			g.t.Fatalf("call %d to %s: got %s, want %d\n%s", i+1, path, resp.Status, want, body)
		}
	}
}

// raw sends text on a new connection.
func (g *gateway) raw(text string) (net.Conn, *bufio.Reader) {
	g.t.Helper()
	_, addr, _ := strings.Cut(g.URL, "://")
	c, err := net.Dial("tcp", addr)
	if err != nil {
		g.t.Fatal(err)
	}
	g.t.Cleanup(func() { c.Close() })
	_ = c.SetDeadline(time.Now().Add(time.Minute))
	_, _ = io.WriteString(c, text)
	return c, bufio.NewReader(c)
}

func (g *gateway) status(r *bufio.Reader) int {
	g.t.Helper()
	resp, err := http.ReadResponse(r, nil)
	if err != nil {
		g.t.Fatal(err)
	}
	return resp.StatusCode
}

// logs runs act, and waits until the gateway has logged text once more than before.
func (g *gateway) logs(text string, act func()) {
	g.t.Helper()
	before := strings.Count(g.Output(), text)
	act()
	g.Await("log "+text, func() bool { return strings.Count(g.Output(), text) > before })
}

// rewrite replaces the policy, and waits for the gateway to log the outcome.
func (g *gateway) rewrite(policy, outcome string) {
	g.t.Helper()
	g.logs(outcome, func() { testbed.WritePolicy(g.t, g.Dir, g.preamble+policy) })
}

package e2e

import (
	"io"
	"net/http"
	"syscall"
	"testing"
	"time"

	"github.com/coder/websocket"
)

func TestDrainLetsRunningCallsFinish(t *testing.T) {
	t.Parallel()
	step := make(chan bool)
	g := startGateway(t, gatewayUnlimited, func(w http.ResponseWriter, r *http.Request) {
		if r.URL.Path == "/socket" {
			streamEcho(w, r)
			return
		}
		step <- true
		<-step
		_, _ = io.WriteString(w, "done")
	})
	probes := func() [2]int {
		health, _ := g.get(g.AdminURL + "/healthz")
		ready, _ := g.get(g.AdminURL + "/readyz")
		return [2]int{health.StatusCode, ready.StatusCode}
	}
	if got := probes(); got != [2]int{200, 200} {
		t.Errorf("before: %v", got)
	}
	socket, _, echoes := g.socket("/socket")
	_, call := g.raw("GET / HTTP/1.1\r\nHost: h\r\n\r\n")
	<-step

	g.logs("msg=draining", func() { g.Signal(syscall.SIGTERM) })
	if got := probes(); got != [2]int{200, 503} {
		t.Errorf("while draining: %v", got)
	}
	time.Sleep(500 * time.Millisecond)
	step <- true
	if status := g.status(call); status != http.StatusOK {
		t.Errorf("the running call got %d", status)
	}
	time.Sleep(500 * time.Millisecond)
	if !echoes() {
		t.Error("the WebSocket was not waited for")
	}
	_ = socket.Close(websocket.StatusNormalClosure, "")
	if exit := g.Wait(); exit != 0 {
		t.Errorf("exit %d", exit)
	}
}

func TestDrainHasAnEnd(t *testing.T) {
	t.Parallel()
	g := startGateway(t, "timeouts: {drain: 200ms}\n"+streamPolicy, streamEcho)
	_, _, echoes := g.socket("/")
	g.Signal(syscall.SIGTERM)
	if exit := g.Wait(); exit != 0 || echoes() {
		t.Errorf("exit %d", exit)
	}
	g.AwaitOutput(`outlasted timeouts.drain.* running=1`)
}

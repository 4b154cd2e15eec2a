package e2e

import (
	"errors"
	"io"
	"net"
	"net/http"
	"os"
	"strings"
	"testing"
	"time"
)

const crowdRequest = "GET / HTTP/1.1\r\nHost: h\r\n\r\n"

// holding is an API whose replies to /hold begin, and then wait for release.
func holding(release <-chan struct{}) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		if r.URL.Path == "/hold" {
			_ = http.NewResponseController(w).Flush()
			<-release
		}
		_, _ = io.WriteString(w, "ok")
	}
}

func TestIdleConnectionsGiveWayAndBusyOnesDoNot(t *testing.T) {
	t.Parallel()
	release := make(chan struct{})
	g := startGateway(t, "sizes: {connections: 4}\ntimeouts: {header: 5m}\n"+gatewayUnlimited, holding(release))
	var busy []*http.Response
	for _, major := range []int{1, 2} {
		g.speak(major)
		resp, err := g.client.Get(g.URL + "/hold")
		if err != nil {
			t.Fatal(err)
		}
		defer resp.Body.Close()
		busy = append(busy, resp)
	}
	stalled, _ := g.raw("GET / HTTP/1.1\r\n")
	kept, replies := g.raw(crowdRequest)
	g.status(replies) // connections are accepted in order, so all four now are
	time.Sleep(2 * time.Second)

	for range 2 {
		if _, newcomer := g.raw(strings.Replace(crowdRequest, "/", "/hold", 1)); g.status(newcomer) != http.StatusOK {
			t.Error("a newcomer was not served")
		}
	}
	for _, idle := range []net.Conn{stalled, kept} {
		if _, err := io.ReadAll(idle); errors.Is(err, os.ErrDeadlineExceeded) {
			t.Error("an idle connection was kept")
		}
	}
	_, fifth := g.raw(crowdRequest)
	if resp, err := http.ReadResponse(fifth, nil); err != nil || resp.Header.Get("Weir-Refused") != "overloaded" || resp.Header.Get("Retry-After") != "1" || !resp.Close {
		t.Errorf("a fifth running request got %+v, %v", resp, err)
	}
	close(release)
	for _, resp := range busy {
		if body, err := io.ReadAll(resp.Body); string(body) != "ok" {
			t.Errorf("a running %s call got %q, %v", resp.Proto, body, err)
		}
	}
}

func TestHeadOfTooManyLinesIsRefused(t *testing.T) {
	t.Parallel()
	g := startGateway(t, gatewayUnlimited, nil)
	for lines, want := range map[int]int{450: http.StatusOK, 501: http.StatusRequestHeaderFieldsTooLarge} {
		if _, r := g.raw("GET / HTTP/1.1\r\nHost: h\r\n" + strings.Repeat("A: b\r\n", lines-1) + "\r\n"); g.status(r) != want {
			t.Errorf("%d lines did not get %d", lines, want)
		}
	}
}

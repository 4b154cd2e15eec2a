package e2e

import (
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
	"strings"
	"testing"
	"time"
)

const slowPolicy = "timeouts: {header: 1s, body: 1s, write: 1s, idle: 1s}\n"

// speak makes the gateway's client use a major version of HTTP, in the clear.
func (g *gateway) speak(major int) {
	protocols := new(http.Protocols)
	protocols.SetHTTP1(major == 1)
	protocols.SetUnencryptedHTTP2(major == 2)
	g.client.Transport = &http.Transport{Protocols: protocols}
}

func TestCallerWhoStopsSendingIsCutOff(t *testing.T) {
	t.Parallel()
	g := startGateway(t, slowPolicy+`
attributes: {account: {json: account}}
limits: {calls: {per: [account], bucket: {rate: 9/s}, on_failure: closed}}
routes: [{match: /api, limits: [], idempotency: {per: [ip]}}, {match: /login, limits: [calls]}]`, func(_ http.ResponseWriter, r *http.Request) {
		_, _ = io.Copy(io.Discard, r.Body)
	})
	var checks []func()
	for sent, want := range map[string]string{
		"":                                     "",
		"GET /api HTTP/1.1\r\nHost: h\r\n":     "",
		"GET /api HTTP/1.1\r\nHost: h\r\n\r\n": "HTTP/1.1 200",
		"PUT /api HTTP/1.1\r\nHost: h\r\nContent-Length: 9\r\n\r\nhalf":      "HTTP/1.1 408",
		"PUT /api HTTP/1.1\r\nHost: h\r\nContent-Length: 900000\r\n\r\nhalf": "HTTP/1.1 408",
		"PUT /api HTTP/1.1\r\nHost: h\r\nTransfer-Encoding: chunked\r\n\r\n": "HTTP/1.1 408",
		"PUT /none HTTP/1.1\r\nHost: h\r\nContent-Length: 9\r\n\r\nhalf":     "HTTP/1.1 404",

		"PUT /login HTTP/1.1\r\nHost: h\r\nContent-Length: 9\r\n\r\nhalf":                     "HTTP/1.1 408",
		"PUT /api HTTP/1.1\r\nHost: h\r\nIdempotency-Key: k\r\nContent-Length: 9\r\n\r\nhalf": "HTTP/1.1 408",
	} {
		_, r := g.raw(sent)
		checks = append(checks, func() {
			if got, err := io.ReadAll(r); errors.Is(err, os.ErrDeadlineExceeded) || !strings.HasPrefix(string(got), want) {
				t.Errorf("%q: got %.40q, %v", sent, got, err)
			}
		})
	}
	trickle, answer := g.raw("PUT /api HTTP/1.1\r\nHost: h\r\nContent-Length: 100\r\n\r\n")
	go func() {
		for err := error(nil); err == nil; time.Sleep(200 * time.Millisecond) {
			_, err = trickle.Write([]byte("x"))
		}
	}()
	checks = append(checks, func() {
		if got, _ := answer.ReadString('\n'); strings.Contains(got, "200") {
			t.Errorf("a trickled body got %q", got)
		}
	})
	g.speak(2)
	stalled, _ := io.Pipe()
	defer stalled.Close()
	if resp, err := g.client.Post(g.URL+"/api", "", stalled); err != nil || resp.StatusCode != http.StatusRequestTimeout {
		t.Errorf("over HTTP/2: %v, %v", resp, err)
	}
	for _, check := range checks {
		check()
	}
}

func TestCallerWhoStopsReadingIsCutOff(t *testing.T) {
	t.Parallel()
	released := make(chan bool, 2)
	g := startGateway(t, slowPolicy+gatewayUnlimited, func(w http.ResponseWriter, _ *http.Request) {
		for piece := make([]byte, 64<<10); ; {
			if _, err := w.Write(piece); err != nil {
				released <- true
				return
			}
		}
	})
	g.client.Timeout = 0
	for _, major := range []int{1, 2} {
		g.speak(major)
		resp, err := g.client.Get(g.URL)
		if err != nil {
			t.Fatal(err)
		}
		defer resp.Body.Close()
	}
	for range 2 {
		select {
		case <-released:
		case <-time.After(time.Minute):
			t.Fatal("the upstream is still held")
		}
	}
}

func TestSteadyUploadAndQuietStreamOutliveEveryTimeout(t *testing.T) {
	t.Parallel()
	g := startGateway(t, slowPolicy+gatewayUnlimited, func(w http.ResponseWriter, r *http.Request) {
		n, _ := io.Copy(io.Discard, r.Body)
		w.(http.Flusher).Flush()
		time.Sleep(1500 * time.Millisecond)
		fmt.Fprint(w, n)
	})
	results := make(chan string)
	for _, major := range []int{1, 2} {
		g.speak(major)
		body, sender := io.Pipe()
		go func() {
			defer sender.Close()
			for range 30 {
				_, _ = sender.Write([]byte("x"))
				time.Sleep(50 * time.Millisecond)
			}
		}()
		go func(client http.Client) {
			var got []byte
			resp, err := client.Post(g.URL, "", body)
			if err == nil {
				got, err = io.ReadAll(resp.Body)
				resp.Body.Close()
			}
			results <- fmt.Sprint(string(got), " ", err)
		}(*g.client)
	}
	for range 2 {
		if got := <-results; got != "30 <nil>" {
			t.Errorf("got %s", got)
		}
	}
}

func TestOversizedHeadersAreRefused(t *testing.T) {
	t.Parallel()
	g := startGateway(t, gatewayUnlimited, nil)
	const frame = "GET / HTTP/1.1\r\nHost: h\r\nX-Big: %s\r\n\r\n"
	for size, want := range map[int]int{64 << 10: 200, 64<<10 + 1: 431, 140 << 10: 431} {
		if _, r := g.raw(fmt.Sprintf(frame, strings.Repeat("x", size-len(frame)+len("%s")))); g.status(r) != want {
			t.Errorf("%d bytes did not get %d", size, want)
		}
	}
	g.speak(2)
	if resp, body := g.get(g.URL + "/?" + strings.Repeat("x", 64<<10)); resp.StatusCode != http.StatusRequestHeaderFieldsTooLarge || !strings.Contains(body, "over 65536 bytes") {
		t.Errorf("over HTTP/2: %s %s", resp.Status, body)
	}
}

func TestACallerWhoReadsOnlyAfterALargeUploadGetsItsRefusal(t *testing.T) {
	t.Parallel()
	g := startGateway(t, gatewayTwoAnHour, nil)
	g.expect("/", 200, 200)
	const size = 32 << 20 // more than the sockets hold
	for _, connection := range []string{"close", "keep-alive"} {
		c, replies := g.raw(fmt.Sprintf("POST / HTTP/1.1\r\nHost: h\r\nConnection: %s\r\nContent-Length: %d\r\n\r\n", connection, size))
		if _, err := c.Write(make([]byte, size)); err != nil || g.status(replies) != http.StatusTooManyRequests {
			t.Errorf("with Connection: %s, the upload ended with %v", connection, err)
		}
	}
}

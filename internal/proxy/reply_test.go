package proxy

import (
	"bufio"
	"io"
	"net"
	"net/http"
	"strings"
	"testing"
	"testing/iotest"
	"time"

	"github.com/coder/websocket"
)

func TestReplyArrivesAsItWasSent(t *testing.T) {
	overEachProtocol(t, func(t *testing.T, serve func(http.HandlerFunc) *rig) {
		long := strings.Repeat("x", 20_000)
		g := serve(func(w http.ResponseWriter, r *http.Request) {
			h := w.Header()
			h["Content-Type"], h["Set-Cookie"], h["X-Long"] = nil, []string{"a=1", "b=2"}, []string{long}
			h.Set("Weir-Refused", "rate_limited")
			h.Set("Content-Length", "6")
			if r.URL.Path == "/gzip" {
				h.Set("Content-Encoding", "gzip")
			}
			w.WriteHeader(http.StatusTeapot)
			say(w, "<html>")
		})
		for _, call := range [][3]string{{"GET", "/", "<html>"}, {"HEAD", "/", ""}, {"GET", "/gzip", "<html>"}} {
			resp, body := g.do(call[0], call[1], nil)
			h := resp.Header
			if resp.StatusCode != http.StatusTeapot || body != call[2] || resp.ContentLength != 6 || h["Content-Type"] != nil ||
				len(h["Set-Cookie"]) != 2 || h.Get("X-Long") != long || h["Weir-Refused"] != nil {
				t.Errorf("%v: %d %q %.30v", call, resp.StatusCode, body, h)
			}
		}
	})
}

func TestEventsAndTrailersArriveAsTheyAreSent(t *testing.T) {
	overEachProtocol(t, func(t *testing.T, serve func(http.HandlerFunc) *rig) {
		events := make(chan string)
		g := serve(func(w http.ResponseWriter, _ *http.Request) {
			w.Header().Set("Trailer", "X-Declared")
			w.(http.Flusher).Flush()
			for event := range events {
				say(w, event)
				w.(http.Flusher).Flush()
			}
			w.Header().Set("X-Declared", "1")
			w.Header().Set(http.TrailerPrefix+"X-Surprise", "2")
		})
		resp, err := g.Client().Get(g.URL)
		if err != nil {
			t.Fatal(err)
		}
		r := bufio.NewReader(resp.Body)
		for _, event := range []string{"one\n", "two\n"} {
			time.Sleep(2 * unwatched)
			events <- event
			if got, _ := r.ReadString('\n'); got != event {
				t.Errorf("got %q, want %q", got, event)
			}
		}
		close(events)
		g.whole(resp, nil)
		if len(resp.Trailer["X-Declared"]) != 1 || resp.Trailer.Get("X-Surprise") != "2" {
			t.Errorf("trailers: %v", resp.Trailer)
		}
	})
}

func TestEarlyHintsAreRelayed(t *testing.T) {
	overEachProtocol(t, func(t *testing.T, serve func(http.HandlerFunc) *rig) {
		g := serve(func(w http.ResponseWriter, _ *http.Request) {
			w.Header().Set("Link", "</a.css>")
			w.WriteHeader(http.StatusEarlyHints)
			w.Header().Del("Link")
		})
		_, r := g.dial("GET / HTTP/1.1\r\nHost: h\r\n\r\n")
		hint, _ := g.read(r)
		final, _ := g.read(r)
		if hint.StatusCode != http.StatusEarlyHints || hint.Header.Get("Link") == "" || final.StatusCode != http.StatusOK || final.Header.Get("Link") != "" {
			t.Errorf("got %v, then %v", hint, final)
		}
	})
}

func TestWebSocketEchoes(t *testing.T) {
	overEachProtocol(t, func(t *testing.T, serve func(http.HandlerFunc) *rig) {
		g := serve(func(w http.ResponseWriter, r *http.Request) {
			if c, err := websocket.Accept(w, r, nil); err == nil {
				conn := websocket.NetConn(r.Context(), c, websocket.MessageText)
				_, _ = io.Copy(conn, conn)
			}
		})
		g.call.Timeout = time.Second
		c, _, err := websocket.Dial(t.Context(), g.URL, nil)
		if err != nil {
			t.Fatal(err)
		}
		for _, pause := range []time.Duration{0, g.call.Timeout + unwatched} {
			time.Sleep(pause)
			_ = c.Write(t.Context(), websocket.MessageText, []byte("hello"))
			if _, got, err := c.Read(t.Context()); string(got) != "hello" {
				t.Fatalf("got %q, %v", got, err)
			}
		}
		if err := c.Close(websocket.StatusNormalClosure, ""); err != nil {
			t.Error(err)
		}
	})
}

func TestSilentUpstreamTimesOut(t *testing.T) {
	overEachProtocol(t, func(_ *testing.T, serve func(http.HandlerFunc) *rig) {
		release := make(chan struct{})
		defer close(release)
		g := serve(func(http.ResponseWriter, *http.Request) { <-release })
		g.call.Timeout = 100 * time.Millisecond
		for _, size := range []int{0, 10, smallBody + 1} {
			g.do(http.MethodPost, "/", strings.NewReader(strings.Repeat("x", size)))
			g.failed(Failure{Sent: true, Timeout: true})
		}
	})
}

func TestOnlyAReplyOfDeclaredLengthMustKeepComing(t *testing.T) {
	overEachProtocol(t, func(t *testing.T, serve func(http.HandlerFunc) *rig) {
		const timeout = 2 * time.Second
		g := serve(func(w http.ResponseWriter, r *http.Request) {
			if r.URL.Path == "/sized" {
				w.Header().Set("Content-Length", "8")
			}
			say(w, "half")
			_ = http.NewResponseController(w).Flush()
			select {
			case <-r.Context().Done():
			case <-time.After(2 * timeout):
				say(w, "more")
			}
		})
		g.call.Timeout = timeout
		sized, err := g.Client().Get(g.URL + "/sized")
		if err != nil {
			t.Fatal(err)
		}
		defer sized.Body.Close()
		if _, body := g.do(http.MethodGet, "/stream", nil); body != "halfmore" {
			t.Errorf("the stream gave %q", body)
		}
		if body, err := io.ReadAll(sized.Body); string(body) != "half" || err == nil {
			t.Errorf("the stalled reply gave %q, %v", body, err)
		}
		g.failed(Failure{Sent: true, Started: true, Timeout: true})
	})
}

func TestEndOfContextEndsTheUpstreamsCall(t *testing.T) {
	overEachProtocol(t, func(_ *testing.T, serve func(http.HandlerFunc) *rig) {
		steps := make(chan bool, 2)
		g := serve(func(_ http.ResponseWriter, r *http.Request) {
			steps <- true
			<-r.Context().Done()
			steps <- true
		})
		c, _ := g.dial("GET / HTTP/1.1\r\nHost: h\r\n\r\n")
		<-steps
		c.Close()
		<-steps
		g.failed(Failure{Sent: true})
	})
}

func TestReplyCutShortIsNotPassedOffAsWhole(t *testing.T) {
	for _, framing := range []string{"Content-Length: 9\r\n\r\nhalf", "Transfer-Encoding: chunked\r\n\r\n4\r\nhalf\r\n", "Transfer-Encoding: chunked\r\n\r\n4\r\nhalf\r\n0\r\n"} {
		g := scripted(t, "http", func(c net.Conn, r *bufio.Reader) {
			nextRequest(r)
			say(c, "HTTP/1.1 200 OK\r\n"+framing)
		})
		resp, err := g.Client().Get(g.URL)
		if err == nil {
			_, err = io.ReadAll(resp.Body)
		}
		if err == nil {
			t.Errorf("%q read as whole", framing)
		}
		g.failed(Failure{Sent: true, Started: true})
	}
}

func TestOddReplies(t *testing.T) {
	const refused = "(refused)"
	for reply, want := range map[string]string{
		"HTTP/1.0 200 OK\r\n\r\nto the end":                                                              "to the end",
		"HTTP/1.1 200\ncontent-length:2\n\nok":                                                           "ok",
		"HTTP/1.1 200 OK\r\nContent-Length: 2\r\nContent-Length: 2\r\n\r\nok":                            "ok",
		"HTTP/1.1 200 OK\r\nContent-Length: 1\r\nTransfer-Encoding: Chunked\r\n\r\n2\r\nok\r\n0\r\n\r\n": "ok",
		"HTTP/1.1 100 Continue\r\n\r\nHTTP/1.1 200 OK\r\nContent-Length: 2\r\n\r\nok":                    "ok",
		"HTTP/1.1 200 OK\r\nContent-Length: 2\r\nContent-Length: 3\r\n\r\nok":                            refused,
		"HTTP/1.1 200 OK\r\nContent-Length: +2\r\n\r\nok":                                                refused,
		"HTTP/1.1 200 OK\r\nTransfer-Encoding: gzip\r\n\r\n":                                             refused,
		"HTTP/1.1 200 OK\r\nBad Name: x\r\n\r\n":                                                         refused,
		"HTTP/1.1 099 Low\r\n\r\n":                                                                       refused,
		"HTTP/1.1 101 Switching Protocols\r\nUpgrade: h2c\r\n\r\n":                                       refused,
		"SSH-2.0-OpenSSH\r\n\r\n":                                                                        refused,
		"HTTP/1.1 200 OK\r\nX: " + strings.Repeat("x", 2*maxHead) + "\r\n\r\n":                           refused,
		strings.Repeat("HTTP/1.1 100 Continue\r\n\r\n", maxHints) + "HTTP/1.1 200 OK\r\n\r\n":            refused,
	} {
		g := scripted(t, "http", func(c net.Conn, r *bufio.Reader) {
			nextRequest(r)
			say(c, reply)
		})
		resp, got := g.do(http.MethodGet, "/", nil)
		if resp.StatusCode == http.StatusBadGateway {
			got = refused
		}
		if got != want {
			t.Errorf("%.80q: got %q, want %q", reply, got, want)
		}
	}
}

// FuzzHead holds the parser to net/http's: whatever it accepts, they read alike, however it arrives.
func FuzzHead(f *testing.F) {
	f.Add("HTTP/1.1 200 OK\r\nContent-Length: 5\r\nconnection: x, close\r\n\r\nhello")
	f.Add("HTTP/1.1 404 Not Found\nTransfer-Encoding: chunked\n\n")
	f.Add("HTTP/1.0 200\r\nConnection: keep-alive\r\nContent-Length: 0\r\n\r\n")
	f.Fuzz(func(t *testing.T, text string) {
		block, err := readBlock(bufio.NewReader(strings.NewReader(text)))
		if slow, _ := readBlock(bufio.NewReaderSize(iotest.OneByteReader(strings.NewReader(text)), 16)); slow != block {
			t.Fatalf("read as %q at once and %q by the byte", block, slow)
		}
		if err != nil {
			return
		}
		h, err := parseHead(block, nil)
		if err != nil {
			return
		}
		resp, err := http.ReadResponse(bufio.NewReader(strings.NewReader(text)), nil)
		if err != nil || h.status < 200 || h.status == 204 || h.status == 304 {
			return
		}
		if resp.StatusCode != h.status || resp.ContentLength != h.length || (resp.TransferEncoding != nil) != h.chunked || resp.Close && !h.close && h.length >= 0 {
			t.Fatalf("got %+v, net/http got %+v", h, resp)
		}
	})
}

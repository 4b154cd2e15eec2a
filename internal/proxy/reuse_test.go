package proxy

import (
	"bufio"
	"io"
	"net"
	"net/http"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"golang.org/x/net/http2"

	"github.com/weir/weir/internal/testbed"
)

const okReply = "HTTP/1.1 200 OK\r\nContent-Length: 2\r\n\r\nok"

func TestConnectionsAreReused(t *testing.T) {
	overEachProtocol(t, func(t *testing.T, serve func(http.HandlerFunc) *rig) {
		g := serve(func(w http.ResponseWriter, r *http.Request) {
			w.Header().Set("X-Peer", r.RemoteAddr)
			if r.URL.Path == "/slow" {
				time.Sleep(2 * unwatched)
				w.(http.Flusher).Flush()
			}
		})
		peers := map[string]bool{}
		for _, path := range []string{"/", "/slow", "/", "/"} {
			resp, _ := g.do(http.MethodGet, path, nil)
			peers[resp.Header.Get("X-Peer")] = true
		}
		if len(peers) != 1 || peers[""] {
			t.Errorf("the upstream saw %v", peers)
		}
	})
}

func TestIdleConnectionThatWasClosedCausesNoError(t *testing.T) {
	for _, lastWords := range []string{"", "HTTP/1.1 408 Request Timeout\r\nContent-Length: 0\r\n\r\n"} {
		answered, closed := make(chan bool), make(chan bool)
		g := scripted(t, "http", func(c net.Conn, r *bufio.Reader) {
			nextRequest(r)
			say(c, okReply)
			<-answered
			say(c, lastWords)
			c.Close()
			closed <- true
		})
		for _, size := range []int{0, 0, 10, 20 << 10, smallBody + 1, 10} {
			if resp, _ := g.do(http.MethodPost, "/", strings.NewReader(strings.Repeat("x", size))); resp.StatusCode != http.StatusOK {
				t.Fatalf("a body of %d after %q: %s", size, lastWords, resp.Status)
			}
			answered <- true
			<-closed
		}
	}
}

func TestOnlyASafeRequestIsSentAgain(t *testing.T) {
	for _, c := range []struct {
		method, key string
		want        int32
	}{{"GET", "", 2}, {"GET", "k", 1}, {"POST", "", 1}, {"POST", "k", 1}, {"DELETE", "", 1}} {
		var runs atomic.Int32
		g := scripted(t, "http", func(conn net.Conn, r *bufio.Reader) {
			for req := nextRequest(r); req != nil; req = nextRequest(r) {
				if req.URL.Path == "/work" && runs.Add(1) == 1 {
					return
				}
				say(conn, okReply)
			}
		})
		g.do(http.MethodGet, "/warm", nil)
		var header []string
		if c.key != "" {
			header = []string{"Idempotency-Key", c.key}
		}
		resp, _ := g.do(c.method, "/work", nil, header...)
		if runs.Load() != c.want || (resp.StatusCode == http.StatusOK) != (c.want == 2) {
			t.Errorf("%+v: ran %d times, %s", c, runs.Load(), resp.Status)
		}
		if c.want == 1 {
			g.failed(Failure{Sent: true})
		}
	}
}

func TestPostAvoidsAConnectionThatMayBeAboutToExpire(t *testing.T) {
	t.Parallel()
	g := scripted(t, "http", func(c net.Conn, r *bufio.Reader) {
		nextRequest(r)
		say(c, okReply)
		nextRequest(r) // and closes just as it arrives
	})
	g.do(http.MethodPost, "/", nil)
	time.Sleep(freshLife + 100*time.Millisecond)
	if resp, _ := g.do(http.MethodPost, "/", nil); resp.StatusCode != http.StatusOK {
		t.Errorf("got %s", resp.Status)
	}
}

func TestSurplusBytesReachNoOtherCaller(t *testing.T) {
	g := scripted(t, "http", func(c net.Conn, r *bufio.Reader) {
		for nextRequest(r) != nil {
			say(c, okReply+"HTTP/1.1 200 OK\r\nContent-Length: 6\r\n\r\nsecret")
		}
	})
	for range 3 {
		if _, got := g.do(http.MethodGet, "/", nil); got != "ok" {
			t.Errorf("got %q", got)
		}
	}
}

func TestIdleConnectionsAreClosed(t *testing.T) {
	var open atomic.Int32
	g := scripted(t, "http", func(c net.Conn, r *bufio.Reader) {
		open.Add(1)
		defer open.Add(-1)
		for nextRequest(r) != nil {
			say(c, okReply)
		}
	})
	g.do(http.MethodGet, "/", nil)
	g.proxy.Close()
	testbed.Eventually(t, "the connection to close", func() bool { return open.Load() == 0 })
}

func TestHTTP2ResendsOnlyWhatTheUpstreamDeclined(t *testing.T) {
	for name, c := range map[string]struct {
		first func(f *http2.Framer, stream uint32) error
		want  int32
	}{
		"goaway":         {func(f *http2.Framer, _ uint32) error { return f.WriteGoAway(0, http2.ErrCodeNo, nil) }, 2},
		"refused stream": {func(f *http2.Framer, s uint32) error { return f.WriteRSTStream(s, http2.ErrCodeRefusedStream) }, 2},
		"protocol error": {func(f *http2.Framer, s uint32) error { return f.WriteRSTStream(s, http2.ErrCodeProtocol) }, 1},
	} {
		for _, body := range []string{"", "order"} {
			var runs atomic.Int32
			g := scripted(t, "h2c", func(conn net.Conn, r *bufio.Reader) {
				_, _ = io.CopyN(io.Discard, r, int64(len(http2.ClientPreface)))
				f := http2.NewFramer(conn, r)
				_ = f.WriteSettings()
				for frame, err := f.ReadFrame(); err == nil; frame, err = f.ReadFrame() {
					stream := frame.Header().StreamID
					if ended, ok := frame.(interface{ StreamEnded() bool }); !ok || !ended.StreamEnded() {
						continue
					}
					if runs.Add(1) == 1 {
						_ = c.first(f, stream)
					} else {
						const status200 = 0x88
						_ = f.WriteHeaders(http2.HeadersFrameParam{StreamID: stream, BlockFragment: []byte{status200}, EndStream: true, EndHeaders: true})
					}
				}
			})
			resp, _ := g.do(http.MethodPost, "/", strings.NewReader(body))
			if runs.Load() != c.want || (resp.StatusCode == http.StatusOK) != (c.want == 2) {
				t.Errorf("%s, body %q: sent %d times, %s", name, body, runs.Load(), resp.Status)
			}
		}
	}
}

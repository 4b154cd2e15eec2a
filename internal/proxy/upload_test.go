package proxy

import (
	"bufio"
	"bytes"
	"crypto/sha256"
	"fmt"
	"io"
	"math/rand/v2"
	"net/http"
	"strings"
	"testing"
	"time"
)

func echo(w http.ResponseWriter, r *http.Request) {
	control := http.NewResponseController(w)
	_ = control.EnableFullDuplex()
	for buffer := make([]byte, 32<<10); ; {
		n, err := r.Body.Read(buffer)
		_, _ = w.Write(buffer[:n])
		if _ = control.Flush(); err != nil {
			return
		}
	}
}

func TestLargeBodiesPassBothWaysAtOnce(t *testing.T) {
	data := make([]byte, 6<<20)
	_, _ = rand.NewChaCha8([32]byte{}).Read(data)
	overEachProtocol(t, func(t *testing.T, serve func(http.HandlerFunc) *rig) {
		g := serve(echo)
		for _, body := range []io.Reader{bytes.NewReader(data), io.MultiReader(bytes.NewReader(data))} {
			if _, got := g.do(http.MethodPost, "/", body); sha256.Sum256([]byte(got)) != sha256.Sum256(data) {
				t.Errorf("%T: got %d bytes that differ", body, len(got))
			}
		}
	})
}

func TestEachChunkIsAnsweredBeforeTheNextIsSent(t *testing.T) {
	overEachProtocol(t, func(t *testing.T, serve func(http.HandlerFunc) *rig) {
		g := serve(echo)
		c, r := g.dial("POST / HTTP/1.1\r\nHost: h\r\nTransfer-Encoding: chunked\r\n\r\n2\r\n0\n\r\n")
		resp, err := http.ReadResponse(r, nil)
		if err != nil {
			t.Fatal(err)
		}
		lines := bufio.NewReader(resp.Body)
		for i := range 3 {
			if got, err := lines.ReadString('\n'); got != fmt.Sprintln(i) {
				t.Fatalf("line %d: %q, %v", i, got, err)
			}
			fmt.Fprintf(c, "2\r\n%d\n\r\n", i+1)
		}
		say(c, "0\r\n\r\n")
		g.whole(resp, nil)
	})
}

func TestRequestTrailersPassButCannotForgeIdentity(t *testing.T) {
	overEachProtocol(t, func(t *testing.T, serve func(http.HandlerFunc) *rig) {
		g := serve(func(w http.ResponseWriter, r *http.Request) {
			_, _ = io.Copy(io.Discard, r.Body)
			fmt.Fprint(w, r.Trailer)
		})
		_, r := g.dial("POST / HTTP/1.1\r\nHost: h\r\nTransfer-Encoding: chunked\r\nTrailer: X-Sum, Weir-Tenant\r\n\r\n1\r\nx\r\n0\r\nX-Sum: 7\r\nWeir-Tenant: forged\r\n\r\n")
		if _, got := g.read(r); got != "map[X-Sum:[7]]" {
			t.Errorf("the upstream saw %s", got)
		}
	})
}

func TestUpstreamDecidesWhetherTheBodyIsSent(t *testing.T) {
	overEachProtocol(t, func(t *testing.T, serve func(http.HandlerFunc) *rig) {
		g := serve(func(w http.ResponseWriter, r *http.Request) {
			if r.URL.Path == "/no" {
				w.WriteHeader(http.StatusForbidden)
				return
			}
			body, _ := io.ReadAll(r.Body)
			_, _ = w.Write(body)
		})
		const head = " HTTP/1.1\r\nHost: h\r\nExpect: 100-continue\r\nContent-Length: 2\r\n\r\n"
		c, r := g.dial("POST /yes" + head)
		if resp, _ := g.read(r); resp.StatusCode != http.StatusContinue {
			t.Fatalf("got %s", resp.Status)
		}
		say(c, "hi")
		if _, got := g.read(r); got != "hi" {
			t.Errorf("got %q", got)
		}
		asked := time.Now()
		say(c, "POST /no"+head)
		if resp, _ := g.read(r); resp.StatusCode != http.StatusForbidden && time.Since(asked) < continueWait {
			t.Errorf("got %s", resp.Status)
		}
	})
}

func TestEarlyReplyReachesACallerWhoIsStillSending(t *testing.T) {
	overEachProtocol(t, func(t *testing.T, serve func(http.HandlerFunc) *rig) {
		g := serve(func(w http.ResponseWriter, _ *http.Request) {
			http.Error(w, "too large", http.StatusRequestEntityTooLarge)
		})
		for _, more := range []int{0, 8 << 20} {
			c, r := g.dial("POST / HTTP/1.1\r\nHost: h\r\nContent-Length: 1000000000\r\n\r\nstart")
			go say(c, strings.Repeat("x", more))
			if resp, body := g.read(r); resp.StatusCode != http.StatusRequestEntityTooLarge || body != "too large\n" || !resp.Close {
				t.Errorf("got %s %q, close %v", resp.Status, body, resp.Close)
			}
			if rest, err := r.ReadString('\n'); err == nil || strings.Contains(err.Error(), "timeout") {
				t.Errorf("the connection stayed open: %q, %v", rest, err)
			}
		}
	})
}

func TestWaitingForTheCallerIsNotTheUpstreamsTime(t *testing.T) {
	overEachProtocol(t, func(t *testing.T, serve func(http.HandlerFunc) *rig) {
		g := serve(func(_ http.ResponseWriter, r *http.Request) { _, _ = io.Copy(io.Discard, r.Body) })
		g.call.Timeout = time.Second
		c, r := g.dial("POST / HTTP/1.1\r\nHost: h\r\nTransfer-Encoding: chunked\r\n\r\n1\r\nx\r\n")
		time.Sleep(g.call.Timeout * 3 / 2)
		say(c, "0\r\n\r\n")
		if resp, _ := g.read(r); resp.StatusCode != http.StatusOK {
			t.Errorf("got %s", resp.Status)
		}
	})
}

func TestBrokenUploadNeverLooksWholeToTheUpstream(t *testing.T) {
	overEachProtocol(t, func(t *testing.T, serve func(http.HandlerFunc) *rig) {
		steps := make(chan bool, 2)
		g := serve(func(_ http.ResponseWriter, r *http.Request) {
			steps <- true
			_, err := io.Copy(io.Discard, r.Body)
			steps <- err == nil
		})
		c, _ := g.dial("POST / HTTP/1.1\r\nHost: h\r\nTransfer-Encoding: chunked\r\n\r\n1\r\nx\r\n")
		<-steps
		say(c, "not a chunk\r\n")
		if <-steps {
			t.Error("the upstream read a whole body")
		}
		g.failed(Failure{Sent: true, Caller: true})

		c, _ = g.dial("POST / HTTP/1.1\r\nHost: h\r\nContent-Length: 9\r\n\r\nhalf")
		c.Close()
		g.failed(Failure{Caller: true})
	})
}

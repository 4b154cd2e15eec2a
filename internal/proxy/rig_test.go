package proxy

import (
	"bufio"
	"context"
	"encoding/pem"
	"io"
	"log/slog"
	"net"
	"net/http"
	"net/http/httptest"
	"net/url"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/weir/weir/internal/policy"
	"github.com/weir/weir/internal/testbed"
)

// A rig is a proxy behind a real server. Set its fields before the first request.
type rig struct {
	*httptest.Server
	t        *testing.T
	proxy    *Proxy
	call     Call
	failures chan *Failure
}

func newRig(t *testing.T, upstream, ca string) *rig {
	t.Helper()
	target, _ := url.Parse(upstream)
	px, err := New(&policy.Policy{UpstreamCA: ca, ClientIPHeader: "Cf-Connecting-Ip", Timeouts: policy.Timeouts{Connect: time.Minute, Upstream: time.Minute}}, slog.New(slog.DiscardHandler))
	if err != nil {
		t.Fatal(err)
	}
	g := &rig{t: t, proxy: px, call: Call{Upstream: target}, failures: make(chan *Failure, 100)}
	g.Server = httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if f := px.Forward(r.Context(), w, r, g.call); f != nil {
			g.failures <- f
			if f.Started {
				panic(http.ErrAbortHandler)
			}
			w.WriteHeader(http.StatusBadGateway)
		}
	}))
	g.Client().Transport.(*http.Transport).DisableCompression = true
	g.Client().Timeout = time.Minute
	t.Cleanup(func() { g.Close(); px.Close() })
	return g
}

// overEachProtocol runs a test against the handler served in each way that an upstream can be.
func overEachProtocol(t *testing.T, test func(t *testing.T, serve func(http.HandlerFunc) *rig)) {
	t.Parallel()
	var all sync.WaitGroup // they mostly wait, so they need not queue for a core
	defer all.Wait()
	for _, kind := range []string{"http", "https", "h2", "h2c"} {
		run := func(t *testing.T) {
			test(t, func(handler http.HandlerFunc) *rig {
				up := httptest.NewUnstartedServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
					if want := strings.HasPrefix(kind, "h2") && r.Header.Get("Upgrade") == ""; want != (r.ProtoMajor == 2) {
						t.Errorf("the upstream was called over %s", r.Proto)
					}
					handler(w, r)
				}))
				up.Config.ErrorLog = slog.NewLogLogger(slog.DiscardHandler, 0)
				t.Cleanup(up.Close)
				if kind == "https" || kind == "h2" {
					up.EnableHTTP2 = kind == "h2"
					up.StartTLS()
					ca := pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: up.Certificate().Raw})
					return newRig(t, up.URL, testbed.WriteFile(t, t.TempDir(), "ca.pem", string(ca)))
				}
				up.Config.Protocols = new(http.Protocols)
				up.Config.Protocols.SetHTTP1(true)
				up.Config.Protocols.SetUnencryptedHTTP2(true)
				up.Start()
				return newRig(t, kind+"://"+up.Listener.Addr().String(), "")
			})
		}
		all.Go(func() { t.Run(kind, run) })
	}
}

// scripted returns a rig whose upstream runs script on each connection, and then closes it.
func scripted(t *testing.T, scheme string, script func(c net.Conn, r *bufio.Reader)) *rig {
	l, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { l.Close() })
	go func() {
		for c, err := l.Accept(); err == nil; c, err = l.Accept() {
			go func() {
				defer c.Close()
				script(c, bufio.NewReader(c))
			}()
		}
	}()
	return newRig(t, scheme+"://"+l.Addr().String(), "")
}

// nextRequest reads one request whole, or returns nil.
func nextRequest(r *bufio.Reader) *http.Request {
	req, err := http.ReadRequest(r)
	if err != nil {
		return nil
	}
	_, _ = io.Copy(io.Discard, req.Body)
	return req
}

func say(w io.Writer, text string) { _, _ = io.WriteString(w, text) }

// dial sends text on a new connection.
func (g *rig) dial(text string) (net.Conn, *bufio.Reader) {
	g.t.Helper()
	c, err := net.Dial("tcp", g.Listener.Addr().String())
	if err != nil {
		g.t.Fatal(err)
	}
	g.t.Cleanup(func() { c.Close() })
	_ = c.SetDeadline(time.Now().Add(time.Minute))
	say(c, text)
	return c, bufio.NewReader(c)
}

func (g *rig) read(r *bufio.Reader) (*http.Response, string) {
	g.t.Helper()
	return g.whole(http.ReadResponse(r, nil))
}

func (g *rig) do(method, path string, body io.Reader, header ...string) (*http.Response, string) {
	g.t.Helper()
	req, _ := http.NewRequestWithContext(context.Background(), method, g.URL+path, body)
	for i := 0; i < len(header); i += 2 {
		req.Header.Set(header[i], header[i+1])
	}
	return g.whole(g.Client().Do(req))
}

func (g *rig) whole(resp *http.Response, err error) (*http.Response, string) {
	g.t.Helper()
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

// failed checks the next failure, apart from its error.
func (g *rig) failed(want Failure) {
	g.t.Helper()
	select {
	case f := <-g.failures:
		if want.Err = f.Err; *f != want || f.Err == nil {
			g.t.Errorf("got %+v, want %+v", *f, want)
		}
	case <-time.After(time.Minute):
		g.t.Error("the call did not fail")
	}
}

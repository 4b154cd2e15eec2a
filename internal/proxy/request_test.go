package proxy

import (
	"bufio"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"reflect"
	"strings"
	"testing"

	"github.com/weir/weir/internal/testbed"
)

func TestRequestArrivesAsItWasSent(t *testing.T) {
	overEachProtocol(t, func(t *testing.T, serve func(http.HandlerFunc) *rig) {
		g := serve(func(w http.ResponseWriter, r *http.Request) {
			body, _ := io.ReadAll(r.Body)
			say(w, r.Method+" "+r.Host+" "+r.RequestURI+" "+string(body))
		})
		for _, target := range []string{"/", "/a%2Fb/%6c;p=1?q=%zz;x&&", "//a//b/", "/a?", `/{"é"}|`} {
			_, r := g.dial("PUT " + target + " HTTP/1.1\r\nHost: api.example\r\nContent-Length: 2\r\n\r\nhi")
			if _, got := g.read(r); got != "PUT api.example "+target+" hi" {
				t.Errorf("%s arrived as %q", target, got)
			}
		}
		_, r := g.dial("GET http://absolute.example/x?y HTTP/1.1\r\nHost: other\r\n\r\n")
		if _, got := g.read(r); got != "GET absolute.example /x?y " {
			t.Errorf("an absolute target arrived as %q", got)
		}
	})
}

func TestHeadersThatReachTheUpstream(t *testing.T) {
	const sent = "GET / HTTP/1.1\r\nHost: h\r\n" +
		"Connection: X-Hop, X-Forwarded-For, X-Forwarded-Proto, Weir-Tenant, Upgrade, HTTP2-Settings\r\nX-Hop: 1\r\nKeep-Alive: 5\r\n" +
		"Upgrade: h2c\r\nHTTP2-Settings: x\r\nProxy-Authorization: secret\r\nTE: trailers, gzip\r\n" +
		"Weir-Tenant: forged\r\nweir_user: forged\r\nX_Tenant: forged\r\nX-Tenant: forged\r\nX_Forwarded_For: 6.6.6.6\r\n" +
		"X-Forwarded-For: 192.0.2.1\r\nX-Forwarded-For: 192.0.2.2\r\nX-Forwarded-Proto: https\r\nForwarded: for=192.0.2.1\r\n" +
		"X-Real-IP: 192.0.2.1\r\nCF-Connecting-IP: 192.0.2.1\r\nX-Kept: a\r\nX-Kept: b\r\n\r\n"
	want := map[bool]http.Header{
		false: {"X-Forwarded-For": {"127.0.0.1"}, "X-Forwarded-Proto": {"http"}},
		true: {
			"X-Forwarded-For": {"192.0.2.1, 192.0.2.2, 127.0.0.1"}, "X-Forwarded-Proto": {"https"},
			"Forwarded": {"for=192.0.2.1, for=127.0.0.1"}, "X-Real-Ip": {"192.0.2.1"}, "Cf-Connecting-Ip": {"192.0.2.1"},
		},
	}
	for _, h := range want {
		h["X-Forwarded-Host"], h["X-Kept"], h["Te"], h["Weir-Tenant"] = []string{"h"}, []string{"a", "b"}, []string{"trailers"}, []string{"acme"}
	}
	overEachProtocol(t, func(t *testing.T, serve func(http.HandlerFunc) *rig) {
		for trusted, want := range want {
			seen := make(chan http.Header, 1)
			g := serve(func(_ http.ResponseWriter, r *http.Request) { seen <- r.Header })
			g.call.Trusted, g.call.Header = trusted, http.Header{"Weir-Tenant": {"acme"}, "X-Tenant": nil}
			_, r := g.dial(sent)
			g.read(r)
			if got := <-seen; !reflect.DeepEqual(got, want) {
				t.Errorf("trusted %v:\n got %v\nwant %v", trusted, got, want)
			}
		}
	})
}

func TestTextFromHTTP2CannotRewriteTheRequestLine(t *testing.T) {
	g := scripted(t, "http", func(c net.Conn, r *bufio.Reader) {
		line, _ := r.ReadString('\n')
		say(c, "HTTP/1.0 200 OK\r\nX-Line: "+line+"\r\n")
	})
	forward := func(change func(*http.Request), header http.Header) (string, *Failure) {
		w, r := httptest.NewRecorder(), httptest.NewRequest(http.MethodGet, "/", nil)
		change(r)
		f := g.proxy.Forward(t.Context(), w, r, Call{Upstream: g.call.Upstream, Header: header})
		return w.Header().Get("X-Line"), f
	}
	if line, _ := forward(func(r *http.Request) { r.RequestURI = "/a HTTP/1.0" }, nil); line != "GET /a%20HTTP/1.0 HTTP/1.1" {
		t.Errorf("the request line was %q", line)
	}
	for name, change := range map[string]func(*http.Request){
		"method":  func(r *http.Request) { r.Method = "GET /admin" },
		"host":    func(r *http.Request) { r.Host = "a b" },
		"connect": func(r *http.Request) { r.Method = http.MethodConnect },
	} {
		if _, f := forward(change, nil); f == nil || !f.Caller || f.Sent {
			t.Errorf("%s: %+v", name, f)
		}
	}
	if _, f := forward(func(*http.Request) {}, http.Header{"Weir-User": {"a\r\nWeir-Tier: pro"}}); f == nil || f.Sent {
		t.Errorf("a line break in a value: %+v", f)
	}
}

func TestUnreachableUpstreamWasSentNothing(t *testing.T) {
	for _, scheme := range []string{"http", "https", "h2c"} {
		g := newRig(t, scheme+"://"+testbed.FreeAddr(t), "")
		for _, size := range []int{1, smallBody + 1} {
			g.do(http.MethodPost, "/", strings.NewReader(strings.Repeat("x", size)))
			g.failed(Failure{})
		}
	}
}

func TestUnknownCertificateIsRefused(t *testing.T) {
	up := httptest.NewTLSServer(http.NotFoundHandler())
	defer up.Close()
	g := newRig(t, up.URL, "")
	g.do(http.MethodGet, "/", nil)
	g.failed(Failure{})
}

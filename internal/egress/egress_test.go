package egress

import (
	"bufio"
	"fmt"
	"io"
	"log/slog"
	"net"
	"net/http"
	"net/http/httptest"
	"net/url"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/weir/weir/client"
)

// serve starts an egress in front of upstream, and returns its address.
func serve(t *testing.T, token string, upstream http.HandlerFunc) (string, *Handler) {
	api := httptest.NewServer(upstream)
	t.Cleanup(api.Close)
	base, _ := url.Parse(api.URL + "/base")
	h := New(Options{Upstream: base, Transport: &client.Transport{Backoff: time.Millisecond}, Token: token, MaxBody: 10,
		Header: http.Header{"Authorization": {"held"}}, Logger: slog.New(slog.DiscardHandler)})
	front := httptest.NewServer(h)
	t.Cleanup(front.Close)
	return front.Listener.Addr().String(), h
}

// raw sends a request exactly as it is written, with | for a line's end.
func raw(t *testing.T, addr, text string) (*http.Response, string) {
	t.Helper()
	conn, err := net.Dial("tcp", addr)
	if err != nil {
		t.Fatal(err)
	}
	defer conn.Close()
	fmt.Fprint(conn, strings.ReplaceAll(text, "|", "\r\n"))
	resp, err := http.ReadResponse(bufio.NewReader(conn), nil)
	if err != nil {
		t.Fatal(err)
	}
	body, _ := io.ReadAll(resp.Body)
	return resp, string(body)
}

func TestOnlyLocalProgramsAreServed(t *testing.T) {
	var reached atomic.Int64
	open, _ := serve(t, "", func(http.ResponseWriter, *http.Request) { reached.Add(1) })
	locked, _ := serve(t, "token", func(http.ResponseWriter, *http.Request) { reached.Add(1) })
	for _, c := range []struct {
		addr, request string
		status        int
	}{
		{open, "GET /a HTTP/1.1|Host: localhost:1", 200},
		{open, "GET /a HTTP/1.1|Host: [::1]:1|Sec-Fetch-Mode: cors", 200}, // as Node's fetch sends it
		{open, "GET /a HTTP/1.1|Host: page.test", 403},
		{open, "GET /a HTTP/1.1|Host: localhost.page.test", 403},
		{open, "GET /a HTTP/1.1|Host: 0.0.0.0", 403},
		{open, "POST /a HTTP/1.1|Host: localhost|Origin: null", 403},
		{open, "GET /a HTTP/1.1|Host: localhost|Sec-Fetch-Site: cross-site", 403},
		{open, "GET /a HTTP/1.1|Host: localhost|Referer: http://page.test/", 403},
		{open, "GET http://" + locked + "/a HTTP/1.1|Host: localhost", 400},
		{open, "CONNECT " + locked + " HTTP/1.1|Host: localhost", 400},
		{open, "TRACE /a HTTP/1.1|Host: localhost", 403},
		{open, "GET /../admin HTTP/1.1|Host: localhost", 400},
		{open, "GET /%2e%2e%2fadmin HTTP/1.1|Host: localhost", 400},
		{open, "GET /..;/admin HTTP/1.1|Host: localhost", 400},
		{locked, "GET /a HTTP/1.1|Host: localhost", 401},
		{locked, "GET /a HTTP/1.1|Host: localhost|Weir-Egress-Token: other", 401},
		{locked, "GET /a HTTP/1.1|Host: egress.test|Weir-Egress-Token: token", 200},
	} {
		resp, body := raw(t, c.addr, c.request+"||")
		if resp.StatusCode != c.status || (reached.Swap(0) == 1) != (c.status == http.StatusOK) {
			t.Errorf("%s: got %d %s", c.request, resp.StatusCode, body)
		}
	}
}

func TestACallGoesToTheUpstreamAsSentWithTheHeldHeaders(t *testing.T) {
	addr, _ := serve(t, "token", func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("Location", "/elsewhere")
		w.WriteHeader(http.StatusFound)
		fmt.Fprintln(w, r.RequestURI, r.Header["Authorization"], r.Header[TokenHeader], r.Header["X-Forwarded-For"], r.Header["X-Mine"])
	})
	resp, body := raw(t, addr, "GET /a%2Fb?q=1;r=%zz HTTP/1.1|Host: localhost|Weir-Egress-Token: token|Authorization: mine|X-Mine: 1||")
	if want := "/base/a%2Fb?q=1;r=%zz [held] [] [] [1]\n"; resp.StatusCode != http.StatusFound || body != want {
		t.Errorf("got %d %q", resp.StatusCode, body)
	}
}

func TestASmallBodyIsRetriedAndALargeOneSentOnce(t *testing.T) {
	for _, c := range []struct {
		framing, body string
		status        int
	}{
		{"Content-Length: 0||", "", 200},
		{"Content-Length: 10||0123456789", "0123456789", 200},
		{"Transfer-Encoding: chunked||2|01|3|234|0||", "01234", 200},
		{"Content-Length: 11||0123456789a", "0123456789a", 429},
		{"Transfer-Encoding: chunked||d|0123456789abc|0||", "0123456789abc", 429},
	} {
		var attempts atomic.Int64
		addr, h := serve(t, "", func(w http.ResponseWriter, r *http.Request) {
			if body, _ := io.ReadAll(r.Body); string(body) != c.body {
				t.Errorf("got %q, want %q", body, c.body)
			}
			if attempts.Add(1) == 1 {
				w.WriteHeader(http.StatusTooManyRequests)
			}
		})
		if resp, _ := raw(t, addr, "POST / HTTP/1.1|Host: localhost|"+c.framing); resp.StatusCode != c.status {
			t.Errorf("%s: got %d", c.framing, resp.StatusCode)
		}
		if err := h.kept.Acquire(t.Context(), maxKept); err != nil { // so all was given back
			t.Fatal(err)
		}
		if resp, _ := raw(t, addr, "POST / HTTP/1.1|Host: localhost|Content-Length: 1||x"); resp.StatusCode != http.StatusServiceUnavailable {
			t.Errorf("with no room for a body, got %d", resp.StatusCode)
		}
	}
}

func TestEventsArePassedOnAsTheyCome(t *testing.T) {
	addr, _ := serve(t, "", func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("Content-Type", "text/event-stream")
		if r.Header.Get("Last-Event-ID") == "" {
			fmt.Fprint(w, "id: 1\ndata: a\n\nid: 2\nda")
			w.(http.Flusher).Flush()
			panic(http.ErrAbortHandler)
		}
		fmt.Fprint(w, "id: 2\ndata: b\n\n")
		w.(http.Flusher).Flush()
		<-r.Context().Done()
	})
	resp, err := http.Get("http://" + addr + "/events")
	if err != nil {
		t.Fatal(err)
	}
	defer resp.Body.Close()
	const want = "id: 1\ndata: a\n\nid: 2\ndata: b\n\n"
	if got, _ := io.ReadAll(io.LimitReader(resp.Body, int64(len(want)))); string(got) != want {
		t.Errorf("got %q", got)
	}
}

func TestALostAnswerIsNotCalledSafeToRetry(t *testing.T) {
	addr, _ := serve(t, "", func(http.ResponseWriter, *http.Request) { panic(http.ErrAbortHandler) })
	resp, body := raw(t, addr, "POST /?key=secret HTTP/1.1|Host: localhost||")
	if resp.StatusCode != http.StatusBadGateway || resp.Header.Get("Weir-Refused") != "" || !strings.Contains(body, `"retryable":false`) || strings.Contains(body, "secret") {
		t.Errorf("got %d %s", resp.StatusCode, body)
	}
}

func TestTheTokenMayStandInForAProgramsAPIKeyAndGoesNoFurther(t *testing.T) {
	addr, h := serve(t, "token", func(w http.ResponseWriter, r *http.Request) {
		fmt.Fprint(w, r.Header["Authorization"], r.Header["X-Api-Key"], r.Header[TokenHeader])
	})
	h.o.Header = nil
	for headers, want := range map[string]string{
		"Authorization: Bearer token":                          "[] [] []",
		"X-Api-Key: token|Authorization: bearer token":         "[] [] []",
		"Weir-Egress-Token: token|Authorization: Bearer mine":  "[Bearer mine] [] []",
		"Authorization: Bearer other|X-Api-Key: another-token": "authentication_failed",
	} {
		if _, body := raw(t, addr, "GET / HTTP/1.1|Host: localhost|"+headers+"||"); !strings.Contains(body, want) {
			t.Errorf("%s: got %s", headers, body)
		}
	}
}

package proxy

import (
	"bytes"
	"context"
	"io"
	"net/http"
	"net/http/httptrace"
	"net/textproto"
	"net/url"
	"strings"
	"sync"
	"sync/atomic"
)

func (x *exchange) overHTTP2() error {
	for tries := 1; ; tries++ {
		err := x.stream()
		if err == nil || x.started || !declined(err) {
			return err
		}
		x.sent = false
		if tries == 4 || x.upload != nil {
			return err
		}
	}
}

// declined reports whether the upstream said that it did not start a request.
// net/http keeps the two errors that mean so to itself, and gives only their text.
func declined(err error) bool {
	text := err.Error()
	return strings.Contains(text, "cannot retry err") &&
		(strings.Contains(text, "graceful shutdown GOAWAY") || strings.Contains(text, "REFUSED_STREAM"))
}

// stream runs the call on one HTTP/2 stream.
func (x *exchange) stream() error {
	ctx, cancel := context.WithCancelCause(x.ctx)
	defer cancel(nil)
	wait := newClock(x.call.Timeout, cancel)
	if x.upload != nil {
		wait = x.upload.clock
	}

	// The transport calls these from its own goroutines, perhaps after RoundTrip has returned.
	var (
		connected atomic.Bool
		mu        sync.Mutex
		hints     int
	)
	ctx = httptrace.WithClientTrace(ctx, &httptrace.ClientTrace{
		GotConn: func(httptrace.GotConnInfo) {
			connected.Store(true)
			wait.run()
		},
		Got1xxResponse: func(status int, header textproto.MIMEHeader) error {
			mu.Lock()
			defer mu.Unlock()
			if hints++; hints >= maxHints {
				return errTooManyHints
			}
			x.hint(head{status: status, fields: flatten(http.Header(header)), length: -1})
			return nil
		},
	})
	resp, err := x.up.http2.RoundTrip(x.outgoing().WithContext(ctx))
	mu.Lock()
	hints = maxHints
	mu.Unlock()
	x.sent = x.sent || connected.Load()
	if connected.Load() || x.upload == nil {
		wait.end()
	}
	if err != nil {
		if ctx.Err() != nil {
			return context.Cause(ctx)
		}
		return err
	}
	defer resp.Body.Close()

	h := head{status: resp.StatusCode, fields: flatten(resp.Header), length: resp.ContentLength}
	for name := range resp.Trailer {
		h.fields, h.length = append(h.fields, field{"Trailer", name}), -1 // HTTP/1.1 has trailers only after chunks
	}
	x.begin(h)
	if x.bodiless(h) {
		return nil
	}
	if h.length < 0 {
		if err := x.flush(); err != nil {
			return err
		}
	}
	if resp.ContentLength < 0 {
		err = x.relay(resp.Body, false)
	} else {
		err = x.relaySized(resp.Body, func() { cancel(errStalled) })
	}
	if err != nil {
		return err
	}
	return x.finish(flatten(resp.Trailer))
}

// outgoing builds the request for http.Transport.
func (x *exchange) outgoing() *http.Request {
	out := &http.Request{
		Method:        x.r.Method,
		URL:           &url.URL{Scheme: "http", Host: x.up.addr, Opaque: x.target},
		Host:          x.host(),
		Header:        make(http.Header, len(x.request)+1),
		ContentLength: x.r.ContentLength,
	}
	if x.up.tls != nil {
		out.URL.Scheme = "https"
	}
	if strings.HasPrefix(x.target, "//") { // which Opaque would take for a host
		out.URL.Opaque = "//" + out.Host + x.target
	}
	out.Header["User-Agent"] = nil // or the transport would add its own
	for _, f := range x.request {
		out.Header[f.name] = append(out.Header[f.name], f.value)
	}
	switch {
	case x.upload != nil:
		out.Body, out.Trailer = interruptible(x.upload), x.upload.trailer
		if x.upload.expects {
			out.Header.Set("Expect", "100-continue")
		}
	case len(x.body) > 0 || !x.safe():
		// Even an empty body matters: the transport resends a request without one after errors that prove nothing.
		out.Body = io.NopCloser(bytes.NewReader(bytes.Clone(x.body)))
	}
	return out
}

// A pipedBody is a body whose Close ends a blocked Read, as the transport needs. It reads nothing until asked to.
type pipedBody struct {
	*io.PipeReader
	start func()
}

func interruptible(body io.Reader) pipedBody {
	r, w := io.Pipe()
	return pipedBody{r, sync.OnceFunc(func() {
		go func() { w.CloseWithError(pour(body, false, writeTo(w))) }()
	})}
}

func (b pipedBody) Read(p []byte) (int, error) {
	b.start()
	return b.PipeReader.Read(p)
}

func flatten(header http.Header) []field {
	fields := make([]field, 0, len(header))
	for name, values := range header {
		for _, value := range values {
			fields = append(fields, field{name, value})
		}
	}
	return fields
}

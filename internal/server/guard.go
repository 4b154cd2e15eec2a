package server

import (
	"errors"
	"fmt"
	"io"
	"net/http"
	"time"

	"github.com/weir/weir/internal/reply"
)

// stride is how much of a body of declared length must come within each timeout.
// One without a length may be a stream of small messages, so any byte will do.
const stride = 1 << 10

// guarded refuses a head that is too large. It cuts off a caller who stops sending its body, or
// stops reading an HTTP/2 stream. There is no limit on the whole, so a long upload or stream is safe.
func (s *Server) guarded(next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.ContentLength != 0 {
			body := &timedBody{ReadCloser: r.Body, control: *http.NewResponseController(w), timeout: s.policy.Load().Timeouts.Body}
			if r.ContentLength > 0 {
				body.stride = stride
			}
			if r.ProtoMajor != 2 {
				_ = body.control.SetReadDeadline(time.Now().Add(body.timeout)) // net/http reads what the handler leaves
				body.conn = connOf(r)
				body.conn.sending.Store(true)
			}
			r = r.WithContext(r.Context()) // a copy: net/http looks at the type of the original's body
			r.Body = body
		}
		if r.ProtoMajor == 2 {
			stream := &timedStream{ResponseWriter: w, control: *http.NewResponseController(w), timeout: s.policy.Load().Timeouts.Write}
			defer stream.arm() // for what net/http has yet to flush
			w = stream
		}
		if most := s.policy.Load().Sizes.Headers; headSize(r) > most {
			s.turnAway(w, r, &reply.Refusal{
				Code: reply.InvalidRequest, Status: http.StatusRequestHeaderFieldsTooLarge,
				Detail: fmt.Sprintf("The request's URL and headers are over %d bytes.", most),
			})
			return
		}
		next.ServeHTTP(w, r)
	})
}

// headSize is the length of a request's head as HTTP/1.1 spells it.
func headSize(r *http.Request) int64 {
	n := len(r.Method) + len(r.RequestURI) + len(r.Host) + len("  HTTP/1.1\r\nHost: \r\n\r\n")
	for name, values := range r.Header {
		for _, value := range values {
			n += len(name) + len(value) + len(": \r\n")
		}
	}
	return int64(n)
}

// turnAway refuses a request that the gate will not see, and closes its connection if no others share that.
func (s *Server) turnAway(w http.ResponseWriter, r *http.Request, refusal *reply.Refusal) {
	style := &s.policy.Load().Style
	if r.ProtoMajor == 1 {
		w.Header().Set("Connection", "close")
	}
	if style.CORS != nil {
		style.CORS.Allow(w.Header(), r.Header)
	}
	style.Write(w, r, refusal)
	s.gate.Engine().Answered(refusal)
}

type timedBody struct {
	io.ReadCloser
	control http.ResponseController
	timeout time.Duration
	conn    *conn // nil for HTTP/2, where a deadline strikes even between reads
	stride  int

	// got and waited describe the current stride. Time between reads is not the caller's.
	got    int
	waited time.Duration
	err    error
}

func (b *timedBody) Read(p []byte) (n int, err error) {
	if b.err != nil { // the connection's deadline is net/http's again
		return 0, b.err
	}
	start := time.Now()
	_ = b.control.SetReadDeadline(start.Add(b.timeout - b.waited))
	n, b.err = b.ReadCloser.Read(p)
	b.waited += time.Since(start)
	stalled := b.waited >= b.timeout
	if b.got += n; b.got >= b.stride {
		b.got, b.waited = 0, 0
	}
	if b.conn == nil {
		_ = b.control.SetReadDeadline(time.Time{})
	} else if errors.Is(b.err, io.EOF) || b.err != nil && stalled { // a caller whose read was interrupted sends on
		b.conn.sending.Store(false)
	}
	return n, b.err
}

// A timedStream is for HTTP/2, whose caller can stall one stream while its connection flows.
type timedStream struct {
	http.ResponseWriter
	control http.ResponseController
	timeout time.Duration
}

func (s *timedStream) arm()    { _ = s.control.SetWriteDeadline(time.Now().Add(s.timeout)) }
func (s *timedStream) disarm() { _ = s.control.SetWriteDeadline(time.Time{}) }

func (s *timedStream) Write(p []byte) (written int, err error) {
	defer s.disarm()
	for {
		s.arm()
		n, err := s.ResponseWriter.Write(p[written:min(len(p), written+32<<10)])
		if written += n; err != nil || written == len(p) {
			return written, err
		}
	}
}

func (s *timedStream) FlushError() error {
	s.arm()
	defer s.disarm()
	return s.control.Flush()
}

func (s *timedStream) Unwrap() http.ResponseWriter { return s.ResponseWriter }

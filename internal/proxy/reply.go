package proxy

import (
	"errors"
	"fmt"
	"io"
	"maps"
	"net/http"
	"os"
	"sync/atomic"

	"golang.org/x/net/http/httpguts"
)

// maxHints caps the informational replies before a final one.
const maxHints = 16

var (
	errTooManyHints = errors.New("too many informational replies")
	errStalled      = fmt.Errorf("the reply stopped short of its length: %w", os.ErrDeadlineExceeded)
)

// copyFields adds the end-to-end fields of a reply to the caller's header.
func (x *exchange) copyFields(h head) http.Header {
	header := x.w.Header()
	values := make([]string, len(h.fields))
	for i, f := range h.fields {
		// Weir-Refused promises that the request got no further than here.
		if hopByHop(f.name) || h.listed[f.name] || f.name == "Weir-Refused" || f.name == "Content-Length" && h.length < 0 {
			continue
		}
		if earlier := header[f.name]; earlier != nil && f.name != "Content-Length" {
			header[f.name] = append(earlier[:len(earlier):len(earlier)], f.value)
		} else {
			values[i] = f.value
			header[f.name] = values[i : i+1 : i+1]
		}
	}
	return header
}

// hint relays an informational reply.
func (x *exchange) hint(h head) {
	if x.upload != nil && x.upload.expects {
		// Reading the body makes net/http send its own 100, with which no other write may overlap.
		if h.status == http.StatusContinue {
			x.upload.proceed()
		}
		return
	}
	if h.status == http.StatusContinue || !x.r.ProtoAtLeast(1, 1) {
		return
	}
	header := x.w.Header()
	own := maps.Clone(header)
	clear(header)
	x.copyFields(h)
	x.w.WriteHeader(h.status)
	clear(header)
	maps.Copy(header, own)
}

// begin writes the head of the final reply.
func (x *exchange) begin(h head) {
	header := x.copyFields(h)
	if _, ok := header["Content-Type"]; !ok {
		header["Content-Type"] = nil // or net/http would guess one
	}
	if x.upload != nil {
		x.upload.answered()
	}
	x.started = true
	x.w.WriteHeader(h.status)
}

// bodiless reports whether the reply ends with its head, whatever length that gives.
func (x *exchange) bodiless(h head) bool {
	return x.r.Method == http.MethodHead || h.status == http.StatusNoContent || h.status == http.StatusNotModified
}

func (x *exchange) write(b []byte) error {
	if _, err := x.w.Write(b); err != nil {
		return callerError{err}
	}
	return nil
}

func (x *exchange) flush() error {
	if err := http.NewResponseController(x.w).Flush(); err != nil && !errors.Is(err, http.ErrNotSupported) {
		return callerError{err}
	}
	return nil
}

// relay copies a body, and flushes each piece but the last.
func (x *exchange) relay(body io.Reader, bulky bool) error {
	return pour(body, bulky, func(piece []byte, last bool) error {
		if err := x.write(piece); err != nil || last {
			return err
		}
		return x.flush()
	})
}

// relaySized copies a body of declared length. That is no stream, so if the
// upstream falls silent for the call's timeout, interrupt is called to end the read.
func (x *exchange) relaySized(body io.Reader, interrupt func()) error {
	var decided atomic.Bool // so that a late timer cannot close a connection that has gone on to another call
	silence := newClock(x.call.Timeout, func(error) {
		if !decided.Swap(true) {
			interrupt()
		}
	})
	err := x.relay(timedBody{body, silence, x.upload}, true)
	if decided.Swap(true) {
		return errStalled
	}
	return err
}

// A timedBody runs a clock during each read, unless the upstream may be waiting for an upload.
type timedBody struct {
	from   io.Reader
	clock  *clock
	upload *upload
}

func (b timedBody) Read(p []byte) (int, error) {
	if b.upload == nil || b.upload.drained.Load() {
		b.clock.run()
		defer b.clock.pause()
	}
	return b.from.Read(p)
}

// finish sets the reply's trailers.
func (x *exchange) finish(trailers []field) error {
	if len(trailers) == 0 {
		return nil
	}
	err := x.flush() // a reply still in net/http's buffer would get a length, and so no trailers
	header := x.w.Header()
	for _, f := range trailers {
		if httpguts.ValidTrailerHeader(f.name) {
			header[http.TrailerPrefix+f.name] = append(header[http.TrailerPrefix+f.name], f.value)
		}
	}
	return err
}

package proxy

import (
	"bufio"
	"context"
	"errors"
	"io"
	"net/http"
	"net/http/httputil"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/net/http/httpguts"
)

const (
	// continueWait is how long a body is held back for an upstream that does not answer Expect.
	continueWait = time.Second
	// lingerTime lets a caller who is still sending read its reply before the connection closes.
	lingerTime = 500 * time.Millisecond
	// stopWait is how long a sender is given to notice that it is done.
	stopWait = 20 * time.Millisecond
)

var errUploadStopped = errors.New("the call is over")

// An upload is a request body that another goroutine streams to the upstream while the exchange awaits the reply.
type upload struct {
	w       http.ResponseWriter
	r       *http.Request
	body    io.Reader
	ctx     context.Context
	cancel  context.CancelCauseFunc
	clock   *clock
	expects bool
	trailer http.Header // the declared names that pass; values come with the body's end

	wanted  chan struct{} // closed when the upstream wants the body
	proceed func()
	turn    chan struct{} // held during each read of the caller's body, and for good once stopped
	drained atomic.Bool   // the caller's body was read to its end
	sent    chan bool     // whether all of it was written to an HTTP/1.1 upstream
	broken  error         // why the caller's body could not be read; guarded by turn
	replied bool
}

// newUpload also gives x a context that ends if the upload fails.
func newUpload(x *exchange) *upload {
	u := &upload{
		w: x.w, r: x.r, expects: expectsContinue(x.r), body: x.r.Body,
		wanted: make(chan struct{}), turn: make(chan struct{}, 1), sent: make(chan bool, 1),
	}
	u.ctx, u.cancel = context.WithCancelCause(x.ctx)
	x.ctx = u.ctx
	u.clock = newClock(x.call.Timeout, u.cancel)
	u.proceed = sync.OnceFunc(func() { close(u.wanted) })
	for name := range x.r.Trailer {
		if httpguts.ValidHeaderFieldName(name) && httpguts.ValidTrailerHeader(name) && x.passes(name, nil) {
			if u.trailer == nil {
				u.trailer = http.Header{}
			}
			u.trailer[name] = nil
		}
	}
	if !u.chunked() {
		u.body = &sizedBody{u.body, x.r.ContentLength}
	}
	return u
}

func (u *upload) chunked() bool { return u.r.ContentLength < 0 || u.trailer != nil }

// Read reads the caller's body, with the upstream's clock paused.
func (u *upload) Read(b []byte) (int, error) {
	if u.drained.Load() {
		return 0, io.EOF
	}
	if u.expects {
		select {
		case <-u.wanted:
		case <-u.ctx.Done():
		case <-time.After(continueWait):
			u.proceed()
		}
	}
	select {
	case u.turn <- struct{}{}:
		defer func() { <-u.turn }()
	case <-u.ctx.Done():
	}
	if u.ctx.Err() != nil {
		return 0, errUploadStopped
	}
	u.clock.pause()
	n, err := u.body.Read(b)
	u.clock.run()
	switch {
	case errors.Is(err, io.EOF):
		for name := range u.trailer {
			u.trailer[name] = u.r.Trailer[name]
		}
		u.drained.Store(true)
	case err != nil:
		u.broken = err
		u.cancel(callerError{err})
	}
	return n, err
}

// sendTo starts to write the body in HTTP/1.1. A failed write is left for the
// reader to find, since the upstream may have answered before it closed.
func (u *upload) sendTo(conn io.Writer) {
	go func() { u.sent <- u.writeTo(conn) == nil }()
}

func (u *upload) writeTo(conn io.Writer) error {
	if !u.chunked() {
		return pour(u, true, writeTo(conn))
	}
	out := bufio.NewWriter(conn)
	chunks := httputil.NewChunkedWriter(out)
	if err := pour(u, false, func(piece []byte, _ bool) error {
		_, _ = chunks.Write(piece) // out keeps the first error for Flush
		return out.Flush()
	}); err != nil {
		return err
	}
	_ = chunks.Close()
	_ = u.trailer.Write(out)
	_, _ = out.WriteString("\r\n")
	return out.Flush()
}

// delivered reports whether the upstream was sent the whole body.
func (u *upload) delivered() bool {
	if !u.drained.Load() {
		return false
	}
	select {
	case ok := <-u.sent:
		return ok
	case <-time.After(stopWait):
		return false
	}
}

// answered is called before the head of the reply is written. If the body is
// still arriving, it goes on doing so, and an HTTP/1 caller's connection is closed
// afterwards: there is no knowing where its next request would start.
func (u *upload) answered() {
	u.clock.end()
	if !u.replied && !u.drained.Load() && u.r.ProtoMajor == 1 {
		_ = http.NewResponseController(u.w).EnableFullDuplex()
		u.w.Header().Set("Connection", "close")
	}
	u.replied = true
}

// stop returns once nothing reads the caller's body, or ever will, with the error that the caller's side had by itself.
func (u *upload) stop() error {
	u.answered()
	u.cancel(errUploadStopped)
	control := http.NewResponseController(u.w)
	for interrupted := false; ; interrupted = true {
		select {
		case u.turn <- struct{}{}:
			if !u.drained.Load() && u.r.ProtoMajor == 1 {
				_ = control.SetReadDeadline(time.Now().Add(lingerTime))
			}
			if interrupted {
				return nil
			}
			return u.broken
		case <-time.After(stopWait):
			if !u.drained.Load() {
				_ = control.SetReadDeadline(epoch)
			}
		}
	}
}

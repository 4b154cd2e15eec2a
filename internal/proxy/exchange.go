package proxy

import (
	"context"
	"errors"
	"io"
	"net/http"
	"slices"
	"sync"
)

// smallBody is the largest request body that is read whole before the upstream is involved.
const smallBody = 32 << 10

// An exchange is one request and its reply.
type exchange struct {
	ctx  context.Context
	w    http.ResponseWriter
	r    *http.Request
	call Call
	up   *upstream

	target  string  // path and query, as the upstream gets them
	upgrade string  // the protocol that the caller asks to switch to
	body    []byte  // a small request body, whole
	upload  *upload // any other request body

	sent, started bool

	// These keep their memory from one exchange to the next.
	request, reply []field
	wire           []byte
}

var exchanges = sync.Pool{New: func() any { return new(exchange) }}

func (x *exchange) release() {
	if cap(x.wire) > 2*smallBody || cap(x.request)+cap(x.reply) > 512 {
		return
	}
	clear(x.request)
	clear(x.reply)
	*x = exchange{request: x.request[:0], reply: x.reply[:0], wire: x.wire[:0], body: x.body[:0]}
	exchanges.Put(x)
}

func (x *exchange) run() (err error) {
	if err := x.prepare(); err != nil {
		return callerError{err}
	}
	switch size := x.r.ContentLength; {
	case size == 0:
	case size > 0 && size <= smallBody && !expectsContinue(x.r) && len(x.r.Trailer) == 0:
		x.body = slices.Grow(x.body, int(size))[:size]
		if _, err := io.ReadFull(x.r.Body, x.body); err != nil {
			return callerError{err}
		}
	default:
		x.upload = newUpload(x)
		defer func() {
			// A broken body also ends the request's context, which would hide the cause.
			if broken := x.upload.stop(); broken != nil && err != nil {
				err = callerError{broken}
			}
		}()
	}

	err = errOtherProtocol
	for tries := 0; tries < 3 && errors.Is(err, errOtherProtocol); tries++ {
		if x.ctx.Err() != nil {
			break
		}
		if x.upgrade == "" && x.up.speaksHTTP2.Load() {
			err = x.overHTTP2()
		} else {
			err = x.overHTTP1()
		}
	}
	if x.upload != nil && x.started && !x.upload.drained.Load() {
		_ = x.flush() // the caller may be waiting for the reply before it sends more
	}
	if err != nil && x.ctx.Err() != nil {
		return context.Cause(x.ctx)
	}
	return err
}

// safe reports whether the request may be sent twice.
func (x *exchange) safe() bool {
	switch x.r.Method {
	case http.MethodGet, http.MethodHead, http.MethodOptions, http.MethodTrace:
		return x.upload == nil && x.r.Header["Idempotency-Key"] == nil
	}
	return false
}

package gate

import (
	"bytes"
	"errors"
	"io"
	"net/http"

	"github.com/weir/weir/internal/clock"
	"github.com/weir/weir/internal/reply"
)

// An upload is a request's body, with the waits for it left off the call's time.
type upload struct {
	io.ReadCloser
	gauge  *gauge
	length int64
	// The gauge's lock guards these.
	read  int64
	ended bool
}

func (u *upload) Read(p []byte) (int, error) {
	g := u.gauge
	g.mu.Lock()
	g.blockLocked(clock.Now())
	g.mu.Unlock()
	n, err := u.ReadCloser.Read(p)
	g.mu.Lock()
	defer g.mu.Unlock()
	now := clock.Now()
	g.watch.unblock(now)
	u.read += int64(n)
	if u.ended = err == io.EOF || u.read == u.length; u.ended && g.call != nil {
		g.call.reclaimSlot(&g.watch, now)
	}
	return n, err
}

// smallBody is the largest request body that is read before its call joins the queue.
const smallBody = 64 << 10

// A heldBody is a request's body that is all in memory, so that reading it is no wait.
type heldBody struct {
	bytes.Buffer
	io.Closer
	source io.LimitedReader
}

// readSmallBody takes in a small body now. No slot then waits for it, and
// net/http, which watches a connection only after the body, sees a waiter hang up.
func (c *call) readSmallBody() *reply.Refusal {
	r := c.request
	if r.ContentLength <= 0 || r.ContentLength > smallBody || r.Body == nil || r.Header["Expect"] != nil {
		return nil
	}
	held := &heldBody{Closer: r.Body, source: io.LimitedReader{R: r.Body, N: smallBody + 1}}
	held.Grow(int(min(r.ContentLength, 4<<10)) + bytes.MinRead) // a length that is only claimed takes little memory
	if _, err := held.ReadFrom(&held.source); err != nil {
		refusal := reply.Unread(err)
		if _, tooLarge := errors.AsType[*http.MaxBytesError](err); tooLarge {
			refusal.Status = http.StatusRequestEntityTooLarge
		}
		return refusal
	}
	var body io.ReadCloser = held
	if held.source.N == 0 { // an earlier middleware has swapped the body for a longer one
		body = struct {
			io.Reader
			io.Closer
		}{io.MultiReader(held, r.Body), r.Body}
	}
	c.edit().Body = body
	return nil
}

package replay

import (
	"errors"
	"net/http"
	"slices"
	"strconv"
	"sync"
	"time"

	"github.com/weir/weir/internal/records"
)

// linger is how long flushed bytes wait to learn whether they are the last.
const linger = 5 * time.Millisecond

// ErrTooLarge stops a reply that can be neither stored nor delivered.
var ErrTooLarge = errors.New("the reply is too large to store, and has no caller")

// A Capture is the ResponseWriter of a claimed call. It stores the reply as it
// passes, and keeps back the end of it from the caller until that is on disk.
// A caller that has gone is no error to the writer.
type Capture struct {
	claim  *Claim
	header http.Header

	// mu guards the rest against the timer, which writes to the caller too.
	mu     sync.Mutex
	status int
	// sent is the header as it stood when the status was written.
	sent http.Header
	// size counts the body so far, and length is what the header promised, or -1.
	size, length int64
	// tail is the end of the body, which is in no part yet. The caller has had the first passed bytes of it.
	tail   []byte
	passed int
	loan   loan
	parts  int64

	caller  http.ResponseWriter // nil once it has gone
	started bool                // whether the caller has had the status
	timer   *time.Timer         // not nil while a flush is due
	closed  bool
}

// Capture starts on the call's reply. A run has no caller, and passes nil.
func (c *Claim) Capture(caller http.ResponseWriter) *Capture {
	return &Capture{claim: c, header: http.Header{}, caller: caller}
}

// Header implements http.ResponseWriter.
func (c *Capture) Header() http.Header { return c.header }

// WriteHeader implements http.ResponseWriter. It drops informational replies.
func (c *Capture) WriteHeader(status int) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.begin(status)
}

func (c *Capture) begin(status int) {
	if c.status != 0 || status < http.StatusOK {
		return
	}
	c.status, c.sent, c.length = status, c.header.Clone(), -1
	if n, err := strconv.ParseInt(c.sent.Get("Content-Length"), 10, 64); err == nil {
		c.length = n
	}
	if status == http.StatusNoContent || status == http.StatusNotModified {
		c.length = 0
	}
	if c.state() == records.Unknown && !c.claim.terms.Rerun {
		c.caller = nil // a keyed caller takes any 503 to mean that nothing happened
	}
}

// state is what the reply's head makes of the key.
func (c *Capture) state() records.CallState {
	switch {
	case c.status == http.StatusTooManyRequests:
		return records.Free
	case c.status != http.StatusServiceUnavailable:
		return records.Done
	case c.sent.Get("Retry-After") != "":
		return records.Free
	}
	return records.Unknown
}

func (c *Capture) tooLarge() bool { return max(c.size, c.length) > c.claim.terms.Sizes.StoredReply }

// Write implements http.ResponseWriter.
func (c *Capture) Write(p []byte) (int, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.begin(http.StatusOK)
	if c.length >= 0 && c.size+int64(len(p)) > c.length {
		return 0, http.ErrContentLength
	}
	c.size += int64(len(p))
	for rest := p; len(rest) > 0; {
		if len(c.tail) == PartSize && !c.tooLarge() {
			c.loan.ask(&c.claim.ledger.memory)
			c.tail = slices.Grow(c.tail, c.loan.size()-PartSize)
		}
		// A full tail goes only when more has come, so the last byte is always kept back.
		if len(c.tail) == c.loan.size() {
			if err := c.spill(); err != nil {
				return 0, err
			}
		}
		n := min(len(rest), c.loan.size()-len(c.tail))
		c.tail, rest = append(c.tail, rest[:n]...), rest[n:]
	}
	if c.tooLarge() && c.caller == nil {
		return 0, ErrTooLarge
	}
	return len(p), nil
}

func (c *Capture) spill() error {
	c.pass()
	if !c.tooLarge() {
		if err := Commit(Step{Claim: c.claim, State: records.Running, Parts: c.divide(c.tail)}); err != nil {
			return err
		}
	}
	c.tail, c.passed = c.tail[:0], 0
	return nil
}

func (c *Capture) divide(body []byte) (parts []records.Part) {
	for data := range slices.Chunk(body, PartSize) {
		c.parts++
		parts = append(parts, records.Part{Number: c.parts, Data: data})
	}
	return parts
}

// Close gives back the capture's memory, once its outcome is stored and delivered.
func (c *Capture) Close() { c.loan.repay() }

// pass gives the caller all that it has not had.
func (c *Capture) pass() {
	if c.caller == nil {
		return
	}
	if !c.started {
		c.started = true
		merge(c.caller.Header(), c.sent)
		c.caller.WriteHeader(c.status)
	}
	if rest := c.tail[c.passed:]; len(rest) > 0 {
		if _, err := c.caller.Write(rest); err != nil {
			c.caller = nil
		}
	}
	c.passed = len(c.tail)
}

// Flush implements http.Flusher. The last event of a stream and the stream's end
// tend to come together, so it lingers: that event then waits for the disk too.
func (c *Capture) Flush() {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.begin(http.StatusOK)
	if c.timer == nil && c.caller != nil {
		c.timer = time.AfterFunc(linger, c.flush)
	}
}

func (c *Capture) flush() {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.timer = nil; c.closed || c.size == c.length {
		return
	}
	if c.pass(); c.caller != nil {
		_ = http.NewResponseController(c.caller).Flush()
	}
}

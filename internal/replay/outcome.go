package replay

import (
	"net/http"
	"strings"
	"time"

	"github.com/weir/weir/internal/records"
	"github.com/weir/weir/internal/reply"
)

// An Outcome is what became of a call.
type Outcome struct {
	// State is Done, Free or Unknown.
	State records.CallState
	// Head and Parts have the rest of the upstream's reply, if that came whole and is small enough to store.
	Head     Head
	Parts    []records.Part
	TooLarge bool
	// Failure is Weir's own answer, if it has one.
	Failure *reply.Refusal
	// Broken reports that the reply was cut short.
	Broken bool
}

// A Call makes a request. It returns Weir's own answer, unwritten, if the
// request failed, and panics if the reply broke off.
type Call func(http.ResponseWriter) *reply.Refusal

// Make makes the call, which writes to c by way of w, and says what became of
// it. It returns the value of a panic, which leaves the outcome unknown.
func (c *Capture) Make(call Call, w http.ResponseWriter) (o Outcome, panicked any) {
	func() {
		defer func() { panicked = recover() }()
		o.Failure = call(w)
	}()
	c.mu.Lock()
	defer c.mu.Unlock()
	c.closed = true
	if o.Failure != nil {
		if o.State = records.Free; o.Failure.Sent {
			o.State = records.Unknown
		}
		return o, nil
	}
	answered := c.status != 0
	c.begin(http.StatusOK)
	o.State, o.TooLarge = c.state(), c.tooLarge()
	// A handler that is stopped may return as if it had finished.
	o.Broken = panicked != nil || c.size < c.length || c.claim.ctx.Err() != nil && (!answered || c.size != c.length)
	switch {
	case o.Broken && o.State == records.Done && !o.TooLarge:
		o.State = records.Unknown
	case !o.Broken && !o.TooLarge:
		whole := max(len(c.tail)-1, 0) / PartSize * PartSize
		o.Parts = c.divide(c.tail[:whole])
		o.Head = Head{Status: c.status, Header: storedHeader(c.sent), Trailer: storedHeader(c.trailer()), Tail: c.tail[whole:]}
	}
	return o, panicked
}

func (c *Capture) trailer() (t http.Header) {
	add := func(name string, values []string) {
		if t == nil {
			t = http.Header{}
		}
		t[name] = values
	}
	for _, list := range c.sent["Trailer"] {
		for name := range strings.SplitSeq(list, ",") {
			name = http.CanonicalHeaderKey(strings.TrimSpace(name))
			add(name, c.header[name])
		}
	}
	for name, values := range c.header {
		if name, ok := strings.CutPrefix(name, http.TrailerPrefix); ok {
			add(http.CanonicalHeaderKey(name), values)
		}
	}
	return t
}

// Serve makes a claimed call, ends the claim, and only then lets the caller have
// the end of the reply. It returns a refusal if that is the answer, unwritten.
func (c *Claim) Serve(w http.ResponseWriter, call Call) *reply.Refusal {
	capture := c.Capture(w)
	defer capture.Close()
	o, panicked := capture.Make(call, capture)
	step := Step{Claim: c, State: o.State}
	switch o.State {
	case records.Done:
		step.Head, step.Parts = &o.Head, o.Parts
	case records.Unknown:
		c.ledger.log.Warn("idempotency: the outcome of a call is unknown", "record", c.id, "route", c.terms.Route)
	}
	lost := Commit(step) != nil
	cut := o.Broken || lost && o.State == records.Done
	switch {
	case panicked != nil && panicked != http.ErrAbortHandler: //nolint:errorlint // as net/http compares it
		panic(panicked)
	case o.Failure != nil:
		return o.Failure
	case cut && capture.started:
		panic(http.ErrAbortHandler)
	case cut && o.State == records.Free:
		return &reply.Refusal{Code: reply.UpstreamFailed, Detail: "The upstream refused the request, and then broke off.", RetryAfter: time.Second}
	case cut || o.State == records.Unknown && !c.terms.Rerun:
		return c.Unknown()
	}
	setTrailer(w.Header(), capture.trailer())
	capture.pass()
	return nil
}

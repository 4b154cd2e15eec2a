// Package runs makes a call in the background, and lets its owner follow it from any node.
//
// A run is a record of package replay under a random name, its id. If the
// upstream answers with an event stream, each event is a part of the record, or
// several, and is on disk before any follower sees it. An event's id follows from
// its parts' numbers, so ids mean the same on every node and after every restart. The
// first event and the last are not stored: they are read off the record's head.
//
// If the request has an idempotency key, the key's own record names the run.
// The two are held together and end in one transaction. They are apart so that
// a key can be freed, and start another run, while the first can still be read.
package runs

import (
	"cmp"
	"context"
	"crypto/rand"
	"encoding/hex"
	"encoding/json"
	"errors"
	"fmt"
	"log/slog"
	"net/http"
	"runtime/debug"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/weir/weir/internal/clock"
	"github.com/weir/weir/internal/records"
	"github.com/weir/weir/internal/replay"
	"github.com/weir/weir/internal/reply"
)

const (
	idPrefix = "run_"
	idBytes  = 16
	// cancelPoll is how often a run looks whether it has been cancelled.
	cancelPoll = 250 * time.Millisecond
	preference = "respond-async"
)

var errCancelled = errors.New("the run was cancelled")

// An Origin is the request that started a run, as far as routes go.
type Origin struct {
	Method, Host string
	// URI is bytes because JSON would mend a string that is not UTF-8.
	URI []byte
}

// A note is what a run's record says of it, beside the reply.
type note struct {
	Owner   []byte
	Origin  Origin
	Created time.Time
	// Events reports that the parts are events, not pieces of a body.
	Events    bool     `json:",omitempty"`
	Cancelled bool     `json:",omitempty"`
	Error     *failure `json:",omitempty"`
}

func (n *note) in(h replay.Head) *replay.Head {
	h.Note, _ = json.Marshal(n) // it cannot fail
	return &h
}

func nameOf(id string) replay.Name { return replay.NameOf("run", id) }

// Preferred reports whether a request's Prefer header (RFC 7240) asks for a run.
func Preferred(h http.Header) bool { return slices.ContainsFunc(preferences(h), isAsync) }

// Prepare fits a request's header to a run: Weir has met its preference, and must be able to read its events.
func Prepare(h http.Header) {
	if rest := slices.DeleteFunc(preferences(h), isAsync); len(rest) > 0 {
		h.Set("Prefer", strings.TrimSpace(strings.Join(rest, ",")))
	} else {
		h.Del("Prefer")
	}
	h.Set("Accept-Encoding", "identity")
}

func preferences(h http.Header) []string {
	if len(h["Prefer"]) == 0 {
		return nil
	}
	return strings.Split(strings.Join(h["Prefer"], ","), ",")
}

func isAsync(item string) bool {
	name, _, _ := strings.Cut(item, ";")
	return strings.EqualFold(strings.TrimSpace(name), preference)
}

// A Run is a call that has been accepted.
type Run struct {
	id         string
	ledger     *replay.Ledger
	terms      replay.Terms
	claim, key *replay.Claim
	note       note
}

// Accept puts a new run on disk. key is the claim on the request's idempotency
// key, or nil. Unless Accept refuses, the run has the key, and must be executed.
func Accept(l *replay.Ledger, r *http.Request, owner replay.Name, terms replay.Terms, key *replay.Claim) (*Run, *reply.Refusal) {
	var random [idBytes]byte
	_, _ = rand.Read(random[:])
	terms.Tenant, terms.Route = "", "" // a run is not an operator's to release
	run := &Run{
		id: idPrefix + hex.EncodeToString(random[:]), ledger: l, terms: terms, key: key,
		note: note{Owner: owner[:], Origin: Origin{r.Method, r.Host, []byte(r.URL.RequestURI())}, Created: time.Now().UTC().Truncate(time.Millisecond)},
	}
	// A run has no caller from the start.
	gone, leave := context.WithCancel(r.Context())
	leave()
	var refusal *reply.Refusal
	if run.claim, refusal = l.Begin(gone, nameOf(run.id), terms, run.note.in(replay.Head{})); run.claim == nil {
		return nil, cmp.Or(refusal, unavailable())
	}
	if key != nil && replay.Commit(replay.Step{Claim: key, State: records.Running, Head: &replay.Head{Run: run.id}}) != nil {
		run.claim.Free()
		return nil, unavailable()
	}
	return run, nil
}

func unavailable() *reply.Refusal {
	return &reply.Refusal{Code: reply.LimiterUnavailable, Detail: "The store of runs cannot be reached.", RetryAfter: time.Second}
}

// Context is for the run's call.
func (r *Run) Context() context.Context { return r.claim.Context() }

// Acknowledge answers the request that started the run.
func (r *Run) Acknowledge(w http.ResponseWriter, prefix string) {
	acknowledge(w, acceptance{ID: r.id, Status: running, Links: linksOf(prefix, r.id)})
}

// Execute makes the call, and records how it ended.
func (r *Run) Execute(call replay.Call, log *slog.Logger) {
	go r.heedCancel()
	w := &writer{Capture: r.claim.Capture(nil), run: r}
	defer w.Close()
	o, panicked := w.Make(func(rw http.ResponseWriter) *reply.Refusal {
		defer func() {
			if p := recover(); p != nil {
				if p != http.ErrAbortHandler { //nolint:errorlint // as net/http compares it
					log.Error("runs: the handler panicked", "panic", p, "stack", string(debug.Stack()))
				}
				panic(http.ErrAbortHandler)
			}
		}()
		return call(rw)
	}, w)
	if panicked == nil && !o.Broken {
		w.finish()
	}
	keyState := r.judge(&o, w.err)
	steps := []replay.Step{{Claim: r.claim, State: records.Done, Head: r.note.in(o.Head), Parts: o.Parts}}
	if r.key != nil {
		steps = append(steps, replay.Step{Claim: r.key, State: keyState})
	}
	_ = replay.Commit(steps...) // it logs a failure, after which the run reads as unknown
}

// judge notes how the run ended, and returns the state that this leaves its key in.
func (r *Run) judge(o *replay.Outcome, writing error) records.CallState {
	stopped := context.Cause(r.claim.Context())
	switch status := o.Head.Status; {
	case o.TooLarge || errors.Is(writing, replay.ErrTooLarge):
		o.Head, r.note.Error = replay.Head{}, &failure{Code: reply.ReplyNotStored, Detail: "The upstream's reply was too large to keep: it passed sizes.stored_reply, or an event's name passed 1 KiB."}
		return records.Done
	case status == 0 && errors.Is(stopped, errCancelled):
		r.note.Cancelled = true
		return records.Done
	case o.State == records.Unknown:
		r.note.Error = lost()
		if r.note.Error.Retryable = r.terms.Rerun; r.key != nil && !r.terms.Rerun {
			r.note.Error.Detail = r.key.Unknown().Detail
		}
	case status == 0:
		r.note.Error = &failure{Code: reply.UpstreamFailed, Detail: "The upstream did not take the call.", Retryable: true, RetryAfterMs: 1000}
	case status >= http.StatusBadRequest:
		r.note.Error = &failure{Code: "upstream_error", Detail: fmt.Sprintf("The upstream answered %d.", status)}
		if o.State == records.Free {
			r.note.Error.Retryable, r.note.Error.RetryAfterMs = true, retryAfter(o.Head.Header).Milliseconds()
		}
	}
	return o.State
}

func retryAfter(h http.Header) time.Duration {
	seconds, _ := strconv.ParseInt(h.Get("Retry-After"), 10, 32)
	wait := time.Duration(seconds) * time.Second
	if at, err := http.ParseTime(h.Get("Retry-After")); err == nil {
		wait = time.Until(at)
	}
	return max(wait, time.Second)
}

// heedCancel stops the call when any node has marked the run as cancelled.
func (r *Run) heedCancel() {
	for ctx := r.claim.Context(); ; {
		// On a common beat, so that all runs share a query.
		if clock.Sleep(ctx, time.Until(time.Now().Truncate(cancelPoll).Add(cancelPoll))) != nil {
			return
		}
		if record, _ := r.ledger.Find(nameOf(r.id)); record != nil && record.Cancelled {
			r.claim.Stop(errCancelled)
		}
	}
}

package runs

import (
	"bytes"
	"context"
	"encoding/hex"
	"encoding/json"
	"io"
	"net/http"
	"strings"
	"time"

	"github.com/weir/weir/internal/records"
	"github.com/weir/weir/internal/replay"
	"github.com/weir/weir/internal/reply"
)

// The statuses of a run.
const (
	running   = "running"
	completed = "completed"
	failed    = "failed"
	cancelled = "cancelled"
)

// cancelWait is how long a cancellation waits, so that its answer can mostly say "cancelled".
const cancelWait = 2 * time.Second

type links struct {
	Self   string `json:"self"`
	Events string `json:"events"`
}

func linksOf(prefix, id string) links { return links{prefix + "/" + id, prefix + "/" + id + "/events"} }

type acceptance struct {
	ID       string `json:"id"`
	Status   string `json:"status"`
	Replayed bool   `json:"replayed"`
	Links    links  `json:"links"`
}

func (a acceptance) write(w io.Writer) error { return json.NewEncoder(w).Encode(a) }

type failure struct {
	Code         reply.Code `json:"code"`
	Detail       string     `json:"detail"`
	Retryable    bool       `json:"retryable"`
	RetryAfterMs int64      `json:"retryAfterMs,omitempty"`
}

func lost() *failure {
	return &failure{Code: reply.OutcomeUnknown, Detail: "The run broke off. It may or may not have had its effect."}
}

// NotFound answers for a run that does not exist, has expired, or is somebody else's.
func NotFound() *reply.Refusal {
	return &reply.Refusal{Code: reply.NoRoute, Detail: "There is no such run."}
}

// A View is a run as it stood when it was read.
type View struct {
	id, prefix string
	ledger     *replay.Ledger
	record     *replay.Record
	note       note
}

// Find reads a run, or returns nil twice if there is none. prefix is the path under which runs are served.
func Find(l *replay.Ledger, prefix, id string) (*View, *reply.Refusal) {
	if random, err := hex.DecodeString(strings.TrimPrefix(id, idPrefix)); err != nil || len(random) != idBytes {
		return nil, nil
	}
	record, refusal := l.Find(nameOf(id))
	if refusal != nil || record.State == records.Free {
		return nil, refusal
	}
	v := &View{id: id, prefix: prefix, ledger: l}
	return v, v.update(record, nil)
}

// update takes a later reading of the record.
func (v *View) update(record *replay.Record, refusal *reply.Refusal) *reply.Refusal {
	if refusal == nil && record.State == records.Lapsed {
		// Whoever is told that a run has failed must never see it go on.
		record, refusal = record.Abandon(context.Background())
	}
	switch {
	case refusal != nil || record == v.record:
		return refusal
	case record.State == records.Free:
		return NotFound()
	case json.Unmarshal(record.Note, &v.note) != nil:
		return unavailable()
	}
	v.record = record
	return nil
}

// Origin is the request that started the run.
func (v *View) Origin() Origin { return v.note.Origin }

// OwnedBy reports whether the run is that caller's.
func (v *View) OwnedBy(owner replay.Name) bool { return bytes.Equal(v.note.Owner, owner[:]) }

func (v *View) status() string {
	switch state := v.record.State; {
	case state == records.Running || state == records.Lapsed:
		return running
	case v.note.Cancelled:
		return cancelled
	case state == records.Unknown || v.note.Error != nil:
		return failed
	}
	return completed
}

// Acknowledge answers a repeat of the request that started the run.
func (v *View) Acknowledge(w http.ResponseWriter) {
	a := acceptance{ID: v.id, Status: v.status(), Replayed: true, Links: linksOf(v.prefix, v.id)}
	a.Links.Events += "?replayed=true" // so that the stream's first event can say so too
	acknowledge(w, a)
}

func acknowledge(w http.ResponseWriter, a acceptance) {
	w.Header().Set("Location", a.Links.Self)
	w.Header().Set("Preference-Applied", preference)
	beginJSON(w, http.StatusAccepted)
	_ = a.write(w) // a caller that has gone cannot be told
}

func beginJSON(w http.ResponseWriter, status int) {
	w.Header().Set("Content-Type", "application/json")
	w.Header().Set("Cache-Control", "no-store")
	w.WriteHeader(status)
}

// Serve answers one of the run's URLs. rest is the path after the id. A refusal is returned unwritten.
func (v *View) Serve(w http.ResponseWriter, r *http.Request, rest string) *reply.Refusal {
	method, known := map[string]string{"": http.MethodGet, "events": http.MethodGet, "result": http.MethodGet, "cancel": http.MethodPost}[rest]
	switch {
	case !known:
		return &reply.Refusal{Code: reply.NoRoute, Detail: "Under a run there are only events, result and cancel."}
	case r.Method != method:
		w.Header().Set("Allow", method)
		return &reply.Refusal{Code: reply.InvalidRequest, Status: http.StatusMethodNotAllowed, Detail: "Use " + method + " here."}
	case rest == "events":
		return v.follow(w, r)
	case rest == "result" && v.record.Status == 0:
		return &reply.Refusal{Code: reply.NoRoute, Detail: "The run has no result; its status is " + v.status() + "."}
	case rest == "result":
		v.record.Header = withoutCaching(v.record.Header)
		return v.record.Replay(w, r)
	case rest == "cancel":
		if refusal := v.cancel(r.Context()); refusal != nil {
			return refusal
		}
	}
	report, refusal := v.report(r.Context())
	if refusal != nil {
		return refusal
	}
	defer report.close()
	if beginJSON(w, http.StatusOK); report.write(w) != nil {
		panic(http.ErrAbortHandler) // the caller must not take a part for the whole
	}
	return nil
}

// withoutCaching keeps a reply to a POST out of shared caches, now that it answers a GET.
func withoutCaching(h http.Header) http.Header {
	if h == nil {
		h = http.Header{}
	}
	h.Set("Cache-Control", "no-store")
	return h
}

func (v *View) cancel(ctx context.Context) *reply.Refusal {
	if v.status() != running {
		return nil
	}
	ctx, stop := context.WithTimeout(ctx, cancelWait)
	defer stop()
	refusal := v.update(v.record.Cancel(ctx))
	for refusal == nil && v.status() == running && ctx.Err() == nil {
		refusal = v.update(v.record.Await(ctx, followPoll))
	}
	return refusal
}

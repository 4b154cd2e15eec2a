package runs

import (
	"net/http"

	"github.com/weir/weir/internal/coding"
	"github.com/weir/weir/internal/records"
	"github.com/weir/weir/internal/replay"
)

// A writer stores a run's reply: an event stream event by event, and anything else as a body.
type writer struct {
	*replay.Capture
	run    *Run
	began  bool
	events *splitter // nil unless the reply is an event stream
	stored int64
	err    error
}

func (w *writer) WriteHeader(status int) {
	if h := w.Header(); !w.began && status >= http.StatusOK {
		w.began = true
		compressed, err := coding.Of(h["Content-Encoding"])
		if status < http.StatusMultipleChoices && replay.MediaType(h) == "text/event-stream" && compressed == "" && err == nil {
			w.events = &splitter{}
			h.Del("Content-Length")
		}
	}
	w.Capture.WriteHeader(status)
}

func (w *writer) Flush() { w.WriteHeader(http.StatusOK) }

func (w *writer) Write(p []byte) (int, error) {
	if w.WriteHeader(http.StatusOK); w.events == nil {
		return w.Capture.Write(p)
	}
	const step = replay.PartSize
	for rest := p; len(rest) > 0 && w.err == nil; rest = rest[min(step, len(rest)):] {
		w.store(w.events.split(rest[:min(step, len(rest))]))
	}
	if w.err != nil {
		return 0, w.err
	}
	return len(p), nil
}

// finish keeps a last event that the upstream did not close with a blank line.
func (w *writer) finish() {
	if w.events != nil && w.err == nil {
		w.store(w.events.split([]byte("\n\n")))
	}
}

func (w *writer) store(parts []records.Part) {
	for _, part := range parts {
		w.stored += int64(len(part.Data)) + replay.PartCost
	}
	if w.stored > w.run.terms.Sizes.StoredReply || w.events.overlong {
		w.err = replay.ErrTooLarge
	} else if len(parts) > 0 {
		step := replay.Step{Claim: w.run.claim, State: records.Running, Parts: parts}
		if note := &w.run.note; !note.Events {
			note.Events = true
			step.Head = note.in(replay.Head{})
		}
		w.err = replay.Commit(step)
	}
}

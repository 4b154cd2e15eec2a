package runs

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"net/http"
	"strconv"
	"time"

	"github.com/weir/weir/internal/reply"
)

const (
	// followPoll is how often a follower looks for the events of a run on another node.
	followPoll = 25 * time.Millisecond
	heartbeat  = 10 * time.Second
)

// follow streams the events after Last-Event-ID. If the store fails or the node
// shuts down, the stream ends with no terminal event, and the follower resumes.
func (v *View) follow(w http.ResponseWriter, r *http.Request) *reply.Refusal {
	seen, ok := lastEventID(r.Header)
	if !ok || v.status() == running && seen > v.lastID() {
		return reply.Invalid("Last-Event-ID must be the id of an event of this run.")
	}
	if v.status() != running && seen > v.lastID() {
		w.WriteHeader(http.StatusNoContent) // this tells a browser not to reconnect
		return nil
	}
	if refusal := v.ledger.Follow(); refusal != nil {
		return refusal
	}
	defer v.ledger.Unfollow()
	ctx, stop := context.WithCancel(r.Context())
	defer stop()
	defer context.AfterFunc(v.ledger.Drained(), stop)()

	w.Header().Set("Content-Type", "text/event-stream")
	w.Header().Set("Cache-Control", "no-store")
	w.Header().Set("X-Accel-Buffering", "no") // or nginx would hold the events back
	w.WriteHeader(http.StatusOK)
	if seen == 0 {
		seen++
		a := acceptance{ID: v.id, Status: running, Replayed: r.URL.Query().Get("replayed") == "true", Links: linksOf(v.prefix, v.id)}
		writeEvent(w, seen, accepted, a.write)
	}
	for lastLook := false; v.catchUp(w, &seen) == nil; {
		if v.status() != running {
			if report, refusal := v.report(context.WithoutCancel(ctx)); refusal == nil {
				writeEvent(w, seen+1, terminalPrefix+report.Status, report.write)
				report.close()
			}
			break
		}
		if _ = http.NewResponseController(w).Flush(); lastLook {
			break
		}
		// The last look begins after the drain has ended, so it cannot miss the end of a run that was seen out.
		if lastLook = ctx.Err() != nil; !v.awaitNews(ctx, w) {
			break
		}
	}
	return nil
}

// lastEventID is 0 for a follower that has seen nothing.
func lastEventID(h http.Header) (id int64, ok bool) {
	seen, err := strconv.ParseUint(cmp.Or(h.Get("Last-Event-Id"), "0"), 10, 63)
	return int64(seen), err == nil
}

// lastID is the id of the last event so far, not counting the terminal one.
func (v *View) lastID() int64 {
	if !v.note.Events {
		return 1
	}
	return 1 + v.record.Parts/stride
}

func (v *View) catchUp(w io.Writer, seen *int64) error {
	if *seen >= v.lastID() {
		return nil
	}
	parts := v.record.ReadParts((*seen-1)*stride, (v.lastID()-1)*stride)
	defer parts.Close()
	for between := true; *seen < v.lastID(); {
		part, err := parts.Next()
		if err != nil {
			return err
		}
		if between {
			_, _ = fmt.Fprintf(w, "id: %d\n", *seen+1) // the next write fails too
		}
		if _, err := w.Write(part.Data); err != nil {
			return err
		}
		if between = part.Number%stride == 0; between {
			*seen++
		}
	}
	return nil
}

// awaitNews waits for an event or the end, and sends a heartbeat if neither comes.
func (v *View) awaitNews(ctx context.Context, w io.Writer) bool {
	quiet, stop := context.WithTimeout(ctx, heartbeat)
	defer stop()
	for last := v.lastID(); v.lastID() == last && v.status() == running; {
		if quiet.Err() != nil {
			_, err := io.WriteString(w, ": heartbeat\n\n")
			// One more look, so that a run that a drain has seen out still gets its terminal event.
			return err == nil && v.update(v.record.Again()) == nil
		}
		if v.update(v.record.Await(quiet, followPoll)) != nil {
			return false
		}
	}
	return true
}

// writeEvent leaves an event unfinished if its data is, so that the follower drops it.
func writeEvent(w io.Writer, id int64, name string, line func(io.Writer) error) {
	if _, _ = fmt.Fprintf(w, "id: %d\nevent: %s\ndata: ", id, name); line(w) == nil {
		_, _ = io.WriteString(w, "\n")
	}
}

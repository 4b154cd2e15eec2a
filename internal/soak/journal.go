//go:build linux

package main

import (
	"context"
	"sync"
	"time"

	"github.com/weir/weir/internal/soak/history"
)

// A journal is the history while callers, the upstream and faults are writing it.
type journal struct {
	mu      sync.Mutex
	history history.History
	// scripts tell the upstream what to do with each call, by ID.
	scripts []script
}

// note gives f the history to itself.
func (j *journal) note(f func(*history.History)) {
	j.mu.Lock()
	defer j.mu.Unlock()
	f(&j.history)
}

// open gives a call its ID. Its caller may go on writing to it, but for its visits.
func (j *journal) open(c *history.Call, s script) {
	j.note(func(h *history.History) {
		c.ID = len(h.Calls)
		h.Calls, j.scripts = append(h.Calls, c), append(j.scripts, s)
	})
}

// arrive records that a call reached the upstream. It returns the call's script, and a function that rewrites the visit.
func (j *journal) arrive(id int, v history.Visit) (s script, update func(history.Visit)) {
	j.note(func(h *history.History) {
		c := h.Calls[id]
		at := len(c.Visits)
		s, c.Visits = j.scripts[id], append(c.Visits, v)
		update = func(v history.Visit) { j.note(func(*history.History) { c.Visits[at] = v }) }
	})
	return s, update
}

// cut reports whether the gateway has left the upstream in the middle of a call.
func (j *journal) cut(c *history.Call) (cut bool) {
	j.note(func(*history.History) { cut = len(c.Visits) > 0 && c.Visits[0].Cut })
	return cut
}

// noteStalls records each time that the machine keeps the soak waiting for long enough to pass for an outage.
func (j *journal) noteStalls(ctx context.Context) {
	const tick = 50 * time.Millisecond
	for last := time.Now(); sleep(ctx, tick); {
		span := history.Span{Began: last, Ended: time.Now()}
		if last = span.Ended; span.Length() > storeTimeout/2 {
			j.note(func(h *history.History) { h.Stalls = append(h.Stalls, span) })
		}
	}
}

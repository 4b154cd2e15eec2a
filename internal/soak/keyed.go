//go:build linux

package main

import (
	"bufio"
	"encoding/json/v2"
	"fmt"
	"io"
	"net/http"
	"strings"
	"time"

	"github.com/weir/weir/internal/soak/history"
)

const retryPause = 500 * time.Millisecond

// order sends one key to two nodes at once, and to any node again some seconds later.
func (t turn) order() {
	s := script{work: t.upTo(300 * time.Millisecond), padding: t.IntN(4000)}
	upload := t.IntN(500)
	switch t.IntN(10) {
	case 0:
		s.padding = 150 << 10 // stored in parts
	case 1:
		s.events, s.gap = 4, 100*time.Millisecond
	case 2:
		upload = 100 << 10 // waits in data_dir
	}
	holder := pick(t, keyHolders)
	attempt := func(after time.Duration) func() {
		r := t.request(history.Order, holder, s)
		r.key, r.upload = fmt.Sprint("order-", t.n), upload
		return func() {
			if sleep(t.load, after) {
				t.insist(r)
			}
		}
	}
	together(attempt(0), attempt(t.upTo(s.work)*time.Duration(t.IntN(2))), attempt(t.upTo(10*time.Second)))
}

// insist sends a keyed request from node to node, a few times, until it has an answer that is final.
func (f *fleet) insist(r request) (c *history.Call) {
	for end := time.Now().Add(10 * retryPause); ; r.node, r.leave = (r.node+1)%nodeCount, 0 {
		c = f.send(f, r)
		final := c.Err == "" && c.Status != http.StatusTooManyRequests && c.Status != http.StatusServiceUnavailable
		if final || time.Now().After(end) || !sleep(f, retryPause) {
			return c
		}
	}
}

// run has two callers start the same run, and each follow it on any node.
func (t turn) run() {
	s := script{work: t.upTo(100 * time.Millisecond), events: 3 + t.IntN(8), gap: 150 * time.Millisecond}
	view := history.Run{Began: time.Now(), Key: fmt.Sprint("run-", t.n)}
	for i := range s.events {
		view.Want = append(view.Want, eventData(view.Key, i))
	}
	holder := pick(t, keyHolders)
	caller := func() func() {
		view, r, node := view, t.request(history.Start, holder, s), t.IntN(nodeCount)
		r.key, r.header = view.Key, http.Header{"Prefer": {"respond-async"}}
		var accepted struct {
			ID string `json:"id"`
		}
		r.read = func(_ *history.Call, body io.Reader) error { return json.UnmarshalRead(body, &accepted) }
		return func() {
			if t.insist(r).Served() {
				view.ID = accepted.ID
				t.follow(&view, holder, node)
				t.journal.note(func(h *history.History) { h.Runs = append(h.Runs, view) })
			}
		}
	}
	together(caller(), caller())
}

// follow reads a run's events to the last, and resumes on the next node whenever the stream is cut.
func (f *fleet) follow(run *history.Run, holder string, node int) {
	var last history.Event
	r := request{kind: history.Follow, caller: holder, node: node, get: "/v1/runs/" + run.ID + "/events"}
	r.read = func(_ *history.Call, body io.Reader) error {
		var e history.Event
		lines := bufio.NewScanner(body)
		for lines.Scan() {
			switch field, value, _ := strings.Cut(lines.Text(), ": "); {
			case field == "id":
				e.ID = value
			case field == "event":
				e.Name = value
			case field == "data":
				e.Data = value
			case lines.Text() == "" && e.ID != "":
				run.Events, last, e = append(run.Events, e), e, history.Event{}
			}
		}
		return lines.Err()
	}
	for end := time.Now().Add(patience); ; r.node = (r.node + 1) % nodeCount {
		if last.ID != "" {
			r.header = http.Header{"Last-Event-Id": {last.ID}}
		}
		f.send(f, r)
		if run.Ended = time.Now(); strings.HasPrefix(last.Name, "run.") || run.Ended.After(end) || !sleep(f, retryPause) {
			return
		}
	}
}

//go:build linux

package main

import (
	"fmt"
	"hash/crc32"
	"io"
	"net/http"
	"net/http/httptest"
	"strconv"
	"strings"
	"time"

	"github.com/weir/weir/internal/soak/history"
)

// callHeader has a call's ID, on the request and on the reply that the upstream writes for it.
const callHeader = "X-Call"

// A script is how the upstream answers a call.
type script struct {
	// work passes before the head of the reply.
	work time.Duration
	// events, if any, make the reply an event stream, with a gap after each.
	events int
	gap    time.Duration
	// padding is added to any other reply, and tokens is the cost that a reply ends with.
	padding, tokens int
}

// startUpstream returns the URL of a server that follows scripts, and records each visit.
func startUpstream(s *scope, j *journal) string {
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		id, err := strconv.Atoi(r.Header.Get(callHeader))
		if err != nil {
			return // a question about the edition
		}
		now := time.Now()
		visit := history.Visit{Began: now, Ended: now}
		script, update := j.arrive(id, visit)
		_, _ = io.Copy(io.Discard, r.Body)
		w.Header().Set(callHeader, strconv.Itoa(id))

		sum := crc32.NewIEEE()
		last, whole := script.play(w, r, io.MultiWriter(w, sum), id)
		_, _ = io.WriteString(sum, last)
		visit.Ended, visit.Sum, visit.Cut = time.Now(), sum.Sum32(), !whole
		update(visit)
		_, _ = io.WriteString(w, last)
	}))
	s.Cleanup(server.Close)
	return server.URL
}

// play writes all of the reply but its last piece, which it returns. It stops if the gateway goes away.
func (s script) play(w http.ResponseWriter, r *http.Request, body io.Writer, id int) (last string, whole bool) {
	if !sleep(r.Context(), s.work) {
		return "", false
	}
	if s.events > 0 {
		w.Header().Set("Content-Type", "text/event-stream")
		for i := range s.events {
			fmt.Fprintf(body, "event: delta\ndata: %s\n\n", eventData(r.Header.Get("Idempotency-Key"), i))
			if http.NewResponseController(w).Flush() != nil || !sleep(r.Context(), s.gap) {
				return "", false
			}
		}
		return fmt.Sprintf("event: usage\ndata: {\"tokens\":%d}\n\n", s.tokens), true
	}
	w.Header().Set("Content-Type", "application/json")
	fmt.Fprintf(body, `{"call":%d,"padding":"`, id)
	for left := s.padding; left > 0; {
		n, err := fmt.Fprint(body, strconv.Itoa(left), filler[:min(left, len(filler))])
		if left -= n; err != nil {
			return "", false
		}
	}
	return fmt.Sprintf(`","tokens":%d}`, s.tokens), true
}

var filler = strings.Repeat("weir", 8<<10)

func eventData(key string, i int) string { return fmt.Sprintf(`{"key":%q,"n":%d}`, key, i) }

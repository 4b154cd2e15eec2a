package client

import (
	"bufio"
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"strings"
	"sync"

	"github.com/weir/weir/internal/clock"
)

const (
	eventStream = "text/event-stream"
	// maxEvent is the largest event that can be resumed, or read by [Run.Events].
	maxEvent = 8 << 20
)

// An Event is one server-sent event.
type Event struct {
	// ID is the last id that the stream has given, at this event or before it.
	ID string
	// Type is the event's name, and Data its data lines joined by newlines.
	Type, Data string
}

// terminal reports whether the event is a run's last.
func (e Event) terminal() bool {
	return e.Type == "run.completed" || e.Type == "run.failed" || e.Type == "run.cancelled"
}

// An eventScanner yields whole events, each with its blank line.
type eventScanner struct {
	*bufio.Scanner
	// torn is what followed the last of them, once Scan has returned false.
	torn []byte
}

func scanEvents(r io.Reader) *eventScanner {
	var at, length int // how far the event has been searched, and how long its current line is
	var afterCR bool
	events := &eventScanner{Scanner: bufio.NewScanner(r)}
	events.Buffer(nil, maxEvent)
	events.Split(func(data []byte, _ bool) (int, []byte, error) {
		for at < len(data) {
			c, wasCR := data[at], afterCR
			at, afterCR = at+1, c == '\r'
			switch {
			case c == '\n' && wasCR:
			case c != '\n' && c != '\r':
				length++
			case length > 0:
				length = 0
			default:
				if afterCR && at < len(data) && data[at] == '\n' {
					at, afterCR = at+1, false
				}
				end := at
				at = 0
				return end, data[:end], nil
			}
		}
		events.torn = data
		return 0, nil, nil
	})
	return events
}

// parseEvent reads an event's lines. It reports whether there was any data.
func parseEvent(text []byte, lastID string) (e Event, hasData bool) {
	e.ID = lastID
	var data [][]byte
	for line := range bytes.FieldsFuncSeq(bytes.TrimPrefix(text, []byte("\xef\xbb\xbf")), func(r rune) bool { return r == '\r' || r == '\n' }) {
		name, value, _ := bytes.Cut(line, []byte(":"))
		switch value = bytes.TrimPrefix(value, []byte(" ")); string(name) {
		case "id":
			e.ID = string(value)
		case "event":
			e.Type = string(value)
		case "data":
			data = append(data, value)
		}
	}
	e.Data = string(bytes.Join(data, []byte("\n")))
	return e, data != nil
}

func resumable(req *http.Request, resp *http.Response) bool {
	return strings.HasSuffix(req.URL.Path, "/events") && (req.Method == http.MethodGet || req.Method == "") && !hasBody(req) &&
		resp.StatusCode == http.StatusOK && strings.EqualFold(mediaType(resp.Header), eventStream) && first(resp.Header, "Content-Encoding") == ""
}

// A stream is the body of an event stream. It passes on whole events only, so
// that when the connection is cut it can ask for what follows the last one.
type stream struct {
	transport *Transport
	req       *http.Request
	cancel    context.CancelFunc

	events *eventScanner
	unread []byte
	lastID string
	// numbered says that all that was passed on has an id to resume after.
	numbered bool
	// run says that the stream is a run's, which is not over before its terminal event.
	run, over bool
	// stalls counts connections since the last that brought anything.
	stalls int
	err    error

	mu   sync.Mutex
	body io.ReadCloser
}

func newStream(t *Transport, req *http.Request, body io.ReadCloser) *stream {
	ctx, cancel := context.WithCancel(req.Context())
	s := &stream{transport: t, req: req.Clone(ctx), cancel: cancel, lastID: req.Header.Get("Last-Event-ID"),
		numbered: true, run: strings.Contains(req.URL.Path, "/run_")}
	s.use(body)
	return s
}

func (s *stream) use(body io.ReadCloser) {
	s.events = scanEvents(body)
	s.mu.Lock()
	old := s.body
	s.body = body
	s.mu.Unlock()
	if old != nil {
		old.Close()
	}
	if s.req.Context().Err() != nil { // Close came first
		body.Close()
	}
}

func (s *stream) Read(p []byte) (int, error) {
	for len(s.unread) == 0 {
		switch {
		case s.err != nil:
			return 0, s.err
		case s.events.Scan():
		case s.over || s.events.Err() == nil && !s.run: // nothing will be sent again, so nothing is held back
			s.unread, s.err = s.events.torn, io.EOF
			continue
		default:
			s.err = s.resume(s.events.Err())
			continue
		}
		s.unread, s.stalls = s.events.Bytes(), 0
		e, hasData := parseEvent(s.unread, s.lastID)
		if e.ID != s.lastID || hasData {
			s.numbered = e.ID != s.lastID && e.ID != ""
		}
		s.lastID, s.over = e.ID, s.over || e.terminal()
		s.run = s.run || e.Type == "request.accepted" || e.Type == "run.accepted"
	}
	n := copy(p, s.unread)
	s.unread = s.unread[n:]
	return n, nil
}

// resume connects again after the stream stopped for cause, which is nil at a clean end.
func (s *stream) resume(cause error) error {
	switch {
	case errors.Is(cause, bufio.ErrTooLong):
		return fmt.Errorf("an event is longer than %d MiB", maxEvent>>20)
	case cause == nil:
		cause = io.ErrUnexpectedEOF
	}
	if s.stalls++; !s.numbered || s.stalls >= cmp.Or(s.transport.MaxAttempts, defaultMaxAttempts) || s.req.Context().Err() != nil {
		return cause
	}
	wait := s.transport.jittered(s.stalls)
	s.transport.tell(Wait{Request: s.req, Duration: wait, Attempt: s.stalls, Err: fmt.Errorf("the event stream was cut: %w", cause)})
	if err := clock.Sleep(s.req.Context(), wait); err != nil {
		return err
	}
	req := s.req.Clone(s.req.Context())
	if s.lastID != "" {
		req.Header.Set("Last-Event-ID", s.lastID)
	}
	resp, err := s.transport.call(req)
	if err != nil {
		return fmt.Errorf("resuming the event stream: %w", err)
	}
	if !resumable(req, resp) {
		if resp.Body.Close(); resp.StatusCode == http.StatusNoContent {
			return io.EOF
		}
		return fmt.Errorf("resuming the event stream: status %d", resp.StatusCode)
	}
	s.use(resp.Body)
	return nil
}

func (s *stream) Close() error {
	s.cancel()
	s.mu.Lock()
	body := s.body
	s.mu.Unlock()
	return body.Close()
}

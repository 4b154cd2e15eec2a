package client

import (
	"errors"
	"fmt"
	"io"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"testing"
	"testing/iotest"
	"testing/synctest"
	"time"
)

var runEvents = []Event{
	{"1", "request.accepted", `{"id":"run_1"}`}, {"2", "", "two\nlines"}, {"3", "progress", "é"}, {"4", "run.completed", `{"status":"completed"}`},
}

func eventText(events []Event, newline string) string {
	var text string
	for _, e := range events {
		text += fmt.Sprintf(": heartbeat\n\nid: %s\nevent: %s\ndata: %s\n\n", e.ID, e.Type, strings.ReplaceAll(e.Data, "\n", "\ndata: "))
	}
	return strings.ReplaceAll(text, "\n", newline)
}

func eventResponse(text string, end error) *http.Response {
	resp := canned(200, "Content-Type: text/event-stream", "")
	resp.Body, resp.ContentLength = io.NopCloser(io.MultiReader(iotest.HalfReader(strings.NewReader(text)), iotest.ErrReader(end))), -1
	return resp
}

func TestARunsEventsResumeFromACutAtAnyByte(t *testing.T) {
	for _, newline := range []string{"\n", "\r\n", "\r"} {
		for cut := range len(eventText(runEvents, newline)) {
			for _, end := range []error{io.EOF, io.ErrUnexpectedEOF} {
				synctest.Test(t, func(t *testing.T) {
					api := newAPI(func(r *http.Request, n int) (*http.Response, error) {
						after, _ := strconv.Atoi(r.Header.Get("Last-Event-ID"))
						switch {
						case r.Header.Get("Authorization") != "secret":
							return canned(404, "", ""), nil
						case n == 0:
							return canned(202, "Location: /v1/runs/run_1", "{}"), nil
						case r.Method != http.MethodGet || r.Header.Get(keyHeader) != "":
							return nil, errors.New("posted again")
						case r.URL.Path == "/v1/runs/run_1":
							return canned(200, "", `{"status":"completed"}`), nil
						case n == 1:
							return eventResponse(eventText(runEvents, newline)[:cut], end), nil
						}
						return eventResponse(eventText(runEvents[after:], newline), io.EOF), nil
					})
					c := &http.Client{Transport: &Transport{Base: api}}
					resp, _ := c.Do(request("POST", "/v1/execute", "{}", "Authorization", "secret", keyHeader, "k"))
					run, err := Accepted(c, resp)
					if err != nil {
						t.Fatal(err)
					}
					var got []Event
					status, err := run.Wait(t.Context(), func(e Event) { got = append(got, e) })
					if err != nil || status.State != "completed" || !slices.Equal(got, runEvents) {
						t.Fatalf("cut at %d with %q and %v: %v, %q", cut, newline, end, err, got)
					}
				})
			}
		}
	}
}

func TestARunWithNoEventsIsFollowedByItsStatus(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		start := time.Now()
		c := &http.Client{Transport: &Transport{Base: newAPI(func(r *http.Request, n int) (*http.Response, error) {
			switch {
			case n == 0:
				return canned(202, "", `{"run_id":"7","links":{"self":"/v1/runs/7"}}`), nil
			case r.URL.Path != "/v1/runs/7":
				return canned(502, "", ""), nil
			case time.Since(start) < time.Minute:
				return canned(200, "", `{"status":"awaiting_approval"}`), nil
			}
			return canned(200, "", `{"status":"failed","failure":{"code":"run_outcome_unknown"}}`), nil
		})}}
		resp, _ := c.Do(request("POST", "/v1/execute", "{}"))
		run, _ := Accepted(c, resp)
		if status, err := run.Wait(t.Context(), nil); err != nil || status.State != "failed" || status.Code != "run_outcome_unknown" {
			t.Errorf("got %+v, %v", status, err)
		}
	})
}

func TestARunAtAnotherOriginIsNotFollowed(t *testing.T) {
	for _, location := range []string{"Location: //other.test/runs/1", "Location: https://api.test/runs/1", "Location: http://api.test:81/runs/1", ""} {
		resp := canned(202, location, "{}")
		resp.Request = request("POST", "/", "")
		if run, err := Accepted(nil, resp); err == nil {
			t.Errorf("%q gave %s", location, run.URL)
		}
	}
}

func TestARunsCredentialsDoNotFollowARedirectToAnotherOrigin(t *testing.T) {
	for location, want := range map[string]string{"/moved": "secret", "http://other.test/": "", "http://api.test:81/": ""} {
		api := newAPI(func(r *http.Request, n int) (*http.Response, error) {
			if n == 0 {
				return canned(307, "Location: "+location, ""), nil
			}
			if got := r.Header.Get("X-Api-Key"); got != want {
				t.Errorf("%s got the key %q", location, got)
			}
			return canned(200, "", `{"status":"completed"}`), nil
		})
		run := Run{URL: "http://api.test/runs/1", Header: http.Header{"X-Api-Key": {"secret"}}, Client: &http.Client{Transport: &Transport{Base: api}}}
		if _, err := run.Status(t.Context()); (err == nil) != (want != "") {
			t.Errorf("%s: %v", location, err)
		}
	}
}

func TestAStreamIsResumedOnlyWhereNothingWouldRepeat(t *testing.T) {
	for _, c := range []struct {
		name, method, text string
		end                error
		attempts           int
	}{
		{"events with no ids", "GET", "data: a\n\n", io.ErrUnexpectedEOF, 1},
		{"a last event with no id", "GET", "id: 1\ndata: a\n\ndata: b\n\n", io.ErrUnexpectedEOF, 1},
		{"a clean end", "GET", "id: 1\ndata: a\n\n", io.EOF, 1},
		{"a clean end with no blank line", "GET", "id: 1\ndata: a\n\ndata: b\n", io.EOF, 1},
		{"a POST", "POST", "id: 1\ndata: a\n\n", io.ErrUnexpectedEOF, 1},
		{"a server that stays broken", "GET", "id: 1\ndata: a\n\n", io.ErrUnexpectedEOF, defaultMaxAttempts},
	} {
		synctest.Test(t, func(t *testing.T) {
			api := newAPI(func(_ *http.Request, n int) (*http.Response, error) {
				if n > 0 {
					return eventResponse("", c.end), nil
				}
				return eventResponse(c.text, c.end), nil
			})
			resp := do(t, &Transport{Base: api}, request(c.method, "/events", ""))
			defer resp.Body.Close()
			if got, err := io.ReadAll(resp.Body); string(got) != c.text || (err == nil) != errors.Is(c.end, io.EOF) || len(api.seen) != c.attempts {
				t.Errorf("%s: %q, %v, after %d attempts", c.name, got, err, len(api.seen))
			}
		})
	}
}

// However a stream is cut into reads, its events are the same, and they are a prefix of its bytes.
func FuzzEvents(f *testing.F) {
	f.Add(eventText(runEvents, "\r\n"))
	f.Add("\ufeffdata\r\rid\n\n\ndata:x")
	f.Fuzz(func(t *testing.T, text string) {
		read := func(r io.Reader) (events []Event) {
			var passed []byte
			for s := scanEvents(r); s.Scan(); {
				passed = append(passed, s.Bytes()...)
				if e, hasData := parseEvent(s.Bytes(), ""); hasData {
					events = append(events, e)
				}
			}
			if !strings.HasPrefix(text, string(passed)) {
				t.Errorf("passed on %q", passed)
			}
			return events
		}
		if whole, split := read(strings.NewReader(text)), read(iotest.OneByteReader(strings.NewReader(text))); !slices.Equal(whole, split) {
			t.Errorf("%q became %q", whole, split)
		}
	})
}

func TestAStatusThatIsTooLargeIsAnErrorAndNotCutShort(t *testing.T) {
	api := always(200, "", `{"status":"completed","result":"`+strings.Repeat("x", maxEvent)+`"}`)
	run := &Run{URL: "http://api.test/runs/1", Client: &http.Client{Transport: api}}
	if status, err := run.Status(t.Context()); err == nil || !strings.Contains(err.Error(), "over 8 MiB") {
		t.Errorf("got %d bytes, %v", len(status.JSON), err)
	}
}

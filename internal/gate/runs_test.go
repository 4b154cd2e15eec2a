package gate_test

import (
	"bufio"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"reflect"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/weir/weir/internal/records"
	"github.com/weir/weir/internal/testbed"
)

const (
	plainRuns = `routes: [{match: POST /v1/execute, limits: [], idempotency: {per: [tenant]}, runs: true}]`
	taskBody  = `{"mode":"task"}`
)

func TestRuns(t *testing.T) {
	onEveryKeyedSetup(t, map[string]func(*testing.T, keyedSetup){
		"a run is accepted once, and read from any node": runLifecycle,
		"duplicates that come at once get the one run":   runDuplicates,
		"a run stays charged, and its URLs pay requests": runLimits,
		"a stream cut at every event resumes":            runResume,
		"a cancel from another node stops the call":      runCancel,
		"a failed run says whether to try again":         runFailures,
		"long events and results pass in parts":          runLong,
		"a drain waits, and then stops what is left":     runDrain,
	})
}

type runReport struct {
	ID, Status string
	Replayed   bool
	Links      struct{ Events string }
	Result     struct {
		Status int
		Body   json.RawMessage
		URL    string
	}
	Error struct {
		Code         string
		Retryable    bool
		RetryAfterMs int
	}
}

func (a keyedAnswer) run() (r runReport) {
	a.t.Helper()
	if err := json.Unmarshal([]byte(a.text), &r); err != nil {
		a.t.Errorf("%v: %s", err, a.text)
	}
	return r
}

// startRun returns the run's path.
func (f *keyedFleet) startRun(node int, query, key string) string {
	f.t.Helper()
	return f.post(node, "/v1/execute"+query, key, taskBody).expect(202, "").Header.Get("Location")
}

func (f *keyedFleet) endOfRun(node int, path string) runReport {
	f.t.Helper()
	f.get(node, path+"/events").expect(200, "")
	return f.get(node, path).expect(200, "").run()
}

// nextRunEvent gives an event's lines, joined by "|", or "" at the end of the stream.
func nextRunEvent(lines *bufio.Scanner) string {
	var event []string
	for lines.Scan() && (lines.Text() != "" || event == nil) {
		if line := lines.Text(); line != "" && line[0] != ':' {
			event = append(event, line)
		}
	}
	return strings.Join(event, "|")
}

func runLifecycle(t *testing.T, s keyedSetup) {
	finish := make(chan struct{})
	f := s.start(t, 2, "runs_prefix: /jobs\n"+plainRuns, func(w http.ResponseWriter, r *http.Request) {
		<-finish
		body, _ := io.ReadAll(r.Body)
		w.Header().Set("Content-Type", "application/json")
		w.Header().Set("Set-Cookie", "session=secret")
		w.WriteHeader(http.StatusCreated)
		fmt.Fprintf(w, "{\n\"got\": %s, \"prefer\": %q}", body, r.Header.Get("Prefer"))
	})
	first := f.post(0, "/v1/execute", "k", `{"n":1}`, "Prefer", "respond-async", "X-Version", "2").expect(202, "")
	path := first.Header.Get("Location")
	if r := first.run(); path != "/jobs/"+r.ID || r.Status != "running" || r.Replayed {
		t.Errorf("got %s at %s", first.text, path)
	}
	again := f.post(1, "/v1/execute", "k", `{"n":1}`, "X-Version", "2").expect(202, "replayed")
	if r := again.run(); again.Header.Get("Location") != path || !r.Replayed || f.get(1, path).run().Status != "running" {
		t.Errorf("got %s", again.text)
	}
	f.get(1, path+"/result").expect(404, "no_route")
	for _, rest := range []string{"", "/events", "/result"} {
		f.get(1, path+rest, "X-Tenant", "other").expect(404, "no_route")
		f.get(1, path+rest, "X-User", "colleague").expect(404, "no_route")
	}
	f.post(1, path+"/cancel", "", "", "X-Tenant", "other").expect(404, "no_route")
	f.get(1, path, "X-Tenant", "").expect(400, "invalid_request")
	f.get(1, path+"/cancel").expect(405, "invalid_request")
	f.get(1, path+"/events", "Last-Event-ID", "5").expect(400, "invalid_request")
	f.get(1, "/jobs/run_"+strings.Repeat("0", 32)).expect(404, "no_route")
	f.get(1, "/jobs/nonsense").expect(404, "no_route")

	close(finish)
	r := f.endOfRun(1, path)
	if r.Status != "completed" || r.Result.Status != 201 || string(r.Result.Body) != `{"got":{"n":1},"prefer":""}` {
		t.Errorf("got %+v", r)
	}
	if raw := f.get(0, r.Result.URL).expect(201, ""); !strings.HasPrefix(raw.text, "{\n") || raw.Header.Get("Set-Cookie") != "" {
		t.Errorf("got %v %q", raw.Header, raw.text)
	}
	if got := f.post(0, "/v1/execute", "k", `{"n":1}`, "X-Version", "2").expect(202, "replayed").run().Status; got != "completed" {
		t.Errorf("got %s", got)
	}
	for _, a := range []keyedAnswer{first, again} {
		if text := f.get(0, a.run().Links.Events).text; strings.Contains(text, `"replayed":true`) != a.run().Replayed {
			t.Errorf("after %s: got %s", a.text, text)
		}
	}
	f.expectCalls(1)
	if text := f.post(0, "/v1/execute", "", `{"mode":"turn"}`).expect(201, "").text; !strings.Contains(text, `{"mode":"turn"}`) {
		t.Errorf("got %s", text)
	}
}

// slowToAccept is a store that holds back a run's own claim, which follows that of its key.
type slowToAccept struct {
	records.Store
	reached, proceed chan struct{}
}

func (s slowToAccept) WriteCalls(ctx context.Context, writes []records.CallWrite) ([]records.Written, error) {
	if writes[0].Claim && writes[0].Route == "" {
		close(s.reached)
		<-s.proceed
	}
	return s.Store.WriteCalls(ctx, writes)
}

func runDuplicates(t *testing.T, s keyedSetup) {
	var finds atomic.Int64
	reached, proceed, finish := make(chan struct{}), make(chan struct{}), make(chan struct{})
	s.wrap = func(store records.Store) records.Store {
		return slowToAccept{countedFinds{store, &finds}, reached, proceed}
	}
	f := s.start(t, 2, plainRuns, func(http.ResponseWriter, *http.Request) { <-finish })
	defer close(finish)
	var callers sync.WaitGroup
	var path string
	callers.Go(func() { path = f.startRun(0, "", "k") })
	<-reached
	var again keyedAnswer
	before := finds.Load()
	callers.Go(func() { again = f.post(1, "/v1/execute", "k", taskBody) })
	testbed.Eventually(t, "the duplicate to wait", func() bool { return finds.Load() > before+1 })
	close(proceed)
	callers.Wait()
	if got := again.expect(202, "replayed").Header.Get("Location"); got != path {
		t.Errorf("got %q, want %q", got, path)
	}
}

func runLimits(t *testing.T, s keyedSetup) {
	finish := make(chan struct{})
	f := s.start(t, 1, `
limits:
  calls: {per: [tenant], window: {limit: 100, period: 1h}, on_failure: closed}
  one: {per: [tenant], concurrency: {limit: 1}, on_failure: closed}
  tokens: {per: [tenant], unit: tokens, hold: 10, window: {limit: 100, period: 1h}, on_failure: closed}
capacity: {concurrency: 1, queue: {wait: 10ms}}
routes:
  - {match: /v1/, limits: [calls]}
  - {match: POST /v1/execute, limits: [one, tokens], cost: {tokens: {json: used}}, idempotency: {per: [tenant]}, runs: true}`,
		func(w http.ResponseWriter, _ *http.Request) {
			<-finish
			w.Header().Set("Content-Type", "application/json")
			_, _ = io.WriteString(w, `{"used":95}`)
		})
	path := f.startRun(0, "", "")
	f.post(0, "/v1/execute", "k", taskBody).expect(429, "concurrency_limited")
	f.post(0, "/v1/execute", "k", taskBody, "X-Tenant", "other").expect(503, "overloaded")
	for _, want := range []string{"98", "97"} {
		if got := f.get(0, path).expect(200, "").Header.Get("X-Ratelimit-Remaining"); got != want {
			t.Errorf("%s remain, want %s", got, want)
		}
	}
	close(finish)
	f.endOfRun(0, path)
	f.post(0, "/v1/execute", "k", taskBody).expect(429, "rate_limited")
	f.post(0, "/v1/execute", "k", taskBody, "X-Tenant", "other").expect(202, "")
}

func runResume(t *testing.T, s keyedSetup) {
	const events = 8
	next := make(chan struct{}, events)
	f := s.start(t, 2, plainRuns, func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Content-Type", "text/event-stream")
		for i := range events {
			<-next
			fmt.Fprintf(w, "id: theirs\r\nevent: delta\r\ndata: %d\r\n\r\n", i)
			w.(http.Flusher).Flush()
		}
	})
	path := f.startRun(0, "", "k")
	// While the run goes on, each event comes over a new connection, from each node in turn.
	var all []string
	for id := range events + 2 {
		response := f.open(f.request(id%2, http.MethodGet, path+"/events", nil, "Last-Event-ID", strings.TrimPrefix(fmt.Sprint(id), "0")))
		if id > 0 && id <= events {
			next <- struct{}{}
		}
		all = append(all, nextRunEvent(bufio.NewScanner(response.Body)))
		response.Body.Close()
	}
	for i, event := range all {
		want := fmt.Sprintf("id: %d|event: delta|data: %d", i+1, i-1)
		switch i {
		case 0:
			want = "id: 1|event: request.accepted|data: {"
		case events + 1:
			want = fmt.Sprintf("id: %d|event: run.completed|data: {", i+1)
		}
		if !strings.HasPrefix(event, want) {
			t.Errorf("got %q, want %q", event, want)
		}
	}
	for id := range all {
		var rest []string
		lines := bufio.NewScanner(strings.NewReader(f.get(1, path+"/events", "Last-Event-ID", fmt.Sprint(id)).text))
		for event := nextRunEvent(lines); event != ""; event = nextRunEvent(lines) {
			rest = append(rest, event)
		}
		if !slices.Equal(rest, all[id:]) {
			t.Errorf("after %d: got %q", id, rest)
		}
	}
	f.get(1, path+"/events", "Last-Event-ID", fmt.Sprint(len(all))).expect(204, "")
}

func runLong(t *testing.T, s keyedSetup) {
	long := strings.Repeat("é \"quoted\" \\ \t", 50_000)
	document, _ := json.MarshalIndent([]string{long[:len(long)/2], "end"}, "", " ")
	events := []string{"event: a\ndata: " + long + "\n\n", "data: short\n\n", "data: " + long + "\n\n"}
	replies := map[string]string{
		"text/plain": long + "\r\n", "application/json": string(document), "text/csv": long + long,
		"text/event-stream": strings.Join(events, ""),
	}
	f := s.start(t, 2, plainRuns, func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("Content-Type", r.URL.RawQuery)
		_, _ = io.WriteString(w, replies[r.URL.RawQuery])
	})
	for kind, want := range map[string]any{"text/plain": long + "\r\n", "application/json": []any{long[:len(long)/2], "end"}, "text/csv": nil, "text/event-stream": nil} {
		path := f.startRun(0, "?"+kind, "")
		stream := f.get(1, path+"/events").text
		status := f.get(1, path).expect(200, "")
		var got any
		if _ = json.Unmarshal(status.run().Result.Body, &got); !reflect.DeepEqual(got, want) || f.get(1, path+"/result").text != replies[kind] {
			t.Errorf("%s: got %.200s", kind, status.text)
		}
		if strings.Count(status.text, "\n") != 1 || !strings.HasSuffix(stream, "event: run.completed\ndata: "+status.text+"\n") {
			t.Errorf("%s: the last event is not the status", kind)
		}
		if kind == "text/event-stream" {
			rest := "id: 3\n" + events[1] + "id: 4\n" + events[2] + "id: 5\n"
			if !strings.Contains(stream, "id: 2\n"+events[0]+rest) || !strings.HasPrefix(f.get(0, path+"/events", "Last-Event-ID", "2").text, rest) {
				t.Error("the events differ")
			}
		}
	}
}

func runCancel(t *testing.T, s keyedSetup) {
	reached, stopped := make(chan struct{}), make(chan struct{})
	f := s.start(t, 2, plainRuns, func(_ http.ResponseWriter, r *http.Request) {
		_, _ = io.ReadAll(r.Body)
		close(reached)
		<-r.Context().Done()
		close(stopped)
	})
	path := f.startRun(0, "", "k")
	<-reached
	f.post(1, path+"/cancel", "", "{}").expect(200, "")
	<-stopped
	if text := f.get(1, path+"/events").text; !strings.Contains(text, "id: 2\nevent: run.cancelled\n") {
		t.Errorf("got %s", text)
	}
	for _, a := range []keyedAnswer{f.post(0, path+"/cancel", "", ""), f.post(1, "/v1/execute", "k", taskBody).expect(202, "replayed")} {
		if a.run().Status != "cancelled" {
			t.Errorf("got %s", a.text)
		}
	}
	f.expectCalls(1)
}

func runFailures(t *testing.T, s keyedSetup) {
	f := s.start(t, 1, `
sizes: {stored_reply: 4KiB}
routes: [{match: POST /v1/execute, limits: [], idempotency: {per: [tenant], lease: 1m}, runs: true}]`,
		func(w http.ResponseWriter, r *http.Request) {
			switch r.URL.RawQuery {
			case "busy":
				w.Header().Set("Retry-After", "7")
				w.WriteHeader(http.StatusTooManyRequests)
			case "bad":
				http.Error(w, "no", http.StatusBadRequest)
			case "bare":
				w.WriteHeader(http.StatusServiceUnavailable)
			case "endless":
				w.Header().Set("Content-Type", "text/event-stream")
				for err := error(nil); err == nil; {
					_, err = io.WriteString(w, strings.Repeat("data: more\n\n", 10))
				}
			default:
				panic(http.ErrAbortHandler)
			}
		})
	for _, c := range []struct {
		query, code string
		wait, again int
		mark        string
	}{
		{"busy", "upstream_error", 7000, 202, ""},
		{"bad", "upstream_error", 0, 202, "replayed"},
		{"endless", "reply_not_stored", 0, 202, "replayed"},
		{"bare", "outcome_unknown", 0, 409, "outcome_unknown"},
		{"reset", "outcome_unknown", 0, 409, "outcome_unknown"},
	} {
		path := f.startRun(0, "?"+c.query, c.query)
		f.endOfRun(0, path)
		f.post(0, "/v1/execute?"+c.query, c.query, taskBody).expect(c.again, c.mark)
		if r := f.get(0, path).run(); r.Status != "failed" || r.Error.Code != c.code || r.Error.RetryAfterMs != c.wait || r.Error.Retryable != (c.wait > 0) {
			t.Errorf("%s: got %+v", c.query, r)
		}
	}
}

func runDrain(t *testing.T, s keyedSetup) {
	finish := make(chan struct{})
	var reached sync.WaitGroup
	reached.Add(2)
	f := s.start(t, 2, plainRuns, func(_ http.ResponseWriter, r *http.Request) {
		_, _ = io.ReadAll(r.Body)
		if reached.Done(); r.URL.RawQuery == "endless" {
			<-r.Context().Done()
		}
		<-finish
	})
	short, endless := f.startRun(0, "", "a"), f.startRun(0, "?endless", "b")
	reached.Wait()
	ctx, timeUp := context.WithCancel(t.Context())
	var draining sync.WaitGroup
	var drained atomic.Bool
	draining.Go(func() { _ = f.gates[0].Drain(ctx); drained.Store(true) })
	close(finish)
	if r := f.endOfRun(0, short); r.Status != "completed" || drained.Load() {
		t.Errorf("got %+v, and drained is %v", r, drained.Load())
	}
	timeUp()
	draining.Wait()
	if r := f.endOfRun(1, endless); r.Error.Code != "outcome_unknown" {
		t.Errorf("got %+v", r)
	}
}

func TestARunIsStoppedAtItsMaxTime(t *testing.T) {
	t.Parallel()
	f := keyedSetup{records: "sqlite"}.start(t, 1, `routes: [{match: /, limits: [], idempotency: {per: [tenant], lease: 4s, max_time: 1s}, runs: true}]`,
		func(_ http.ResponseWriter, r *http.Request) { <-r.Context().Done() })
	start := time.Now()
	if r := f.endOfRun(0, f.startRun(0, "", "")); r.Error.Code != "outcome_unknown" || time.Since(start) < time.Second {
		t.Errorf("got %+v after %v", r, time.Since(start))
	}
}

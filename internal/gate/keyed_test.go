package gate_test

import (
	"bufio"
	"compress/gzip"
	"context"
	"crypto/rand"
	"crypto/sha256"
	"fmt"
	"io"
	mathrand "math/rand/v2"
	"net/http"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/weir/weir/internal/records"
	"github.com/weir/weir/internal/replay"
	"github.com/weir/weir/internal/testbed"
)

const plainKeyed = `routes: [{match: /, limits: [], idempotency: {per: [tenant]}}]`

func TestKeyedCalls(t *testing.T) {
	onEveryKeyedSetup(t, map[string]func(*testing.T, keyedSetup){
		"a repeat is replayed with fresh limits and no cookie": keyedRepeat,
		"callers never see each other's replies":               keyedScopes,
		"a passing failure is not replayed":                    keyedPassingFailure,
		"the upstream's answer decides what the key does":      keyedOutcomes,
		"the call goes on when its caller hangs up":            keyedHangUp,
		"a stream is live, and replayed whole":                 keyedStream,
		"the reply is stored before the caller has all of it":  keyedDurability,
		"a compressed reply suits each caller":                 keyedCompression,
		"a reply with no type is replayed with none":           keyedUntyped,
		"large bodies and replies pass intact":                 keyedLarge,
		"a tenant's stored bytes are capped":                   keyedQuota,
		"a duplicate does not compete with its original":       keyedDuplicateLimits,
	})
}

func keyedRepeat(t *testing.T, s keyedSetup) {
	f := s.start(t, 2, `
limits: {calls: {per: [tenant], window: {limit: 10, period: 1h}, on_failure: closed}}
routes:
  - {match: /ietf, limits: [], idempotency: {per: [tenant], statuses: ietf}}
  - {match: /, limits: [calls], idempotency: {per: [tenant], required: true}}`,
		func(w http.ResponseWriter, r *http.Request) {
			w.Header().Set("Set-Cookie", "session=secret")
			w.Header().Set("Location", "/orders/1")
			w.Header().Set("Trailer", "Checksum")
			w.WriteHeader(http.StatusCreated)
			_, _ = io.Copy(w, r.Body)
			w.Header().Set("Checksum", "abc")
		})
	first := f.post(0, "/pay", "k", `{"a":1,"b":2}`).expect(201, "")
	again := f.post(1, "/pay", `"k"`, `{ "b":2, "a":1 }`).expect(201, "replayed")
	if first.Header.Get("Set-Cookie") == "" || again.Header.Get("Set-Cookie") != "" || again.Header.Get("Location") != "/orders/1" ||
		again.text != `{"a":1,"b":2}` || first.Trailer.Get("Checksum") != "abc" || again.Trailer.Get("Checksum") != "abc" {
		t.Errorf("first %v %v, then %v %v %q", first.Header, first.Trailer, again.Header, again.Trailer, again.text)
	}
	if got := f.post(0, "/pay", "k", `{"a":1,"b":2}`).Header["X-Ratelimit-Remaining"]; len(got) != 1 || got[0] != "8" {
		t.Errorf("remaining %q", got)
	}
	f.post(0, "/pay", "k", `{"a":1,"b":3}`).expect(409, "idempotency_conflict")
	f.post(0, "/pay?x=1", "k", `{"a":1,"b":2}`).expect(409, "idempotency_conflict")
	f.post(0, "/ietf", "k", `{}`).expect(422, "idempotency_conflict")
	f.post(0, "/pay", "", `{}`).expect(400, "invalid_request")
	f.expectCalls(1)
	f.get(0, "/orders/1", "Idempotency-Key", "k").expect(201, "") // as after a redirect
}

func TestAReplayAnswersItsOwnOrigin(t *testing.T) {
	t.Parallel()
	const first, second = "https://a.example.com", "https://b.example.com"
	f := keyedSetup{records: "sqlite"}.start(t, 1, "cors: {origins: ['"+first+"', '"+second+"']}\n"+plainKeyed, nil)
	want := f.post(0, "/", "k", "", "Origin", first).Header
	for origin, allowed := range map[string]string{second: second, "https://other.example.com": ""} {
		got := f.post(0, "/", "k", "", "Origin", origin).expect(200, "replayed").Header
		if got.Get("Access-Control-Allow-Origin") != allowed || len(got["Vary"]) != 1 ||
			got.Get("Access-Control-Expose-Headers") != want.Get("Access-Control-Expose-Headers") {
			t.Errorf("%s: got %v", origin, got)
		}
	}
}

// unsureOnce is a store that reports a failure for its first write, although it has made it.
type unsureOnce struct {
	records.Store
	failed atomic.Bool
}

func (s *unsureOnce) WriteCalls(ctx context.Context, writes []records.CallWrite) ([]records.Written, error) {
	written, err := s.Store.WriteCalls(ctx, writes)
	if !s.failed.Swap(true) {
		err = io.ErrUnexpectedEOF
	}
	return written, err
}

func TestAClaimWhoseAnswerWasLostLeavesTheKeyFree(t *testing.T) {
	t.Parallel()
	s := keyedSetup{records: "sqlite", wrap: func(store records.Store) records.Store { return &unsureOnce{Store: store} }}
	f := s.start(t, 1, `routes: [{match: /, limits: [], idempotency: {per: [tenant], wait: 1m, lease: 1m}}]`, nil)
	f.post(0, "/", "k", "").expect(503, "limiter_unavailable")
	f.post(0, "/", "k", "").expect(200, "")
	f.expectCalls(1)
}

// shortOfRoom is a store that takes claims, but no reply while it is full.
type shortOfRoom struct {
	records.Store
	full     *atomic.Bool
	failures *atomic.Int64
}

func (s shortOfRoom) WriteCalls(ctx context.Context, writes []records.CallWrite) ([]records.Written, error) {
	if s.full.Load() && writes[0].State == records.Done {
		s.failures.Add(1)
		return nil, records.ErrUnwritten
	}
	return s.Store.WriteCalls(ctx, writes)
}

func TestNoCallStartsWhileAReplyCannotBeStored(t *testing.T) {
	t.Parallel()
	var full atomic.Bool
	var failures atomic.Int64
	s := keyedSetup{records: "sqlite", wrap: func(store records.Store) records.Store { return shortOfRoom{store, &full, &failures} }}
	f := s.start(t, 1, `routes: [{match: /, limits: [], idempotency: {per: [tenant], lease: 1m}}]`, nil)
	f.post(0, "/", "old", "").expect(200, "")
	full.Store(true)
	var caller sync.WaitGroup
	caller.Go(func() { f.post(0, "/", "running", "").expect(200, "") })
	testbed.Eventually(t, "the reply to be tried again", func() bool { return failures.Load() > 1 })
	f.post(0, "/", "new", "").expect(503, "limiter_unavailable")
	f.post(0, "/", "old", "").expect(200, "replayed")
	full.Store(false)
	caller.Wait()
	f.post(0, "/", "new", "").expect(200, "")
	f.expectCalls(3)
}

func keyedScopes(t *testing.T, s keyedSetup) {
	f := s.start(t, 1, `
routes:
  - {match: a.example.com/, limits: [], idempotency: {per: [tenant]}}
  - {match: /, limits: [], idempotency: {per: [tenant]}}
other_hosts: allow`, nil)
	for _, who := range [][]string{{}, {"X-Tenant", "other"}, {"X-User", "ann"}, {"X-User", "bob"}, {"X-Version", "2"}} {
		first := f.post(0, "/", "k", "", who...).expect(200, "")
		if again := f.post(0, "/", "k", "", who...).expect(200, "replayed"); again.text != first.text {
			t.Errorf("%v got %q, then %q", who, first.text, again.text)
		}
	}
	f.post(0, "/", "k", "", "X-Tenant", "").expect(400, "invalid_request")
	f.post(0, "/", "k", "", "Host", "a.example.com").expect(409, "idempotency_conflict")
	f.expectCalls(5)
}

func keyedPassingFailure(t *testing.T, s keyedSetup) {
	f := s.start(t, 1, `
sizes: {stored_reply: 200KiB}
limits:
  second: {per: [tenant], window: {limit: 1, period: 2s}, on_failure: closed}
  tokens: {per: [tenant], unit: tokens, hold: 100, window: {limit: 250, period: 1h}, on_failure: closed}
routes:
  - {match: /slowly, limits: [second]}
  - {match: /model, limits: [tokens], cost: {tokens: {json: used}}}
  - {match: /, limits: [], idempotency: {per: [tenant]}}`,
		func(w http.ResponseWriter, r *http.Request) {
			switch r.URL.Path {
			case "/large":
				_, _ = w.Write(make([]byte, 1<<20))
			case "/broken":
				http.Error(w, "committed, then failed", http.StatusInternalServerError)
			default:
				w.Header().Set("Content-Type", "application/json")
				_, _ = io.WriteString(w, `{"used":100}`)
			}
		})
	spent := 0
	for f.post(0, "/slowly", fmt.Sprint("s", spent), "").StatusCode == http.StatusOK {
		spent++
	}
	time.Sleep(2 * time.Second)
	f.post(0, "/slowly", fmt.Sprint("s", spent), "").expect(200, "")

	if n := len(f.post(0, "/large", "large", "").expect(200, "").text); n != 1<<20 {
		t.Errorf("got %d bytes", n)
	}
	f.post(0, "/large", "large", "").expect(409, "reply_not_stored")
	f.post(0, "/broken", "broken", "").expect(500, "")
	f.post(0, "/broken", "broken", "").expect(500, "replayed")

	f.post(0, "/model", "a", "").expect(200, "")
	f.post(0, "/model", "a", "").expect(200, "replayed")
	f.post(0, "/model", "b", "").expect(200, "") // so the replay spent nothing
	f.post(0, "/model", "c", "").expect(429, "rate_limited")
	f.post(0, "/model", "a", "").expect(200, "replayed")
	f.expectCalls(spent + 5)
}

func keyedOutcomes(t *testing.T, s keyedSetup) {
	var seen sync.Map
	f := s.start(t, 1, `
routes:
  - {match: /rerun/, limits: [], idempotency: {per: [tenant], on_unknown: rerun}}
  - {match: /down, limits: [], upstream: "http://`+testbed.FreeAddr(t)+`"}
  - {match: /, limits: [], idempotency: {per: [tenant]}}`,
		func(w http.ResponseWriter, r *http.Request) {
			if _, again := seen.LoadOrStore(r.URL.Path, true); again {
				return
			}
			switch filepath.Base(r.URL.Path) {
			case "429":
				w.WriteHeader(http.StatusTooManyRequests)
			case "503-wait":
				w.Header().Set("Retry-After", "1")
				fallthrough
			case "503":
				w.WriteHeader(http.StatusServiceUnavailable)
			case "short":
				w.Header().Set("Content-Length", "10")
				_, _ = io.WriteString(w, "12345")
			case "reset":
				panic(http.ErrAbortHandler)
			}
		})
	for path, status := range map[string]int{"/429": 429, "/503-wait": 503, "/rerun/503": 503} {
		f.post(0, path, path, "").expect(status, "")
		f.post(0, path, path, "").expect(200, "")
		f.post(0, path, path, "").expect(200, "replayed")
	}
	// The start of this one may reach the caller before its end is missed.
	if response, err := f.client.Do(f.request(0, http.MethodPost, "/short", nil, "Idempotency-Key", "s")); err == nil {
		_, err := io.ReadAll(response.Body)
		if response.Body.Close(); err == nil && !slices.Contains([]int{http.StatusConflict, http.StatusBadGateway}, response.StatusCode) {
			t.Errorf("a short reply passed for a whole %d", response.StatusCode)
		}
	}
	f.post(0, "/short", "s", "").expect(409, "outcome_unknown")
	for _, path := range []string{"/503", "/reset"} {
		first := f.post(0, path, path, "")
		if first.StatusCode != http.StatusConflict && first.StatusCode != http.StatusBadGateway ||
			first.Header.Get("Weir-Refused") != "" || !strings.Contains(first.text, `"retryable":false`) {
			t.Errorf("%s: got %d %v %s", path, first.StatusCode, first.Header, first.text)
		}
		f.post(0, path, path, "").expect(409, "outcome_unknown")
	}
	f.post(0, "/rerun/reset", "r", "")
	f.post(0, "/rerun/reset", "r", "another").expect(409, "idempotency_conflict")
	f.post(0, "/rerun/reset", "r", "").expect(200, "")
	f.expectCalls(11)
	if s.proxy {
		f.post(0, "/down", "d", "").expect(502, "upstream_failed")
		f.post(0, "/up", "d", "").expect(200, "")
	}
}

func keyedHangUp(t *testing.T, s keyedSetup) {
	ctx, hangUp := context.WithCancel(t.Context())
	gone := make(chan struct{})
	f := s.start(t, 2, `routes: [{match: /, limits: [], idempotency: {per: [tenant], wait: 1m}}]`, func(w http.ResponseWriter, r *http.Request) {
		hangUp()
		<-gone
		time.Sleep(100 * time.Millisecond)
		if body, _ := io.ReadAll(r.Body); r.Context().Err() == nil {
			_, _ = w.Write(append(body, make([]byte, 1<<20)...))
		}
	})
	if response, err := f.client.Do(f.request(0, http.MethodPost, "/", strings.NewReader("order"), "Idempotency-Key", "k").WithContext(ctx)); err == nil {
		response.Body.Close()
		t.Error("got an answer")
	}
	close(gone)
	if text := f.post(1, "/", "k", "order").expect(200, "replayed").text; len(text) != 5+1<<20 || text[:5] != "order" {
		t.Errorf("got %d bytes", len(text))
	}
	f.expectCalls(1)
}

func keyedStream(t *testing.T, s keyedSetup) {
	got := make(chan struct{})
	f := s.start(t, 2, `routes: [{match: /, limits: [], idempotency: {per: [tenant], wait: 0s}}]`, func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Content-Type", "text/event-stream")
		for i := range 3 {
			fmt.Fprintf(w, "data: %d\n", i)
			w.(http.Flusher).Flush()
			<-got
		}
	})
	response := f.open(f.request(0, http.MethodPost, "/", nil, "Idempotency-Key", "k"))
	for lines := bufio.NewScanner(response.Body); lines.Scan(); got <- struct{}{} {
		f.post(1, "/", "k", "").expect(503, "idempotency_in_progress")
	}
	if text := f.post(1, "/", "k", "").expect(200, "replayed").text; text != "data: 0\ndata: 1\ndata: 2\n" {
		t.Errorf("got %q", text)
	}
}

// slowToFinish is a store that is held up when it is given a call's end.
type slowToFinish struct {
	records.Store
	finishing, resume chan struct{}
}

func (s slowToFinish) WriteCalls(ctx context.Context, writes []records.CallWrite) ([]records.Written, error) {
	if writes[0].State == records.Done {
		s.finishing <- struct{}{}
		<-s.resume
	}
	return s.Store.WriteCalls(ctx, writes)
}

func keyedDurability(t *testing.T, s keyedSetup) {
	slow := slowToFinish{finishing: make(chan struct{}), resume: make(chan struct{})}
	s.wrap = func(store records.Store) records.Store { slow.Store = store; return slow }
	f := s.start(t, 1, plainKeyed, func(w http.ResponseWriter, r *http.Request) {
		size, _ := strconv.Atoi(r.URL.Query().Get("size"))
		if r.URL.Path == "/sized" {
			w.Header().Set("Content-Length", strconv.Itoa(size))
		}
		_, _ = w.Write(make([]byte, size))
		w.(http.Flusher).Flush()
		time.Sleep(30 * time.Millisecond)
	})
	for _, path := range []string{"/sized?size=0", "/sized?size=9", "/sized?size=262144", "/chunked?size=9"} {
		done := make(chan struct{})
		go func() { defer close(done); f.post(0, path, path, "").expect(200, "") }()
		<-slow.finishing
		select {
		case <-done:
			t.Errorf("%s: the caller had it all", path)
		case <-time.After(100 * time.Millisecond):
		}
		slow.resume <- struct{}{}
		<-done
	}
}

func keyedCompression(t *testing.T, s keyedSetup) {
	f := s.start(t, 1, plainKeyed, func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Content-Encoding", "gzip")
		z := gzip.NewWriter(w)
		_, _ = io.WriteString(z, "the reply")
		z.Close()
	})
	packed := f.post(0, "/", "k", "", "Accept-Encoding", "gzip").text
	for accept, want := range map[string]string{"br, GZIP;q=0.5": packed, "*": packed, "": "the reply", "br": "the reply", "*, gzip; q=0": "the reply"} {
		again := f.post(0, "/", "k", "", "Accept-Encoding", accept).expect(200, "replayed")
		if again.text != want || (again.Header.Get("Content-Encoding") == "gzip") != (want == packed) {
			t.Errorf("%q: got %v %q", accept, again.Header, again.text)
		}
	}
}

func keyedUntyped(t *testing.T, s keyedSetup) {
	f := s.start(t, 1, plainKeyed, func(w http.ResponseWriter, r *http.Request) {
		w.Header()["Content-Type"] = nil
		_, _ = io.Copy(w, r.Body)
	})
	for _, mark := range []string{"", "replayed"} {
		if got := f.post(0, "/", "k", "<html><script>").expect(200, mark).Header["Content-Type"]; got != nil {
			t.Errorf("%q has the type %q", mark, got)
		}
	}
}

// unreadOnce is a store that fails the first reading of parts after it is armed.
type unreadOnce struct {
	records.Store
	armed *atomic.Bool
}

func (s unreadOnce) CallParts(ctx context.Context, id records.CallID, fence, first, last int64, most int, part func(records.Part) bool) error {
	if s.armed.Swap(false) {
		return io.ErrUnexpectedEOF
	}
	return s.Store.CallParts(ctx, id, fence, first, last, most, part)
}

func TestAReplyThatCannotBeReadIsRefusedForNow(t *testing.T) {
	t.Parallel()
	var armed atomic.Bool
	text := strings.Repeat("long ", 30_000)
	s := keyedSetup{records: "sqlite", wrap: func(store records.Store) records.Store { return unreadOnce{store, &armed} }}
	f := s.start(t, 1, plainKeyed, func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Content-Encoding", "gzip")
		packer, _ := gzip.NewWriterLevel(w, gzip.NoCompression)
		_, _ = io.WriteString(packer, text)
		packer.Close()
	})
	f.post(0, "/", "k", "", "Accept-Encoding", "gzip").expect(200, "")
	for _, accepted := range []string{"", "gzip"} {
		armed.Store(true)
		f.post(0, "/", "k", "", "Accept-Encoding", accepted).expect(503, "limiter_unavailable")
	}
	if f.post(0, "/", "k", "").expect(200, "replayed").text != text {
		t.Error("the replay differs")
	}
}

func keyedLarge(t *testing.T, s keyedSetup) {
	f := s.start(t, 2, "sizes: {keyed_body: 1MiB, stored_reply: 1MiB}\n"+plainKeyed, func(w http.ResponseWriter, r *http.Request) {
		body, _ := io.ReadAll(r.Body)
		_, _ = w.Write(body)
	})
	body := make([]byte, 1<<20)
	_, _ = mathrand.NewChaCha8([32]byte{}).Read(body)
	for node, mark := range []string{"", "replayed"} {
		if got := f.post(node, "/", "k", string(body)).expect(200, mark).text; sha256.Sum256([]byte(got)) != sha256.Sum256(body) {
			t.Errorf("got %d other bytes", len(got))
		}
	}
	body[len(body)-1]++
	f.post(0, "/", "k", string(body)).expect(409, "idempotency_conflict")
}

// More replies are under way than there are larger buffers to lend, so some go without and some get one midway.
func TestRepliesThatEndAroundAPartsEdgeAreStoredWhole(t *testing.T) {
	t.Parallel()
	var sizes []int
	for parts := 2; parts <= 17; parts++ {
		sizes = append(sizes, parts*replay.PartSize-1, parts*replay.PartSize, parts*replay.PartSize+1)
	}
	body := make([]byte, slices.Max(sizes))
	_, _ = mathrand.NewChaCha8([32]byte{}).Read(body)
	var begun sync.WaitGroup
	begun.Add(len(sizes))
	f := keyedSetup{records: "sqlite"}.start(t, 1, plainKeyed, func(w http.ResponseWriter, r *http.Request) {
		size, _ := strconv.Atoi(r.URL.RawQuery)
		_, _ = w.Write(body[:replay.PartSize+1])
		begun.Done()
		begun.Wait()
		for piece := range slices.Chunk(body[replay.PartSize+1:size], 50_000) {
			_, _ = w.Write(piece)
		}
	})
	var callers sync.WaitGroup
	for _, size := range sizes {
		callers.Go(func() {
			for _, mark := range []string{"", "replayed"} {
				if got := f.post(0, fmt.Sprint("/?", size), strconv.Itoa(size), "").expect(200, mark).text; got != string(body[:size]) {
					t.Errorf("%q: got %d bytes, which are not the %d sent", mark, len(got), size)
				}
			}
		})
	}
	callers.Wait()
}

func keyedQuota(t *testing.T, s keyedSetup) {
	f := s.start(t, 2, "sizes: {stored_reply: 4KiB, stored_per_tenant: 4KiB}\n"+plainKeyed, func(w http.ResponseWriter, _ *http.Request) {
		_, _ = w.Write(make([]byte, 3000))
	})
	f.post(0, "/", "a", "").expect(200, "")
	f.post(0, "/", "b", "", "X-User", "ann").expect(200, "")
	if wait, _ := strconv.Atoi(f.post(1, "/", "c", "").expect(429, "rate_limited").Header.Get("Retry-After")); wait < 23*3600 {
		t.Errorf("told to wait %d s", wait)
	}
	f.post(1, "/", "a", "").expect(200, "replayed")
	f.post(1, "/", "c", "", "X-Tenant", "other").expect(200, "")
}

func keyedDuplicateLimits(t *testing.T, s keyedSetup) {
	f := s.start(t, 1, `
limits: {one: {per: [tenant], concurrency: {limit: 1}, on_failure: closed}}
routes: [{match: /, limits: [one], idempotency: {per: [tenant], wait: 1m}}]`, nil)
	var callers sync.WaitGroup
	for range 10 {
		callers.Go(func() {
			if a := f.post(0, "/", "k", ""); a.StatusCode != http.StatusOK {
				t.Errorf("got %s", a.text)
			}
		})
	}
	callers.Wait()
	f.expectCalls(1)
}

func TestAThousandDuplicatesOverThreeNodesCauseOneExecution(t *testing.T) {
	for name, url := range map[string]string{"sqlite": "sqlite", "postgres": testbed.StartPostgres(t).URL} {
		t.Run(name, func(t *testing.T) {
			f := keyedSetup{records: url, proxy: true}.start(t, 3, `routes: [{match: /, limits: [], idempotency: {per: [tenant], wait: 1m, lease: 1m}}]`,
				func(w http.ResponseWriter, _ *http.Request) {
					time.Sleep(200 * time.Millisecond)
					_, _ = io.WriteString(w, rand.Text())
				})
			var callers sync.WaitGroup
			var replies sync.Map
			var kinds, fresh atomic.Int32
			for i := range 1000 {
				callers.Go(func() {
					a := f.post(i%3, "/", "k", `{"amount":1}`)
					if _, seen := replies.LoadOrStore(a.Status+a.text, true); !seen {
						kinds.Add(1)
					}
					if a.Header.Get("Idempotent-Replayed") == "" {
						fresh.Add(1)
					}
				})
			}
			callers.Wait()
			if f.expectCalls(1); kinds.Load() != 1 || fresh.Load() != 1 {
				t.Errorf("%d different replies, and %d not replayed", kinds.Load(), fresh.Load())
			}
		})
	}
}

func TestKeyedCallsWithTheDatabaseDown(t *testing.T) {
	t.Parallel()
	postgres := testbed.StartPostgres(t)
	reached, finish := make(chan struct{}), make(chan struct{})
	f := keyedSetup{records: postgres.URL, proxy: true}.start(t, 1, `routes: [{match: /, limits: [], idempotency: {per: [tenant], lease: 1m}}]`,
		func(w http.ResponseWriter, r *http.Request) {
			if r.URL.Path == "/slow" {
				close(reached)
				<-finish
			}
			_, _ = io.WriteString(w, "a new credential")
		})
	var caller sync.WaitGroup
	caller.Go(func() { f.post(0, "/slow", "the first key", "").expect(200, "") })
	<-reached
	postgres.Crash()
	close(finish)
	f.post(0, "/", "the second key", "").expect(503, "limiter_unavailable")
	f.post(0, "/", "", "").expect(200, "")
	postgres.Start()
	caller.Wait()
	testbed.Eventually(t, "the key to be served", func() bool { return f.post(0, "/", "the second key", "").StatusCode == http.StatusOK })
	f.post(0, "/slow", "the first key", "").expect(200, "replayed")
	f.expectCalls(3)

	dump := postgres.Dump()
	for _, secret := range []string{"a new credential", "the first key"} {
		if strings.Contains(dump, secret) || strings.Contains(dump, fmt.Sprintf("%x", secret)) {
			t.Errorf("the database holds %q", secret)
		}
	}
}

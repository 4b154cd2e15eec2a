package e2e

import (
	"bufio"
	"crypto/rand"
	"encoding/json"
	"flag"
	"fmt"
	"io"
	mathrand "math/rand/v2"
	"net/http"
	"net/http/httptest"
	"regexp"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/weir/weir/internal/testbed"
)

var (
	crashKills = flag.Int("kills", 8, "how many times the crash test kills a node, on each database")
	crashSeed  = flag.Uint64("kill-seed", 1, "the seed of the crash test")
)

// A keyedPair is two gateways on one database, before an upstream that counts its calls by key.
type keyedPair struct {
	t     *testing.T
	nodes [2]*testbed.Weir
	urls  [2]string
	calls sync.Map // of *atomic.Int32
}

var keyedClient = &http.Client{Transport: &http.Transport{DisableKeepAlives: true}, Timeout: time.Minute}

func onBothRecordStores(t *testing.T, tests map[string]func(*testing.T, string)) {
	t.Parallel()
	// These tests mostly wait, so they all run at once, however few the cores.
	var all sync.WaitGroup
	counters := testbed.StartRedis(t).URL
	for name, url := range map[string]string{"sqlite": "sqlite", "postgres": testbed.StartPostgres(t).URL} {
		stores := fmt.Sprintf("records: %q\ncounters: %s", url, counters)
		for behaviour, test := range tests {
			all.Go(func() { t.Run(name+"/"+behaviour, func(t *testing.T) { test(t, stores) }) })
		}
	}
	all.Wait()
}

func startKeyedPair(t *testing.T, stores, routes string, upstream http.HandlerFunc) *keyedPair {
	p := &keyedPair{t: t}
	origin := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		_, _ = io.Copy(io.Discard, r.Body)
		p.callsOf(r.Header.Get("Idempotency-Key")).Add(1)
		upstream(w, r)
	}))
	t.Cleanup(origin.Close)
	shared := fmt.Sprintf("upstream: %s\n%s\ndata_dir: %q\nnamespace: n%s\nadmin: {listen: 127.0.0.1:0}\n"+
		"attributes: {session: {header: X-Session, trust: client}}\nroutes:%s\n", origin.URL, stores, t.TempDir(), strings.ToLower(rand.Text()), routes)
	for i := range p.nodes {
		p.nodes[i] = testbed.Serve(t, shared+"listen: "+testbed.FreeAddr(t))
		p.urls[i] = p.nodes[i].URL
	}
	return p
}

func (p *keyedPair) callsOf(key string) *atomic.Int32 {
	n, _ := p.calls.LoadOrStore(key, new(atomic.Int32))
	return n.(*atomic.Int32)
}

func (p *keyedPair) awaitCall(key string) {
	testbed.Eventually(p.t, "the upstream to be called", func() bool { return p.callsOf(key).Load() > 0 })
}

func (p *keyedPair) open(node int, method, path string, headers ...string) (*http.Response, error) {
	r, _ := http.NewRequestWithContext(p.t.Context(), method, p.urls[node]+path, nil)
	r.Header.Set("X-Session", "s")
	for i := 0; i < len(headers); i += 2 {
		r.Header.Set(headers[i], headers[i+1])
	}
	return keyedClient.Do(r)
}

// A keyedReply has the status 0 unless it came whole.
type keyedReply struct {
	status                  int
	refused, location, text string
	replayed                bool
}

func (p *keyedPair) send(node int, method, path string, headers ...string) keyedReply {
	response, err := p.open(node, method, path, headers...)
	if err != nil {
		return keyedReply{}
	}
	defer response.Body.Close()
	text, err := io.ReadAll(response.Body)
	if err != nil {
		return keyedReply{}
	}
	h := response.Header
	return keyedReply{response.StatusCode, h.Get("Weir-Refused"), h.Get("Location"), string(text), h.Get("Idempotent-Replayed") == "true"}
}

func (p *keyedPair) post(node int, path, key string, headers ...string) keyedReply {
	return p.send(node, http.MethodPost, path, append(headers, "Idempotency-Key", key)...)
}

// settled asks until the call is no longer in progress.
func (p *keyedPair) settled(node int, path, key string) (got keyedReply) {
	testbed.Eventually(p.t, "a final answer", func() bool {
		got = p.post(node, path, key)
		return got.status != 0 && got.status != http.StatusServiceUnavailable
	})
	return got
}

func scanTo(lines *bufio.Scanner, want string) bool {
	for lines.Scan() {
		if lines.Text() == want {
			return true
		}
	}
	return false
}

func TestKeysAndRunsAcrossProcesses(t *testing.T) {
	onBothRecordStores(t, map[string]func(*testing.T, string){
		"a call that outlasts its lease runs once":          keyedOutlastsLease,
		"after a crash the outcome is unknown, or is rerun": keyedOwnerKilled,
		"a paused owner cannot overwrite":                   keyedOwnerPaused,
		"shutdown lets calls and runs finish":               keyedShutdown,
		"a run needs its owner's key":                       keyedRunOwner,
	})
}

func keyedOutlastsLease(t *testing.T, stores string) {
	p := startKeyedPair(t, stores, `
  - {match: /, limits: [], idempotency: {per: [session], lease: 2s, wait: 5s}}`,
		func(w http.ResponseWriter, _ *http.Request) {
			time.Sleep(7 * time.Second)
			_, _ = io.WriteString(w, "paid")
		})
	var callers sync.WaitGroup
	for i := range 21 {
		callers.Go(func() {
			if i == 20 {
				time.Sleep(4 * time.Second)
			}
			if got := p.post(i%2, "/", "k"); got.text != "paid" && got.refused != "idempotency_in_progress" {
				t.Errorf("got %+v", got)
			}
		})
	}
	callers.Wait()
	if got, calls := p.settled(1, "/", "k"), p.callsOf("k").Load(); got.text != "paid" || calls != 1 {
		t.Errorf("got %+v, after %d calls", got, calls)
	}
}

const keyedDoubtRoutes = `
  - {match: /rerun, limits: [], idempotency: {per: [session], lease: 2s, on_unknown: rerun}}
  - {match: /, limits: [], idempotency: {per: [session], lease: 2s}, runs: true}`

func keyedOwnerKilled(t *testing.T, stores string) {
	var killed atomic.Bool
	p := startKeyedPair(t, stores, keyedDoubtRoutes, func(w http.ResponseWriter, r *http.Request) {
		if !killed.Load() {
			w.Header().Set("Content-Type", "text/event-stream")
			_, _ = io.WriteString(w, "data: committed\n\n")
			w.(http.Flusher).Flush()
			<-r.Context().Done()
		}
	})
	run := p.post(0, "/", "run", "Prefer", "respond-async").location
	for key, path := range map[string]string{"cli": "/", "api": "/", "rerun": "/rerun"} {
		go p.post(0, path, key)
		p.awaitCall(key)
	}
	response, err := p.open(1, http.MethodGet, run+"/events")
	if err != nil {
		t.Fatal(err)
	}
	defer response.Body.Close()
	events := bufio.NewScanner(response.Body)
	scanTo(events, "data: committed")
	p.nodes[0].Kill()
	killed.Store(true)

	var rest string
	for events.Scan() {
		rest += events.Text() + "\n"
	}
	if !strings.Contains(rest, "id: 3\nevent: run.failed\n") || !strings.Contains(rest, "outcome_unknown") {
		t.Errorf("the run's stream ended with %q", rest)
	}
	if got := p.settled(1, "/rerun", "rerun"); got.status != http.StatusOK || p.callsOf("rerun").Load() != 2 {
		t.Errorf("got %+v", got)
	}
	ids := map[string]string{}
	for _, key := range []string{"cli", "api", "run"} {
		got := p.settled(1, "/", key)
		if ids[key] = regexp.MustCompile(`record ([0-9a-f]{32})`).FindString(got.text); got.refused != "outcome_unknown" || p.callsOf(key).Load() != 1 {
			t.Fatalf("got %+v", got)
		}
		ids[key] = strings.TrimPrefix(ids[key], "record ")
	}

	survivor := p.nodes[1]
	if listed, stderr, _ := testbed.Run(t, survivor.Dir, "idempotency", "list", "--json"); strings.Count(listed, `"id"`) != 3 || !strings.Contains(listed, ids["cli"]) {
		t.Errorf("listed %s%s", listed, stderr)
	}
	for _, want := range []int{0, 1} {
		if _, stderr, exit := testbed.Run(t, survivor.Dir, "idempotency", "release", ids["cli"]); exit != want {
			t.Errorf("exit %d, want %d: %s", exit, want, stderr)
		}
	}
	released, err := http.Post(survivor.AdminURL+"/api/idempotency/"+ids["api"]+"/release", "application/json", nil)
	if err != nil || released.Body.Close() != nil || released.StatusCode != http.StatusOK {
		t.Fatalf("got %v, %v", released, err)
	}
	for _, key := range []string{"cli", "api"} {
		if got := p.post(1, "/", key); got.status != http.StatusOK || p.callsOf(key).Load() != 2 {
			t.Errorf("after the release: got %+v", got)
		}
	}
}

func keyedOwnerPaused(t *testing.T, stores string) {
	var calls atomic.Int32
	paused, stale := make(chan struct{}), make(chan keyedReply)
	p := startKeyedPair(t, stores, keyedDoubtRoutes, func(w http.ResponseWriter, _ *http.Request) {
		n := calls.Add(1)
		<-paused
		fmt.Fprint(w, "attempt ", n)
	})
	go func() { stale <- p.post(0, "/rerun", "k") }()
	p.awaitCall("k")
	// A node that is paused in a transaction holds its lock, so it is let go for a moment until the other gets through.
	testbed.Eventually(t, "the other node to take over", func() bool {
		p.nodes[0].Signal(syscall.SIGSTOP)
		go func() { stale <- p.post(1, "/rerun", "k") }()
		for end := time.Now().Add(8 * time.Second); calls.Load() < 2 && time.Now().Before(end); {
			time.Sleep(10 * time.Millisecond)
		}
		p.nodes[0].Signal(syscall.SIGCONT)
		if calls.Load() < 2 {
			<-stale
		}
		return calls.Load() == 2
	})
	close(paused)
	first, second := <-stale, <-stale
	if first.status == http.StatusOK {
		first, second = second, first
	}
	if first.status == http.StatusOK || second.text != "attempt 2" || p.settled(0, "/rerun", "k").text != "attempt 2" {
		t.Errorf("got %+v and %+v", first, second)
	}
}

func keyedShutdown(t *testing.T, stores string) {
	finish := make(chan struct{})
	p := startKeyedPair(t, stores, `
  - {match: /, limits: [], idempotency: {per: [session]}, runs: true}`,
		func(w http.ResponseWriter, _ *http.Request) {
			<-finish
			w.Header().Set("Content-Type", "text/event-stream")
			_, _ = io.WriteString(w, "data: done\n\n")
		})
	run := p.post(0, "/", "run", "Prefer", "respond-async").location
	follower, err := p.open(0, http.MethodGet, run+"/events")
	if err != nil {
		t.Fatal(err)
	}
	defer follower.Body.Close()
	go p.post(0, "/", "k")
	p.awaitCall("k")
	p.nodes[0].Signal(syscall.SIGTERM)
	testbed.Eventually(t, "the node to stop listening", func() bool { return p.send(0, http.MethodGet, run).status == 0 })
	close(finish)
	if text, _ := io.ReadAll(follower.Body); !strings.Contains(string(text), "event: run.completed") {
		t.Errorf("got %s", text)
	}
	if exit, got := p.nodes[0].Wait(), p.post(1, "/", "k"); exit != 0 || !got.replayed {
		t.Errorf("exit %d, and then %+v", exit, got)
	}
}

func keyedRunOwner(t *testing.T, stores string) {
	p := startKeyedPair(t, stores, `
  - {match: POST /v1/execute, auth: key, scopes: [execute], limits: [], runs: true}`,
		func(_ http.ResponseWriter, r *http.Request) { <-r.Context().Done() })
	bearer := func(args ...string) []string {
		out, stderr, _ := testbed.Run(t, p.nodes[0].Dir, append([]string{"keys", "create", "--json", "--tenant", "acme"}, args...)...)
		var made struct{ Key string }
		if json.Unmarshal([]byte(out), &made) != nil {
			t.Fatal(stderr)
		}
		return []string{"Authorization", "Bearer " + made.Key}
	}
	owner := bearer("--user", "ann", "--scope", "execute")
	run := p.post(0, "/v1/execute", "k", append(owner, "Prefer", "respond-async")...).location
	response, err := p.open(1, http.MethodGet, run+"/events", owner...)
	if err != nil {
		t.Fatal(err)
	}
	defer response.Body.Close()
	for want, headers := range map[int][]string{
		200: bearer("--user", "ann", "--scope", "execute"), 401: nil, 403: bearer("--user", "ann"), 404: bearer("--user", "bob", "--scope", "execute"),
	} {
		if got := p.send(1, http.MethodGet, run, headers...); got.status != want {
			t.Errorf("got %+v, want %d", got, want)
		}
	}
	if got := p.send(1, http.MethodPost, run+"/cancel", owner...); got.status != http.StatusOK || !scanTo(bufio.NewScanner(response.Body), "event: run.cancelled") {
		t.Errorf("the stream did not end as cancelled, after %+v", got)
	}
}

func TestKilledNodesRunNoKeyTwiceAndLoseNoDeliveredReply(t *testing.T) {
	onBothRecordStores(t, map[string]func(*testing.T, string){"under load": keyedCrashes})
}

func keyedCrashes(t *testing.T, stores string) {
	p := startKeyedPair(t, stores, `
  - {match: /, limits: [], idempotency: {per: [session], lease: 2s, wait: 0s}}`,
		func(w http.ResponseWriter, r *http.Request) {
			time.Sleep(20 * time.Millisecond)
			_, _ = io.WriteString(w, rand.Text())
			switch r.URL.Path {
			case "/stream":
				w.(http.Flusher).Flush()
				time.Sleep(20 * time.Millisecond)
				_, _ = io.WriteString(w, rand.Text())
			case "/large":
				_, _ = w.Write(make([]byte, 140<<10))
			}
		})
	type attempt struct{ path, key, delivered string }
	var (
		attempts [16][]attempt
		broken   atomic.Int64
		over     atomic.Bool
		callers  sync.WaitGroup
	)
	digest := func(text string) string { return fmt.Sprintf("%.60q %d", text, len(text)) }
	for caller := range attempts {
		callers.Go(func() {
			random := mathrand.New(mathrand.NewPCG(*crashSeed, uint64(caller)))
			for n := 0; !over.Load(); n++ {
				a := attempt{path: []string{"/large", "/stream", "/stream", "/", "/", "/", "/", "/"}[random.IntN(8)], key: fmt.Sprint(caller, "-", n)}
				for try, node := 0, random.IntN(2); try < 3 && a.delivered == ""; try++ {
					if got := p.post((node+try)%2, a.path, a.key); got.status == http.StatusOK {
						a.delivered = digest(got.text)
					} else if got.status == 0 && p.callsOf(a.key).Load() > 0 {
						broken.Add(1)
					}
				}
				attempts[caller] = append(attempts[caller], a)
			}
		})
	}
	defer callers.Wait()
	defer over.Store(true)
	random := mathrand.New(mathrand.NewPCG(*crashSeed, 99))
	for range *crashKills {
		time.Sleep(time.Duration(40+random.IntN(100)) * time.Millisecond)
		node := random.IntN(2)
		p.nodes[node].Kill()
		p.nodes[node] = testbed.ServeIn(t, p.nodes[node].Dir)
	}
	over.Store(true)
	callers.Wait()

	var keys, delivered, unknown atomic.Int64
	for caller := range attempts {
		callers.Go(func() {
			for i, a := range attempts[caller] {
				got := p.settled(i%2, a.path, a.key)
				if keys.Add(1); a.delivered != "" {
					if delivered.Add(1); !got.replayed || digest(got.text) != a.delivered {
						t.Errorf("key %s: delivered %s, but now %d %s", a.key, a.delivered, got.status, digest(got.text))
					}
				} else if got.status != http.StatusOK {
					unknown.Add(1)
				}
				if calls := p.callsOf(a.key).Load(); calls > 1 {
					t.Errorf("key %s ran %d times", a.key, calls)
				}
			}
		})
	}
	callers.Wait()
	t.Logf("%d kills, %d keys, %d delivered, %d cut off in flight, %d unknown", *crashKills, keys.Load(), delivered.Load(), broken.Load(), unknown.Load())
	if delivered.Load() == 0 || broken.Load() == 0 {
		t.Error("the kills met no load")
	}
}

package main

import (
	"bytes"
	"crypto/rand"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/weir/weir/internal/testbed"
)

func init() {
	rows["replies-small"] = func(r *run) { repliesByProxy(r, 100, 64) }
	rows["replies-large"] = func(r *run) { repliesByProxy(r, 8<<20, 2) }
	rows["replies-memory-large"] = func(r *run) { repliesMemory(r, 32<<20, 160, 256) }
	rows["replies-memory-many"] = func(r *run) { repliesMemory(r, 1<<20, 2000, 1024) }
	rows["replies-memory-followers"] = followersMemory
}

// An echo is a gateway on SQLite, before an upstream that answers with a JSON document as long as the request's.
type echo struct {
	*run
	weir     *testbed.Weir
	document []byte
	client   *http.Client
}

func startEcho(r *run, size int) *echo {
	const item = `{"id":12345,"name":"a widget of the usual kind","price":19.99},`
	e := &echo{run: r, client: &http.Client{Transport: &http.Transport{MaxIdleConnsPerHost: 64}}}
	e.document = []byte("[" + strings.Repeat(item, (size-3)/len(item)) + "0]")
	upstream := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, request *http.Request) {
		_, _ = io.Copy(io.Discard, request.Body)
		w.Header().Set("Content-Length", strconv.Itoa(len(e.document)))
		_, _ = w.Write(e.document)
	}))
	r.Cleanup(upstream.Close)
	e.weir = testbed.Serve(r, "upstream: "+upstream.URL+"\ntimeouts: {write: 5m}"+strings.Replace(keyedRoutes, ", runs: true", "", 1))
	return e
}

// post reports whether the whole reply came. It calls headed before it reads the body, and comes back when told to.
func (e *echo) post(caller int, key string, headed func()) bool {
	for {
		request, _ := http.NewRequest(http.MethodPost, e.weir.URL, bytes.NewReader(e.document))
		if request.Header.Set("X-Tenant", strconv.Itoa(caller)); key != "" {
			request.Header.Set("Idempotency-Key", key)
		}
		response, err := e.client.Do(request)
		if err != nil || response.StatusCode == http.StatusServiceUnavailable {
			if err == nil {
				response.Body.Close()
			} else if e.weir.Exited() {
				headed()
				return false
			}
			time.Sleep(time.Second)
			continue
		}
		headed()
		n, _ := io.Copy(io.Discard, response.Body)
		return response.Body.Close() == nil && n == int64(len(e.document))
	}
}

// together runs f for each caller at once, and fails the row unless all report a whole reply.
func (r *run) together(callers int, f func(caller int) bool) {
	var all sync.WaitGroup
	var wrong atomic.Int64
	for caller := range callers {
		all.Go(func() {
			if !f(caller) {
				wrong.Add(1)
			}
		})
	}
	if all.Wait(); wrong.Load() > 0 {
		r.Fatalf("%d callers did not get a whole reply", wrong.Load())
	}
}

func repliesByProxy(r *run, size, callers int) {
	e := startEcho(r, size)
	load := func(name string, key func() string) contender {
		r.together(callers, func(caller int) bool { return e.post(caller, key(), func() {}) })
		return contender{name: name, measure: func() float64 {
			var served atomic.Int64
			start := time.Now()
			r.together(callers, func(caller int) bool {
				for ; time.Since(start) < r.turn; served.Add(1) {
					if !e.post(caller, key(), func() {}) {
						return false
					}
				}
				return true
			})
			return float64(served.Load()) / time.Since(start).Seconds()
		}}
	}
	r.compare(fmt.Sprintf("JSON of %d bytes each way through the proxy, on SQLite, %d at once", len(e.document), callers), perSecond,
		load("no key", func() string { return "" }), load("a new key", rand.Text), load("a replay", func() string { return "k" }))
}

// repliesMemory has every caller stall on its replay until all the others have begun theirs.
func repliesMemory(r *run, size, callers int, ceiling float64) {
	e := startEcho(r, size)
	fmt.Printf("\n%s: %d calls at once, each with a body and a reply of %d MiB, on SQLite\n", r.name, callers, size>>20)
	r.together(callers, func(caller int) bool { return e.post(caller, "k", func() {}) })
	r.atMost("peak memory when served", r.memory(e.weir.Pid(), "VmHWM"), ceiling, "MiB")
	var begun sync.WaitGroup
	begun.Add(callers)
	r.together(callers, func(caller int) bool { return e.post(caller, "k", func() { begun.Done(); begun.Wait() }) })
	r.atMost("and when replayed to slow readers", r.memory(e.weir.Pid(), "VmHWM"), ceiling, "MiB")
}

func followersMemory(r *run) {
	const followers, size = 160, 8_000_000
	event := []byte("data: " + strings.Repeat("x", size) + "\n\n")
	upstream := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Content-Type", "text/event-stream")
		_, _ = w.Write(event)
	}))
	r.Cleanup(upstream.Close)
	weir := testbed.Serve(r, "upstream: "+upstream.URL+keyedRoutes)
	accepted := keyedSend(r, http.MethodPost, weir.URL, strings.NewReader(`{"mode":"task"}`))
	accepted.Body.Close()
	var begun sync.WaitGroup
	begun.Add(followers)
	r.together(followers, func(int) bool {
		stream := keyedSend(r, http.MethodGet, weir.URL+accepted.Header.Get("Location")+"/events", nil)
		defer stream.Body.Close()
		first, _ := io.CopyN(io.Discard, stream.Body, 1000)
		begun.Done()
		begun.Wait()
		rest, _ := io.Copy(io.Discard, stream.Body)
		return first+rest > size
	})
	fmt.Printf("\n%s: %d slow followers of one event of 8 MB, on SQLite\n", r.name, followers)
	r.atMost("peak memory", r.memory(weir.Pid(), "VmHWM"), 128, "MiB")
}

package main

import (
	"bufio"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/weir/weir/internal/testbed"
)

const openStreams = 10_000

const streamsPolicy = `
upstream: %s
limits:
  calls: {per: [ip], bucket: {rate: 1000000/s, burst: 1000000}, on_failure: closed}
  time:  {per: [ip], unit: time, bucket: {rate: 1000s/s, burst: 8h}, on_failure: closed}
  open:  {per: [ip], concurrency: {limit: 20000}, on_failure: closed}
routes: [{match: /, limits: [calls, time, open]}]
`

// One side or the other speaks HTTP/2, so that no process needs more than 20,000 open files.
func init() {
	rows["proxy-streams"] = func(r *run) {
		for _, sides := range [][2]int{{1, 2}, {2, 1}} {
			source := newEventSource(r)
			upstream := source.url
			if sides[1] == 2 {
				upstream = strings.Replace(upstream, "http:", "h2c:", 1)
			}
			fmt.Printf("\n%s: %d event streams, HTTP/%d from callers and HTTP/%d to the upstream\n", r.name, openStreams, sides[0], sides[1])
			weir := testbed.Serve(r, fmt.Sprintf(streamsPolicy, upstream))
			r.holdStreams("weir", weir.Process, weir.URL, sides[0], source, openStreams)
			traefik, url := startTraefik(r, upstream, 1_000_000, "s", usualGC, false)
			r.holdStreams("Traefik", traefik, url, sides[0], source, openStreams)
		}
	}
}

// An eventSource sends an event on every open stream at once.
type eventSource struct {
	url    string
	hangUp func()
	next   atomic.Pointer[chan struct{}] // closed for each event
}

func speaking(majors ...int) *http.Protocols {
	p := new(http.Protocols)
	for _, major := range majors {
		p.SetHTTP1(p.HTTP1() || major == 1)
		p.SetUnencryptedHTTP2(p.UnencryptedHTTP2() || major == 2)
	}
	return p
}

func newEventSource(r *run) *eventSource {
	s := new(eventSource)
	s.next.Store(new(make(chan struct{})))
	api := httptest.NewUnstartedServer(http.HandlerFunc(func(w http.ResponseWriter, request *http.Request) {
		w.Header().Set("Content-Type", "text/event-stream")
		for request.URL.Path == "/events" {
			next := *s.next.Load()
			_, _ = io.WriteString(w, "data: 1\n\n")
			_ = http.NewResponseController(w).Flush()
			select {
			case <-next:
			case <-request.Context().Done():
				return
			}
		}
	}))
	api.Config.Protocols = speaking(1, 2)
	api.Start()
	r.Cleanup(api.Close)
	s.url, s.hangUp = api.URL, api.CloseClientConnections
	return s
}

func (s *eventSource) send() { close(*s.next.Swap(new(make(chan struct{})))) }

// holdStreams opens the streams through a proxy, times some events to them all, and kills the proxy, which may be nil.
func (r *run) holdStreams(name string, proxy *testbed.Process, url string, major int, source *eventSource, streams int) {
	var readers sync.WaitGroup
	defer readers.Wait()
	memory := func(string) float64 { return 0 }
	if proxy != nil {
		defer proxy.Kill()
		memory = func(figure string) float64 { return r.memory(proxy.Pid(), figure) }
	}
	defer source.hangUp()
	client := &http.Client{Transport: &http.Transport{Protocols: speaking(major)}, Timeout: time.Minute}
	before, start := memory("VmRSS"), time.Now()
	var events atomic.Int64
	var openers errgroup.Group
	openers.SetLimit(32)
	for range streams {
		openers.Go(func() error {
			response, err := client.Get(url + "/events")
			if err != nil {
				return err
			}
			readers.Go(func() {
				defer response.Body.Close()
				for lines := bufio.NewScanner(response.Body); lines.Scan(); {
					if lines.Text() == "data: 1" {
						events.Add(1)
					}
				}
			})
			return nil
		})
	}
	r.check(openers.Wait())
	heard := func(n int) {
		for deadline := time.Now().Add(20 * time.Second); events.Load() < int64(n*streams); time.Sleep(time.Millisecond) {
			if time.Now().After(deadline) {
				r.Fatalf("%s passed on %d events of %d", name, events.Load(), n*streams)
			}
		}
	}
	heard(1)
	opening := time.Since(start)
	const turns = 5
	start = time.Now()
	for turn := range turns {
		source.send()
		heard(turn + 2)
	}
	r.Logf("%s: opened in %.2f s; an event reaches all in %d ms; %.0f KiB a stream", name, opening.Seconds(),
		time.Since(start).Milliseconds()/turns, (memory("VmHWM")-before)*1024/float64(streams))
}

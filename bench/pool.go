package main

import (
	"encoding/json"
	"log"
	"maps"
	"net/http"
	"net/http/httputil"
	"net/url"
	"os"
	"os/exec"
	"strconv"
	"sync"
	"time"

	"github.com/failsafe-go/failsafe-go/adaptivelimiter"
	"github.com/failsafe-go/failsafe-go/failsafehttp"

	"github.com/weir/weir/internal/testbed"
)

// The overload rows run this program again, as their upstream and as failsafe-go's proxy.
func init() {
	var h http.Handler
	switch os.Getenv("WEIR_BENCH_ROLE") {
	case "pool":
		h = newPool()
	case "failsafe":
		h = newFailsafe(os.Args[2], os.Args[3] == "capped")
	default:
		return
	}
	log.Fatal(http.ListenAndServe(os.Args[1], h))
}

func (r *run) child(role string, args ...string) string {
	self, err := os.Executable()
	r.check(err)
	addr := testbed.FreeAddr(r)
	cmd := exec.Command(self, append([]string{addr}, args...)...)
	cmd.Env = append(os.Environ(), "WEIR_BENCH_ROLE="+role, "GOGC=400")
	testbed.Start(r, cmd).AwaitListen(addr)
	return "http://" + addr
}

func newFailsafe(upstream string, capped bool) http.Handler {
	target, _ := url.Parse(upstream)
	proxy := httputil.NewSingleHostReverseProxy(target)
	proxy.Transport = &http.Transport{MaxIdleConnsPerHost: 256}
	proxy.ErrorHandler = func(w http.ResponseWriter, _ *http.Request, _ error) { w.WriteHeader(http.StatusBadGateway) }
	limiter := adaptivelimiter.NewBuilder[*http.Response]().WithQueueing(2, 3).WithMaxWaitTime(time.Second)
	if capped {
		limiter = limiter.WithLimits(poolWorkers, poolWorkers, poolWorkers)
	}
	return failsafehttp.NewHandler(proxy, limiter.Build())
}

const poolWorkers = 8

// A pool is an API with a bounded number of workers and an endless line for
// them. A call holds a worker for ?work=DURATION, even if its caller has left.
type pool struct {
	mu            sync.Mutex
	workers, busy int
	line          []chan struct{}
	// inside counts the calls that each tenant has at a worker and, under everyone,
	// all that wait or work. held integrates that up to the time at.
	inside map[string]float64
	held   poolTotals
	at     time.Time
}

// poolTotals gives, by tenant, the seconds that its calls have spent at a worker.
type poolTotals map[string]float64

const everyone = "*"

func newPool() http.Handler {
	p := &pool{workers: poolWorkers, inside: map[string]float64{}, held: poolTotals{}, at: time.Now()}
	mux := http.NewServeMux()
	mux.HandleFunc("/", func(_ http.ResponseWriter, r *http.Request) {
		work, _ := time.ParseDuration(r.FormValue("work"))
		tenant, turn := r.Header.Get("X-Tenant"), make(chan struct{})
		p.change(func() { p.inside[everyone]++; p.line = append(p.line, turn) })
		<-turn
		p.change(func() { p.inside[tenant]++ })
		time.Sleep(work)
		p.change(func() { p.inside[tenant]--; p.inside[everyone]--; p.busy-- })
	})
	mux.HandleFunc("/pool", func(w http.ResponseWriter, r *http.Request) {
		var held poolTotals
		p.change(func() {
			if n, err := strconv.Atoi(r.FormValue("workers")); err == nil {
				p.workers = n
			}
			held = maps.Clone(p.held)
		})
		_ = json.NewEncoder(w).Encode(held)
	})
	return mux
}

func (p *pool) change(do func()) {
	p.mu.Lock()
	defer p.mu.Unlock()
	now := time.Now()
	for tenant, n := range p.inside {
		p.held[tenant] += n * now.Sub(p.at).Seconds()
	}
	p.at = now
	do()
	for ; p.busy < p.workers && len(p.line) > 0; p.line = p.line[1:] {
		p.busy++
		close(p.line[0])
	}
}

// askPool reads a pool's totals. The query may set its workers.
func (r *run) askPool(api, query string) (held poolTotals) {
	resp, err := http.Get(api + "/pool?" + query)
	r.check(err)
	defer resp.Body.Close()
	r.check(json.NewDecoder(resp.Body).Decode(&held))
	return held
}

// watchPool returns, by tenant, the mean of a pool's inside over the next d.
func (r *run) watchPool(api string, d time.Duration) poolTotals {
	before, start := r.askPool(api, ""), time.Now()
	time.Sleep(d)
	mean := r.askPool(api, "")
	for tenant := range mean {
		mean[tenant] = (mean[tenant] - before[tenant]) / time.Since(start).Seconds()
	}
	return mean
}

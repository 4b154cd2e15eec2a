//go:build !race

package queue

import (
	"cmp"
	"container/heap"
	"fmt"
	"math"
	"math/rand/v2"
	"net/http"
	"os"
	"slices"
	"strconv"
	"testing"
	"time"
)

const (
	ms  = time.Millisecond
	sec = time.Second
)

// A world is a seeded discrete-event simulation of callers, a scheduler and an upstream.
// It runs in one goroutine, so the race detector would only slow it tenfold.
type world struct {
	*testing.T
	rng    *rand.Rand
	now    time.Duration
	events agenda
	s      scheduler
	jobs   map[*call]*job
	up     upstream
	// timeout is the route's, or zero.
	timeout time.Duration
	// slotTime integrates the number of running calls.
	slotTime  float64
	strangers uint64
}

type event struct {
	at time.Duration
	do func()
}

type agenda []event

func (a agenda) Len() int           { return len(a) }
func (a agenda) Less(i, j int) bool { return a[i].at < a[j].at }
func (a agenda) Swap(i, j int)      { a[i], a[j] = a[j], a[i] }
func (a *agenda) Push(x any)        { *a = append(*a, x.(event)) }
func (a *agenda) Pop() any {
	e := (*a)[len(*a)-1]
	*a = (*a)[:len(*a)-1]
	return e
}

const auto = 0

// simulate runs a story once for each seed, with the default queue. WEIR_SEEDS asks for more seeds.
func simulate(t *testing.T, name string, seeds, slots int, story func(*world)) {
	if n, err := strconv.Atoi(os.Getenv("WEIR_SEEDS")); err == nil {
		seeds = n
	}
	for seed := range uint64(seeds) {
		t.Run(fmt.Sprintf("%s/seed=%d", name, seed), func(t *testing.T) {
			w := &world{T: t, rng: rand.New(rand.NewPCG(seed, 1)), jobs: map[*call]*job{}}
			w.s.init(w.decided)
			w.now = time.Duration(w.rng.Int64N(int64(time.Minute))) // probes follow the clock
			w.s.configure(w.now, slots, 1000, sec)
			story(w)
		})
	}
}

func (w *world) after(d time.Duration, do func()) { heap.Push(&w.events, event{w.now + d, do}) }

// run lets time pass, and returns the mean number of running calls.
func (w *world) run(d time.Duration) float64 {
	end, before := w.now+d, w.slotTime
	w.after(d, func() {})
	for len(w.events) > 0 && w.events[0].at <= end {
		e := heap.Pop(&w.events).(event)
		w.slotTime += float64(w.s.running) * float64(e.at-w.now)
		w.now = e.at
		e.do()
	}
	return (w.slotTime - before) / float64(d)
}

// A length draws how long a call takes on an upstream with room.
type length func(*rand.Rand) time.Duration

// steady is d to within a hundredth.
func steady(d time.Duration) length {
	return func(r *rand.Rand) time.Duration { return time.Duration(float64(d) * (0.99 + r.Float64()/50)) }
}

func exponential(mean time.Duration) length {
	return func(r *rand.Rand) time.Duration { return time.Duration(float64(mean) * r.ExpFloat64()) }
}

func lognormal(mean time.Duration, sigma float64) length {
	return func(r *rand.Rand) time.Duration {
		return time.Duration(float64(mean) * math.Exp(sigma*r.NormFloat64()-sigma*sigma/2))
	}
}

// A caller sends calls of one kind, and keeps the score.
type caller struct {
	// node is the scheduler that it calls through, if not the world's own.
	node *scheduler
	// tenant is zero for a new stranger on every call.
	tenant     uint64
	background bool
	critical   bool
	weight     float64
	route      string
	length     length
	// deadline is when it hangs up, or zero.
	deadline time.Duration
	// rate is in calls a second, for send.
	rate float64
	// broken makes the upstream answer this share of its calls with 503 at once.
	broken  float64
	stopped bool
	running int
	score
}

type score struct {
	served, shed, failed, late int
	slotTime                   time.Duration
	latencies                  []time.Duration
}

func (s *score) p99() time.Duration {
	slices.Sort(s.latencies)
	return s.latencies[len(s.latencies)*99/100]
}

type job struct {
	call
	by   *caller
	gone bool
	then func()
}

// send makes c call at random moments, at its rate, whatever the answers.
func (w *world) send(c *caller) *caller {
	w.after(time.Duration(w.rng.ExpFloat64()/c.rate*float64(sec)), func() {
		if !c.stopped {
			w.call(c, func() {})
			w.send(c)
		}
	})
	return c
}

// keep makes c keep n calls open.
func (w *world) keep(n int, c *caller) *caller {
	var again func()
	again = func() {
		w.after(time.Duration(w.rng.Int64N(int64(ms/5))), func() {
			if !c.stopped {
				w.call(c, again)
			}
		})
	}
	for range n {
		again()
	}
	return c
}

func (w *world) call(c *caller, then func()) {
	j := &job{by: c, then: then}
	k, s := &j.call, cmp.Or(c.node, &w.s)
	class, tenant := interactive, c.tenant
	if c.background {
		class = background
	} else if c.critical {
		class = critical
	}
	if tenant == 0 {
		w.strangers++
		tenant = 1<<32 + w.strangers
	}
	if c.deadline > 0 {
		w.after(c.deadline, func() {
			j.gone = true
			if s.abandon(w.now, k); k.state == ended && w.jobs[k] != nil {
				delete(w.jobs, k)
				c.late++
				then()
			}
		})
	}
	w.jobs[k] = j
	if s.arrive(w.now, k, &arrival{class: class, tenant: tenant, weight: max(c.weight, 1), route: c.route}) {
		w.decided(k)
		return
	}
	w.after(s.wait/2, func() {
		if k.state == waiting {
			s.remind(w.now, k, false)
			w.after(s.wait/2, func() { s.remind(w.now, k, true) })
		}
	})
}

func (w *world) decided(k *call) {
	j := w.jobs[k]
	c, s := j.by, cmp.Or(j.by.node, &w.s)
	delete(w.jobs, k)
	if k.state == shed {
		c.shed++
		j.then()
		return
	}
	c.running++
	end := func(status int) {
		if k.state != running {
			return
		}
		held := w.now - k.started
		c.running--
		c.slotTime += held
		switch {
		case status != http.StatusOK:
			c.failed++
		case j.gone:
			c.late++
		default:
			c.served++
			c.latencies = append(c.latencies, w.now-k.arrived)
		}
		s.finish(w.now, k, Outcome{Worked: held, Status: status, TimedOut: status == 0, Abandoned: j.gone})
		j.then()
	}
	if w.timeout > 0 {
		w.after(w.timeout, func() { end(0) })
	}
	if c.broken > 0 && w.rng.Float64() < c.broken {
		w.after(ms, func() { end(http.StatusServiceUnavailable) })
		return
	}
	w.up.serve(w, c.length(w.rng), end)
}

// An upstream finishes every call that it accepts, whether or not anyone still waits for it.
type upstream interface {
	serve(w *world, work time.Duration, end func(status int))
	resize(w *world, workers int)
}

// A pool has so many workers, and a line for them that has no end.
type pool struct {
	workers, busy int
	// sheds makes it answer 503 in place of keeping a line.
	sheds bool
	line  []func()
}

func (p *pool) serve(w *world, work time.Duration, end func(int)) {
	if p.sheds && p.busy >= p.workers {
		w.after(ms/2, func() { end(http.StatusServiceUnavailable) })
		return
	}
	p.line = append(p.line, func() {
		w.after(work, func() {
			p.busy--
			p.resize(w, p.workers)
			end(http.StatusOK)
		})
	})
	p.resize(w, p.workers)
}

func (p *pool) resize(_ *world, workers int) {
	for p.workers = workers; p.busy < workers && len(p.line) > 0; p.line = p.line[1:] {
		p.busy++
		p.line[0]()
	}
}

// A sharer divides its cores evenly among all of its calls.
type sharer struct {
	cores int
	// done is the work that a call present from the start would have had by the time at.
	done, at time.Duration
	calls    agenda
	plan     int
}

func (p *sharer) speed() float64 { return min(1, float64(p.cores)/float64(len(p.calls))) }

func (p *sharer) catchUp(w *world) {
	p.done += time.Duration(float64(w.now-p.at) * p.speed())
	p.at = w.now
}

func (p *sharer) serve(w *world, work time.Duration, end func(int)) {
	p.catchUp(w)
	heap.Push(&p.calls, event{p.done + work, func() { end(http.StatusOK) }})
	p.resize(w, p.cores)
}

func (p *sharer) resize(w *world, cores int) {
	p.catchUp(w)
	p.cores = cores
	p.plan++
	if plan := p.plan; len(p.calls) > 0 {
		w.after(time.Duration(float64(max(p.calls[0].at-p.done, 0))/p.speed()), func() {
			if plan == p.plan {
				p.catchUp(w)
				e := heap.Pop(&p.calls).(event)
				p.resize(w, p.cores)
				e.do()
			}
		})
	}
}

// near fails the test unless got is within a share of want.
func (w *world) near(what string, got, want, share float64) {
	w.Helper()
	if math.Abs(got-want) > share*want {
		w.Errorf("%s is %.3g, want %.3g to within %.0f%%", what, got, want, 100*share)
	}
}

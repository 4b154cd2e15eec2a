package main

import (
	"context"
	"io"
	"math/rand/v2"
	"net/http"
	"slices"
	"sync"
	"sync/atomic"
	"time"
)

// A tenant calls a pool, through whatever guards it, and keeps the score.
type tenant struct {
	name, url string
	work      atomic.Int64 // a time.Duration
	// deadline is when it hangs up, and pause how long it waits to try again. Zero means never.
	deadline, pause time.Duration

	client *http.Client
	ctx    context.Context
	calls  sync.WaitGroup

	mu sync.Mutex
	// latencies are those of served calls, from their first try.
	latencies []time.Duration
	refused   int
}

func (r *run) tenant(name, url string, work time.Duration) *tenant {
	t := &tenant{name: name, url: url, client: &http.Client{Transport: &http.Transport{MaxIdleConnsPerHost: 256}}}
	t.work.Store(int64(work))
	var stop func()
	t.ctx, stop = context.WithCancel(context.Background())
	r.Cleanup(func() {
		stop()
		t.calls.Wait()
		t.client.CloseIdleConnections()
	})
	return t
}

func (t *tenant) call() {
	ctx, start := t.ctx, time.Now()
	if t.deadline > 0 {
		var stop func()
		ctx, stop = context.WithTimeout(ctx, t.deadline)
		defer stop()
	}
	for {
		req, _ := http.NewRequestWithContext(ctx, http.MethodGet, t.url+"?work="+time.Duration(t.work.Load()).String(), nil)
		req.Header.Set("X-Tenant", t.name)
		resp, err := t.client.Do(req)
		if err == nil {
			_, _ = io.Copy(io.Discard, resp.Body)
			resp.Body.Close()
		}
		if ctx.Err() != nil {
			return
		}
		served := err == nil && resp.StatusCode == http.StatusOK
		t.mu.Lock()
		if served {
			t.latencies = append(t.latencies, time.Since(start))
		} else {
			t.refused++
		}
		t.mu.Unlock()
		if served || t.pause == 0 {
			return
		}
		time.Sleep(t.pause)
	}
}

// send starts calls at random moments for d, at a rate a second, whatever the answers.
func (t *tenant) send(rate float64, d time.Duration) {
	rng, start := rand.New(rand.NewPCG(1, 2)), time.Now()
	for at := time.Duration(0); at < d; at += time.Duration(rng.ExpFloat64() / rate * float64(time.Second)) {
		time.Sleep(at - time.Since(start))
		t.calls.Go(t.call)
	}
	time.Sleep(d - time.Since(start))
}

// keep keeps n calls open until the turn ends.
func (t *tenant) keep(n int, pause time.Duration) {
	t.pause = pause
	for range n {
		t.calls.Go(func() {
			for t.ctx.Err() == nil {
				t.call()
			}
		})
	}
}

func (t *tenant) score() (served, refused int) {
	t.mu.Lock()
	defer t.mu.Unlock()
	return len(t.latencies), t.refused
}

// p99 waits for the calls that were sent, and is in milliseconds.
func (t *tenant) p99() float64 {
	t.calls.Wait()
	slices.Sort(t.latencies)
	return t.latencies[len(t.latencies)*99/100].Seconds() * 1000
}

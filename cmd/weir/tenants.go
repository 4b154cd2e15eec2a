package main

import (
	"context"
	"io"
	"math"
	"math/rand/v2"
	"net/http"
	"sync"
	"time"
)

// A habit is one of the demo's tenants calling one path, at a rate a second that changes with the time.
type habit struct {
	tenant, path string
	rate         func(second float64) float64
}

func steady(rate float64) func(float64) float64 { return func(float64) float64 { return rate } }

// spell is a rate from one second to another in every forty.
func spell(from, to, rate float64) func(float64) float64 {
	return func(second float64) float64 {
		if at := math.Mod(second, 40); at >= from && at < to {
			return rate
		}
		return 0
	}
}

// None of these is acme, whose allowance is left to the reader of the demo's guide.
var habits = []habit{
	{"harbor", "/hello", steady(7)},
	{"meadow", "/hello", steady(4)},
	{"meadow", "/export", steady(0.3)},
	{"juniper", "/hello", steady(2)},
	{"juniper", "/search", spell(3, 4, 1)},
	{"orchard", "/hello", steady(1)},
	{"orchard", "/report", spell(1, 2, 1)},

	{"firehose", "/hello", spell(0, 22, 50)},
	{"firehose", "/search", spell(0, 22, 2)},
	{"firehose", "/report", spell(0, 22, 0.5)},
	{"firehose", "/export", spell(32, 36, 32)},
}

// playTenants sends the sample tenants' requests to the gateway at url, until ctx ends.
func playTenants(ctx context.Context, url string) {
	const beat = 100 * time.Millisecond
	client := &http.Client{Transport: &http.Transport{MaxConnsPerHost: 128, MaxIdleConnsPerHost: 128}, Timeout: 5 * time.Second}
	defer client.CloseIdleConnections()
	var calls sync.WaitGroup
	defer calls.Wait()
	call := func(h habit) {
		r, err := http.NewRequestWithContext(ctx, http.MethodGet, url+h.path, nil)
		if err != nil {
			return
		}
		r.Header.Set("X-Tenant", h.tenant)
		if reply, err := client.Do(r); err == nil { // the dashboard shows how it went
			_, _ = io.Copy(io.Discard, reply.Body)
			reply.Body.Close()
		}
	}
	tick := time.NewTicker(beat)
	defer tick.Stop()
	due := make([]float64, len(habits))
	for start := time.Now(); ; {
		select {
		case <-ctx.Done():
			return
		case <-tick.C:
		}
		for i, h := range habits {
			for due[i] += h.rate(time.Since(start).Seconds()) * beat.Seconds() * (0.5 + rand.Float64()); due[i] >= 1; due[i]-- {
				calls.Go(func() { call(h) })
			}
		}
	}
}

//go:build linux

package main

import (
	"context"
	"fmt"
	"math/rand/v2"
	"sync"
	"time"

	"github.com/weir/weir/internal/soak/history"
)

// mostAtOnce bounds the turns of one habit that are under way. Further ones are skipped.
const mostAtOnce = 100

// A turn is one caller's visit to the fleet, with dice of its own.
type turn struct {
	*fleet
	*rand.Rand
	// n counts the habit's turns, and load ends when no more begin.
	n    int
	load context.Context
}

// habits are the load: what callers do, and how many times a second. Each limit is offered about twice what it allows.
var habits = []struct {
	rate float64
	take func(turn)
}{
	{15, func(t turn) { t.call(history.Plain, fmt.Sprint("stranger-", t.n), t.brief()) }},
	{9, func(t turn) { t.call(history.APIKey, pick(t, keyHolders), t.brief()) }},
	{12, func(t turn) { t.call(history.Bucket, "regular", t.brief()) }},
	{10, func(t turn) { t.call(history.Window, "regular", t.brief()) }},
	{8, func(t turn) { t.call(history.Quota, t.newOrSpent(), t.brief()) }},
	{8, turn.spendTokens},
	{8, turn.spendTime},
	{12, func(t turn) { t.call(history.Slots, pick(t, slotHolders), script{work: t.upTo(time.Second)}) }},
	{0.3, turn.outlastLease},
	{0.2, turn.crowd},
	{4, func(t turn) {
		t.call(history.Stream, "listener", script{events: 2 + t.IntN(8), gap: 150 * time.Millisecond})
	}},
	{5, turn.order},
	{1, turn.run},
}

var slotHolders = []string{"brief", "long"}

// applyLoad returns once load has ended and every turn is over.
func (f *fleet) applyLoad(load context.Context, seed uint64) {
	var all sync.WaitGroup
	for i, habit := range habits {
		all.Go(func() {
			dice := rand.New(rand.NewPCG(seed, uint64(i)+1))
			room := make(chan struct{}, mostAtOnce)
			for n := 0; load.Err() == nil; n++ {
				t := turn{f, rand.New(rand.NewPCG(dice.Uint64(), 0)), n, load}
				select {
				case room <- struct{}{}:
					all.Go(func() {
						defer func() { <-room }()
						habit.take(t)
					})
				default:
				}
				sleep(load, time.Duration(2*dice.Float64()/habit.rate*float64(time.Second)))
			}
		})
	}
	all.Wait()
}

func pick[T any](t turn, from []T) T { return from[t.IntN(len(from))] }

func (t turn) upTo(d time.Duration) time.Duration { return 1 + time.Duration(t.Int64N(int64(d))) }

func (t turn) brief() script {
	return script{work: t.upTo(60 * time.Millisecond), padding: t.IntN(2000)}
}

// request goes to any node. One caller in ten hangs up before the reply is due to end.
func (t turn) request(kind history.Kind, caller string, s script) request {
	r := request{script: s, kind: kind, caller: caller, node: t.IntN(nodeCount)}
	if t.IntN(10) == 0 {
		r.leave = t.upTo(s.work + time.Duration(s.events)*s.gap)
	}
	return r
}

func (t turn) call(kind history.Kind, caller string, s script) { t.send(t, t.request(kind, caller, s)) }

// newOrSpent is mostly the newest caller, who is spending its quota, and otherwise an earlier one, who must get no more.
func (t turn) newOrSpent() string {
	newest := t.n / 50
	if t.IntN(4) == 0 {
		newest = t.IntN(newest + 1)
	}
	return fmt.Sprint("caller-", newest)
}

func (t turn) spendTokens() {
	s := t.brief()
	s.tokens, s.events, s.gap = tokenHold-t.IntN(tokenHold/2), t.IntN(3), 50*time.Millisecond
	r := t.request(history.Tokens, t.newOrSpent(), s)
	r.cost = s.tokens
	t.send(t, r)
}

// spendTime makes calls as long as the first hold, so that no estimate is below the cost.
func (t turn) spendTime() {
	const work = 100 * time.Millisecond
	r := t.request(history.Time, "regular", script{work: work})
	r.cost = int(work.Milliseconds())
	t.send(t, r)
}

// outlastLease holds a slot for so long that it must be renewed, on the node for which no drain waits.
func (t turn) outlastLease() {
	t.send(t.load, request{kind: history.Slots, caller: "long", node: steady, events: 14, gap: lease / 10})
}

// crowd sends one node more than its slots can serve before the queue's wait is over.
func (t turn) crowd() {
	node := t.IntN(nodeCount)
	var all sync.WaitGroup
	for range 3 * capacity {
		r := t.request(history.Crowd, fmt.Sprint("crowd-", t.IntN(4)), script{work: 700 * time.Millisecond})
		r.node = node
		all.Go(func() { t.send(t, r) })
	}
	all.Wait()
}

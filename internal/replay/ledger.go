package replay

import (
	"context"
	"errors"
	"log/slog"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/time/rate"

	"github.com/weir/weir/internal/clock"
	"github.com/weir/weir/internal/records"
	"github.com/weir/weir/internal/reply"
)

const (
	// mostCalls caps a node's keyed calls, runs and waiting duplicates together, and apart from them its followers.
	mostCalls  = 10_000
	sweepEvery = 5 * time.Second
	// lastWords is how long calls that were stopped get to record it.
	lastWords = 2 * time.Second
)

var errShutdown = errors.New("the node is shutting down")

// A Ledger is one node's way to the calls in a store. It is safe for concurrent use.
type Ledger struct {
	store  records.Replies
	log    *slog.Logger
	warned rate.Sometimes
	finds  group[records.CallID, records.Call]
	writes group[records.CallWrite, records.Written]

	dir     string
	spooled atomic.Int64
	memory
	// stuck counts the calls whose steps the store is failing to take.
	stuck atomic.Int64

	followers atomic.Int64

	// alive ends when running calls must stop, and drained when they first all have.
	alive, drained context.Context
	stop           context.CancelCauseFunc
	endDrain       context.CancelFunc
	sweeper        sync.WaitGroup

	mu    sync.Mutex
	calls int
	idle  chan struct{} // made by a drain, and closed when calls is 0
	// held has this node's claims, each with a channel if somebody waits for its next step.
	held map[records.CallID]chan struct{}
	// reserved has the calls that are about to be claimed, each with a channel that is closed after that.
	reserved map[records.CallID]chan struct{}
}

// New starts a ledger, which sweeps the store until it is closed. Large request bodies wait in dir.
func New(store records.Replies, dir string, log *slog.Logger) *Ledger {
	l := &Ledger{
		store: store, log: log, dir: dir,
		warned:   rate.Sometimes{Interval: 5 * time.Second},
		finds:    group[records.CallID, records.Call]{send: store.FindCalls, lanes: 1, most: 512},
		writes:   group[records.CallWrite, records.Written]{send: store.WriteCalls, lanes: 1, most: 256},
		memory:   newMemory(),
		held:     map[records.CallID]chan struct{}{},
		reserved: map[records.CallID]chan struct{}{},
	}
	l.alive, l.stop = context.WithCancelCause(context.Background())
	l.drained, l.endDrain = context.WithCancel(context.Background())
	l.sweeper.Go(l.sweep)
	return l
}

// Ungroup gives each step a transaction of its own, so that what grouping gains
// can be measured. It must come before any call.
func (l *Ledger) Ungroup() {
	l.finds.lanes, l.finds.most, l.writes.lanes, l.writes.most = mostQueued, 1, mostQueued, 1
}

// Enter counts a call as running until Leave, so that Drain waits for it.
func (l *Ledger) Enter() *reply.Refusal {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.calls >= mostCalls || l.alive.Err() != nil {
		return overloaded("This node can take no more keyed calls or runs now.")
	}
	l.calls++
	return nil
}

// Leave ends what Enter began.
func (l *Ledger) Leave() {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.calls--; l.calls == 0 && l.idle != nil {
		close(l.idle)
		l.idle = nil
	}
}

// Follow counts a follower of a run until Unfollow. Drain does not wait for those.
func (l *Ledger) Follow() *reply.Refusal {
	if l.followers.Add(1) > mostCalls {
		l.Unfollow()
		return overloaded("This node can stream to no more followers now.")
	}
	return nil
}

// Unfollow ends what Follow began.
func (l *Ledger) Unfollow() { l.followers.Add(-1) }

func (l *Ledger) awaitIdle(ctx context.Context) bool {
	l.mu.Lock()
	if l.calls > 0 && l.idle == nil {
		l.idle = make(chan struct{})
	}
	idle := l.idle
	l.mu.Unlock()
	if idle == nil {
		return true
	}
	select {
	case <-idle:
		return true
	case <-ctx.Done():
		return false
	}
}

// Drain waits for the calls that are running. If ctx ends first it stops them,
// and their outcome is unknown.
func (l *Ledger) Drain(ctx context.Context) {
	defer l.endDrain()
	if l.alive.Err() != nil || l.awaitIdle(ctx) {
		return
	}
	l.stop(errShutdown)
	ctx, cancel := context.WithTimeout(context.Background(), lastWords)
	defer cancel()
	l.awaitIdle(ctx)
}

// Drained ends once Drain has returned.
func (l *Ledger) Drained() context.Context { return l.drained }

// Close stops the sweeper, and any call that a Drain has not seen out. It leaves the store open.
func (l *Ledger) Close() {
	l.stop(errShutdown)
	l.endDrain()
	l.sweeper.Wait()
}

func (l *Ledger) sweep() {
	for wait := sweepEvery; clock.Sleep(l.alive, wait) == nil; {
		start := time.Now()
		ctx, cancel := context.WithTimeout(l.alive, time.Minute)
		swept, err := l.store.SweepCalls(ctx)
		cancel()
		if wait = sweepEvery; err == nil && swept > 0 {
			wait = time.Since(start) // a backlog gets half of the database's time at most
		} else if err != nil && l.alive.Err() == nil {
			l.warn("cannot sweep expired replies", err)
		}
	}
}

func (l *Ledger) warn(what string, err error) {
	l.warned.Do(func() { l.log.Warn("idempotency: "+what, "error", err) })
}

// unavailable is the answer when the store fails before a call is made.
func (l *Ledger) unavailable(err error) *reply.Refusal {
	l.warn("the records store failed", err)
	return &reply.Refusal{Code: reply.LimiterUnavailable, Detail: "The store of replies cannot be reached, or is full.", RetryAfter: time.Second}
}

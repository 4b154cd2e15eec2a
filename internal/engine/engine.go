package engine

import (
	"context"
	"errors"
	"log/slog"
	"sync"
	"sync/atomic"
	"time"

	"github.com/weir/weir/internal/counter"
	"github.com/weir/weir/internal/memstore"
	"github.com/weir/weir/internal/meter"
	"github.com/weir/weir/internal/monitor"
	"github.com/weir/weir/internal/policy"
	"github.com/weir/weir/internal/recent"
)

// hints is how many callers' means, and how many callers' lines, a node remembers.
const hints = 200_000

// Options configures an Engine.
type Options struct {
	// Counters opens the shared store, if the policy names one.
	Counters counter.Opener
	Logger   *slog.Logger
	// SaveCounters keeps memory counters in the policy's data_dir across restarts.
	SaveCounters bool
	// Now replaces the real clock, to replay a log on its own time. It must be safe for concurrent use.
	Now func() time.Time
	// Monitor, if not nil, is told of each decision and settlement.
	Monitor *monitor.Monitor
}

// Overrides returns the rule and key that a caller is counted under, which are
// those given unless an operator changed them, and whether the caller is
// blocked. key is what [Key] makes of the caller. It runs for every charge.
type Overrides func(l *policy.Limit, rule *meter.Rule, key string) (_ *meter.Rule, _ string, blocked bool)

// An Engine decides and settles. It is safe for concurrent use.
type Engine struct {
	log *slog.Logger
	// memory holds the counters or, when shared is set, those of the local posture.
	memory    *memstore.Store
	shared    counter.Store
	monitor   *monitor.Monitor
	saver     *saver
	now       func() time.Time
	start     time.Time
	limits    atomic.Pointer[[]*policy.Limit]
	overrides Overrides
	blind     func() bool
	means     *recent.Cache[int64]
	lines     *recent.Cache[line]

	stop   context.CancelFunc
	tended sync.WaitGroup
}

// New returns an engine for a policy's limits. Close it when done.
func New(p *policy.Policy, o Options) (*Engine, error) {
	e := &Engine{log: o.Logger, monitor: o.Monitor, now: o.Now, means: recent.New[int64](hints), lines: recent.New[line](hints)}
	if e.now == nil {
		e.now = time.Now
	}
	e.start = e.now()
	e.limits.Store(&p.Limits)

	var err error
	switch {
	case p.Counters.URL != "" && o.Counters == nil:
		err = errors.New("the policy names shared counters: pass weir.WithCounters(redisstore.Open)")
	case p.Counters.URL != "":
		e.shared, err = o.Counters(p, e.log)
	case o.SaveCounters:
		e.saver, e.memory, err = openSaver(p, e.log)
	}
	if err != nil {
		return nil, err
	}
	if e.memory == nil {
		e.memory = memstore.New(memstore.Options{Now: o.Now})
		e.memory.Configure(p.Limits)
	}
	if e.monitor != nil {
		e.monitor.Configure(p.Limits)
	}
	var ctx context.Context
	ctx, e.stop = context.WithCancel(context.Background())
	e.tended.Go(func() { e.tend(ctx) })
	return e, nil
}

// Configure replaces the limits in force. What was spent is kept by name.
func (e *Engine) Configure(limits []*policy.Limit) {
	was := map[string]string{}
	for _, l := range *e.limits.Swap(&limits) {
		was[l.Name] = l.Identity
	}
	for _, l := range limits {
		if identity, ok := was[l.Name]; ok && identity != l.Identity {
			e.log.Warn("limit starts afresh, because its per, unit or shape changed", "limit", l.Name)
		}
	}
	e.memory.Configure(limits)
	if e.monitor != nil {
		e.monitor.Configure(limits)
	}
}

// Obey sets the source of overrides, and the test of whether they have yet to be read. While they
// have, a closed limit refuses, as its caller may be blocked. Call it before the engine is used.
func (e *Engine) Obey(o Overrides, blind func() bool) { e.overrides, e.blind = o, blind }

// Usage reports on a limit's table in this node's memory.
func (e *Engine) Usage(l *policy.Limit) memstore.Usage {
	if l.Rule == nil {
		return memstore.Usage{}
	}
	return e.memory.Usage(l)
}

// Close saves memory counters, or sends a shared store its last settlements.
func (e *Engine) Close() error {
	e.stop()
	e.tended.Wait()
	switch {
	case e.shared != nil:
		return e.shared.Close()
	case e.saver != nil:
		return e.saver.close(e.memory)
	}
	return nil
}

// elapsed is the engine's own steady clock, for hints.
func (e *Engine) elapsed() time.Duration { return e.now().Sub(e.start) }

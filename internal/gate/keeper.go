package gate

import (
	"context"
	"slices"
	"sync/atomic"
	"time"

	"github.com/weir/weir/internal/policy"
	"github.com/weir/weir/internal/replay"
)

// A keeper stores the replies of keyed calls and runs.
type keeper struct {
	// ledger is nil until a policy needs it, and then stays.
	ledger atomic.Pointer[replay.Ledger]
	// drain is how long close waits for the calls that are running.
	drain atomic.Int64
	// doors are those of the policy under which a run was last asked about.
	doors atomic.Pointer[doors]
}

// configure runs at the start and on each reload, once the records are open.
func (k *keeper) configure(g *Gate, p *policy.Policy) {
	if k.ledger.Load() == nil && slices.ContainsFunc(p.Routes, func(r *policy.Route) bool { return r.Idempotency != nil || r.Runs }) {
		k.ledger.Store(replay.New(g.Records(), p.DataDir, g.log))
	}
	k.drain.Store(int64(p.Timeouts.Drain))
}

func (k *keeper) close() {
	if l := k.ledger.Load(); l != nil {
		ctx, cancel := context.WithTimeout(context.Background(), time.Duration(k.drain.Load()))
		defer cancel()
		l.Drain(ctx)
		l.Close()
	}
}

// Drain waits for keyed calls and runs, which go on with no caller attached, and
// then ends the streams of runs' events. If ctx ends first it stops those calls,
// whose outcome is then unknown.
func (g *Gate) Drain(ctx context.Context) error {
	if l := g.keyed.ledger.Load(); l != nil {
		l.Drain(ctx)
	}
	return ctx.Err()
}

// Ledger keeps the gate's keyed calls. It is nil if no policy has needed one.
func (g *Gate) Ledger() *replay.Ledger { return g.keyed.ledger.Load() }

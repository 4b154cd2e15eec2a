package weir

import (
	"context"
	"fmt"
	"sync/atomic"
	"time"

	"github.com/weir/weir/internal/counter"
	"github.com/weir/weir/internal/engine"
	"github.com/weir/weir/internal/identity"
	"github.com/weir/weir/internal/meter"
	"github.com/weir/weir/internal/policy"
	"github.com/weir/weir/internal/reply"
)

// A Limiter is one bucket or window, counted by one attribute. It shares its
// counters with the routes that name the limit, follows reloads, and uses the
// limit's own numbers, not a tier's. It is safe for concurrent use.
type Limiter struct {
	engine *engine.Engine
	limit  atomic.Pointer[policy.Limit]
}

// A Result is a limiter's answer.
type Result struct {
	Allowed bool
	// Code is why not: "rate_limited", "limiter_unavailable", and so on.
	Code string
	// Remaining is what the key has left.
	Remaining int64
	// RetryAfter is when to come back, or 0 if there is no point.
	RetryAfter time.Duration
}

// Limiter returns the handle for a limit. Limits on time and concurrency need
// to see work end, so they take [Gate.Admit] instead.
func (g *Gate) Limiter(name string) (*Limiter, error) {
	g.mu.Lock()
	defer g.mu.Unlock()
	limit, err := plainLimit(g.inner.Policy(), name)
	if err != nil {
		return nil, err
	}
	if g.limiters[name] == nil {
		g.limiters[name] = &Limiter{engine: g.inner.Engine()}
		g.limiters[name].limit.Store(limit)
	}
	return g.limiters[name], nil
}

func plainLimit(p *policy.Policy, name string) (*policy.Limit, error) {
	l := p.Limit(name)
	switch {
	case l == nil:
		return nil, fmt.Errorf("limit %q is not declared", name)
	case len(l.Per) != 1 || l.Unit == policy.UnitTime || l.Shape != meter.Bucket && l.Shape != meter.Window:
		return nil, fmt.Errorf("limit %q is not a bucket or window with one per attribute and a unit other than time: use Gate.Admit", name)
	}
	return l, nil
}

// Allow spends one hold of key's allowance, which is one request unless the
// limit says otherwise. In memory it allocates nothing, unless it refuses.
// An empty key follows the limit's on_missing. By default all such calls share one counter.
func (l *Limiter) Allow(ctx context.Context, key string) Result {
	limit := l.limit.Load()
	per := limit.Per[0]
	if per.Lowercase || per.Index <= policy.AttrHost {
		key = identity.Canonical(per, key)
	}
	var c counter.Charge // a literal would be built aside and copied, which takes a fifth of the time
	c.Limit, c.Rule, c.Key, c.Anchor, c.Amount = limit, limit.Rule, key, key, limit.Hold
	if !engine.IsPlainKey(key) {
		switch {
		case key != "" || limit.OnMissing == policy.MissingIP:
		case limit.OnMissing == policy.MissingSkip || limit.Shadow:
			return Result{Allowed: true}
		default:
			return Result{Code: string(reply.InvalidRequest)}
		}
		values := make([]string, per.Index+1)
		values[per.Index] = key
		c.Key, c.Anchor, _ = engine.Key(limit, values)
	}
	if refusal := l.engine.AdmitOne(ctx, &c); refusal != nil {
		return Result{Code: string(refusal.Code), Remaining: max(0, c.Remaining), RetryAfter: refusal.Wait()}
	}
	return Result{Allowed: true, Remaining: max(0, c.Remaining)}
}

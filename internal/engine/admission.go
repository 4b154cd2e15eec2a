package engine

import (
	"context"
	"math/rand/v2"
	"sync"
	"time"

	"github.com/weir/weir/internal/counter"
	"github.com/weir/weir/internal/meter"
	"github.com/weir/weir/internal/monitor"
	"github.com/weir/weir/internal/policy"
	"github.com/weir/weir/internal/reply"
)

// Admit takes all of a ticket's charges, or refuses and takes none.
func (e *Engine) Admit(ctx context.Context, t *Ticket) *reply.Refusal {
	refusal := e.decide(ctx, t)
	if e.monitor != nil {
		e.watchDecision(t, refusal)
	}
	return refusal
}

func (e *Engine) decide(ctx context.Context, t *Ticket) *reply.Refusal {
	if t.chance != nil || len(t.Charges) == 0 {
		t.Charges, t.Terms = t.Charges[:0], t.Terms[:0]
		return t.chance
	}
	switch {
	case e.shared == nil:
		e.memory.Admit(ctx, t.Charges)
	case e.monitor == nil:
		e.shared.Admit(ctx, t.Charges)
	default:
		start := time.Now()
		e.shared.Admit(ctx, t.Charges)
		e.monitor.Waited(time.Since(start))
	}
	for i := range t.Charges {
		if !t.Charges[i].Taken {
			return e.resolve(ctx, t)
		}
	}
	return nil
}

var singles = sync.Pool{New: func() any { return new(Ticket) }}

// AdmitOne is Override, Admit and Answered for a charge that needs no settlement, where there is no Ticket to hand.
func (e *Engine) AdmitOne(ctx context.Context, c *counter.Charge) *reply.Refusal {
	blocked := e.Override(c)
	if e.cannotApply(c.Limit, c.Limit.OnFailure) {
		blocked = inapplicable(c.Limit)
	}
	if blocked != nil {
		e.Answered(blocked)
		return blocked
	}
	direct := e.shared == nil && e.monitor == nil
	if direct {
		if e.memory.AdmitOne(c); c.Taken {
			return nil
		} else if c.Blocks() {
			return e.refuse(c)
		}
	}
	t := singles.Get().(*Ticket)
	defer singles.Put(t)
	t.Reset()
	single, term := t.Append(c.Limit, c.Limit.OnFailure)
	*single, term.Fixed = *c, true
	decide := e.Admit
	if direct {
		decide = e.resolve
	}
	refusal := decide(ctx, t)
	c.Outcome, c.Taken = t.Charges[0].Outcome, t.Charges[0].Taken
	e.Answered(refusal)
	return refusal
}

// resolve decides a ticket of which the store did not take every charge.
func (e *Engine) resolve(ctx context.Context, t *Ticket) *reply.Refusal {
	worst := t.worst()
	if worst == nil {
		if refusal := e.applyPostures(ctx, t); refusal != nil {
			e.Refund(t)
			return refusal
		}
		if worst = t.worst(); worst == nil {
			return nil
		}
		t.Patient = false
	}
	e.Refund(t)
	if t.Patient && e.expects(worst) {
		t.Patient = false
		time.Sleep(worst.Wait)
		return e.decide(ctx, t)
	}
	return e.refuse(worst)
}

// worst is the blocking charge that the caller must hear of, or nil.
func (t *Ticket) worst() (worst *counter.Charge) {
	for i := range t.Charges {
		if c := &t.Charges[i]; c.Blocks() && tighter(c, worst) {
			worst = c
		}
	}
	return worst
}

func (e *Engine) refuse(c *counter.Charge) *reply.Refusal {
	l := c.Limit
	f := &reply.Refusal{Code: reply.RateLimited, Limit: l.Name, RetryAfter: c.Wait}
	switch {
	case c.Verdict == meter.Never:
		f.Code, f.Detail = reply.CostTooLarge, "The request costs more than the limit "+l.Name+" can ever allow."
		return f
	case l.Shape == meter.Concurrency:
		f.Code, f.Detail = reply.ConcurrencyLimited, "The limit "+l.Name+" allows no more calls at once."
	case l.Unit == policy.UnitTime:
		f.Code, f.Detail = reply.TimeLimited, "The server time allowed by the limit "+l.Name+" is spent."
	default:
		f.Detail = spent(l)
	}
	if l.Shape == meter.Bucket {
		f.RetryAfter = e.place(c)
	}
	return f
}

func spent(l *policy.Limit) string {
	return "The " + l.Unit + " allowed by the limit " + l.Name + " are spent."
}

// roll returns a random limit's refusal, or nil. It reads like a real one, since it is there to test clients.
func (e *Engine) roll(l *policy.Limit, key string) *reply.Refusal {
	outcome := monitor.Refused
	if rand.Float64() >= l.Random.Refuse {
		outcome = monitor.Admitted
	} else if l.Shadow {
		outcome = monitor.ShadowRefused
	}
	if e.monitor != nil {
		e.monitor.Decided(&counter.Charge{Limit: l, Key: key}, outcome)
	}
	if outcome != monitor.Refused {
		return nil
	}
	return &reply.Refusal{Code: reply.RateLimited, Limit: l.Name, RetryAfter: l.Random.RetryAfter, Detail: spent(l)}
}

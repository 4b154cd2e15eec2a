package replay

import (
	"context"
	"crypto/cipher"
	"errors"
	"math"
	"math/rand/v2"
	"sync"
	"time"

	"github.com/weir/weir/internal/clock"
	"github.com/weir/weir/internal/policy"
	"github.com/weir/weir/internal/records"
	"github.com/weir/weir/internal/reply"
)

// recordSize is what a record is taken to cost the store beyond its head and parts.
const recordSize = 200

var (
	errFenced  = errors.New("the call was taken from this node after its lease had lapsed")
	errNoRoom  = errors.New("the disk is nearly full")
	errStuck   = errors.New("the replies of earlier calls are waiting to be stored")
	errTooLong = errors.New("the call outlasted max_time with no caller")
)

// Terms are what a claim is made under.
type Terms struct {
	*policy.Idempotency
	Sizes *policy.Sizes
	// Account is who the stored bytes count against.
	Account Name
	// Tenant and Route are shown to an operator, who can release a call only if it has a Route.
	Tenant, Route string
}

// A Claim is the right to make one call. Its lease is renewed until it ends,
// which it must, by a step to a state other than Running.
type Claim struct {
	ledger *Ledger
	terms  Terms
	id     records.CallID
	fence  int64
	aead   cipher.AEAD
	digest Digest
	began  time.Time

	caller, ctx context.Context
	cancel      context.CancelCauseFunc
	unhook      func() bool

	// turn is held for the whole of a write, so that a claim's writes reach the store in order.
	turn    sync.Mutex
	parts   int64
	ended   bool
	renewal *time.Timer
}

// Claim takes the call, on disk, if it is free, or is still in the doubt that r
// found it in. If another attempt came first, it returns nil twice.
func (r *Record) Claim(caller context.Context, t Terms, head *Head) (*Claim, *reply.Refusal) {
	l := r.ledger
	// A database that is short of room may take a claim, which is small, and then not the reply.
	if l.stuck.Load() > 0 {
		return nil, l.unavailable(errStuck)
	}
	c := &Claim{ledger: l, terms: t, id: r.id, fence: 1 + rand.Int64N(math.MaxInt64), aead: r.name.sealer(), digest: head.Digest, began: time.Now(), caller: caller}
	w := Step{Claim: c, State: records.Running, Head: head}.write()
	w.Claim, w.Over, w.Quota, w.Tenant, w.Route = true, r.fence, t.Sizes.StoredPerTenant, t.Tenant, t.Route
	written, err := l.writes.ask(0, w)
	switch {
	case err != nil:
		if !errors.Is(err, records.ErrUnwritten) {
			go c.disown()
		}
		return nil, l.unavailable(err)
	case written[0].NoRoom:
		return nil, l.unavailable(errNoRoom)
	case written[0].Full > 0:
		return nil, &reply.Refusal{Code: reply.RateLimited, RetryAfter: written[0].Full,
			Detail: "The replies stored for this tenant are at their limit, so a new key must wait until some expire."}
	case !written[0].OK:
		return nil, nil
	}
	c.ctx, c.cancel = context.WithCancelCause(context.WithoutCancel(caller))
	c.unhook = context.AfterFunc(l.alive, func() { c.cancel(errShutdown) })
	l.announce(c.id, true)
	c.turn.Lock()
	defer c.turn.Unlock()
	c.renewal = time.AfterFunc(t.Lease/4, c.renew)
	return c, nil
}

// Begin claims a name that nobody has used.
func (l *Ledger) Begin(caller context.Context, name Name, t Terms, head *Head) (*Claim, *reply.Refusal) {
	return (&Record{ledger: l, name: name, id: name.ID()}).Claim(caller, t, head)
}

// disown frees a claim that may have been made although the store reported a
// failure. Left alone it would lapse, and a call never sent would read as unknown.
func (c *Claim) disown() {
	if c.ledger.Enter() != nil {
		return
	}
	defer c.ledger.Leave()
	_, _ = c.persist(0, []records.CallWrite{Step{Claim: c, State: records.Free}.write()})
}

// Context is for the call. It has the caller's values and outlives the caller.
func (c *Claim) Context() context.Context { return c.ctx }

// Stop ends the claim's context.
func (c *Claim) Stop(cause error) { c.cancel(cause) }

// Unknown is the answer to the caller if the call's outcome is not known.
func (c *Claim) Unknown() *reply.Refusal {
	refusal := unknown(c.id)
	refusal.Sent = true
	return refusal
}

func (c *Claim) renew() {
	if c.caller.Err() != nil && time.Since(c.began) > c.terms.MaxTime {
		c.cancel(errTooLong)
	}
	c.turn.Lock()
	defer c.turn.Unlock()
	if c.ended {
		return
	}
	c.renewal.Reset(c.terms.Lease / 4)
	written, err := c.ledger.writes.ask(0, Step{Claim: c, State: records.Running}.write())
	if err != nil {
		c.ledger.warn("cannot renew a lease", err)
	} else if !written[0].OK {
		c.end(errFenced)
	}
}

func (c *Claim) end(cause error) {
	c.ended = true
	c.renewal.Stop()
	c.unhook()
	c.cancel(cause)
	c.ledger.announce(c.id, false)
}

// A Step moves a claim on.
type Step struct {
	Claim *Claim
	State records.CallState
	// Head replaces the one that is stored, unless it is nil. It is given the claim's digest.
	Head *Head
	// Parts have numbers above those of earlier steps, and hold about PartSize at most.
	Parts []records.Part
}

func (s Step) write() records.CallWrite {
	c := s.Claim
	w := records.CallWrite{
		ID: c.id, Fence: c.fence, State: s.State, Lease: c.terms.Lease, TTL: c.terms.TTL,
		Last: c.parts, Account: records.CallID(c.terms.Account[:len(c.id)]),
	}
	if s.Head != nil {
		s.Head.Digest = c.digest
		w.Head = s.Head.seal(c.aead)
	}
	for _, part := range s.Parts {
		w.Parts, w.Last = append(w.Parts, records.Part{Number: part.Number, Data: c.aead.Seal(nil, nil, part.Data, nil)}), part.Number
		w.Size += int64(len(part.Data)) + PartCost
	}
	if s.State != records.Running {
		w.Size += int64(len(w.Head)) + recordSize
	}
	return w
}

// PartCost is what a part is taken to cost the store beyond its bytes.
const PartCost = 100

// Commit puts the steps on disk together. It keeps trying for one lease if the
// store fails. If it fails in the end, the claims are over, and will lapse.
func Commit(steps ...Step) error {
	writes, weight := make([]records.CallWrite, 0, len(steps)), 0
	for _, s := range steps {
		s.Claim.turn.Lock()
		defer s.Claim.turn.Unlock()
		w := s.write()
		writes, weight = append(writes, w), weight+int(w.Size)
	}
	var err error
	first := steps[0].Claim
	if state := steps[0].State; first.ended && (state == records.Running || state == records.Done) {
		err = errFenced // or an earlier part is missing
	} else if ok, failure := first.persist(weight, writes); failure != nil {
		err = failure
	} else if !ok {
		err = errFenced
	}
	if err != nil && !first.ended {
		first.ledger.log.Error("idempotency: cannot record what became of a call", "record", first.id, "error", err)
	}
	for i, s := range steps {
		switch c := s.Claim; {
		case c.ended:
		case err != nil || s.State != records.Running:
			c.end(err)
		default:
			c.parts = writes[i].Last
			c.ledger.announce(c.id, true)
		}
	}
	return err
}

// persist reports whether the first write was let through.
func (c *Claim) persist(weight int, writes []records.CallWrite) (bool, error) {
	const firstPause = 20 * time.Millisecond
	for start, pause := time.Now(), firstPause; ; pause = min(2*pause, time.Second) {
		written, err := c.ledger.writes.ask(weight, writes...)
		if err == nil {
			return written[0].OK, nil
		}
		if pause == firstPause && writes[0].State != records.Free {
			c.ledger.stuck.Add(1)
			defer c.ledger.stuck.Add(-1)
		}
		if time.Since(start) > c.terms.Lease || clock.Sleep(c.ledger.alive, pause) != nil {
			return false, err
		}
	}
}

// Free gives up a claim whose call was never made.
func (c *Claim) Free() { _ = Commit(Step{Claim: c, State: records.Free}) }

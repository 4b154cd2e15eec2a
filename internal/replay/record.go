package replay

import (
	"context"
	"crypto/cipher"
	"errors"
	"fmt"
	"time"

	"github.com/weir/weir/internal/records"
	"github.com/weir/weir/internal/reply"
)

// ownPoll is the shortest wait between looks at a call that this node holds,
// whose steps wake a waiter at once.
const ownPoll = 250 * time.Millisecond

// A Record is a call as it stood when it was read. One that is Free has nothing else.
type Record struct {
	Head
	State     records.CallState
	Parts     int64
	Cancelled bool

	ledger *Ledger
	name   Name
	id     records.CallID
	fence  int64
	aead   cipher.AEAD
	// edition tells this head from any other that the call has had.
	edition [editionSize]byte
}

// Find reads the record of that name.
func (l *Ledger) Find(name Name) (*Record, *reply.Refusal) {
	return (&Record{ledger: l, name: name, id: name.ID()}).Again()
}

// Again reads the record afresh. If nothing has changed it returns r itself.
func (r *Record) Again() (*Record, *reply.Refusal) {
	found, err := r.ledger.finds.ask(0, r.id)
	if err != nil {
		return nil, r.ledger.unavailable(err)
	}
	call := found[0]
	var edition [editionSize]byte
	copy(edition[:], call.Head)
	if call.State == r.State && call.Fence == r.fence && call.Parts == r.Parts && call.Cancelled == r.Cancelled && edition == r.edition {
		return r, nil
	}
	now := &Record{State: call.State, Parts: call.Parts, Cancelled: call.Cancelled, ledger: r.ledger, name: r.name, id: r.id, fence: call.Fence, edition: edition}
	if call.State != records.Free {
		now.aead = r.name.sealer()
		if now.Head, err = openHead(now.aead, call.Head); err != nil {
			return nil, r.ledger.unavailable(err)
		}
	}
	return now, nil
}

// Await returns the record once it has changed, or r itself if ctx ends first.
// A change made on this node is seen at once, and one made elsewhere within the interval.
func (r *Record) Await(ctx context.Context, interval time.Duration) (*Record, *reply.Refusal) {
	for {
		stepped, wait := r.ledger.nextStep(r.id), interval
		if stepped != nil {
			wait = max(wait, ownPoll)
		}
		if now, refusal := r.Again(); now != r {
			return now, refusal
		}
		// Every waiter wakes on the same beat, so that they share a query.
		select {
		case <-time.After(wait - time.Duration(time.Now().UnixNano())%wait):
		case <-stepped:
		case <-ctx.Done():
			return r, nil
		}
	}
}

// nextStep is closed at the next step of a call that this node holds. For any other call it is nil.
func (l *Ledger) nextStep(id records.CallID) <-chan struct{} {
	l.mu.Lock()
	defer l.mu.Unlock()
	step, held := l.held[id]
	if held && step == nil {
		step = make(chan struct{})
		l.held[id] = step
	}
	return step
}

func (l *Ledger) announce(id records.CallID, held bool) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if step := l.held[id]; step != nil {
		close(step)
	}
	if l.held[id] = nil; !held {
		delete(l.held, id)
	}
}

// Reserve says that this request is about to claim the call, until release. If
// another on this node already has, it returns a channel that is closed when
// that one is through. This is a courtesy, which spares a burst of duplicates
// from each holding a share of the caller's limits; only Claim decides.
func (r *Record) Reserve() (release func(), taken <-chan struct{}) {
	l := r.ledger
	l.mu.Lock()
	defer l.mu.Unlock()
	if taken := l.reserved[r.id]; taken != nil {
		return func() {}, taken
	}
	through := make(chan struct{})
	l.reserved[r.id] = through
	return func() {
		l.mu.Lock()
		defer l.mu.Unlock()
		delete(l.reserved, r.id)
		close(through)
	}, nil
}

// Abandon settles that a lapsed call is unknown, unless its owner is back, and reads it again.
func (r *Record) Abandon(ctx context.Context) (*Record, *reply.Refusal) {
	return r.change(ctx, r.ledger.store.AbandonCall)
}

// Cancel asks the owner of a running call to stop, and reads it again.
func (r *Record) Cancel(ctx context.Context) (*Record, *reply.Refusal) {
	return r.change(ctx, r.ledger.store.CancelCall)
}

func (r *Record) change(ctx context.Context, f func(context.Context, records.CallID) error) (*Record, *reply.Refusal) {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), storeTimeout)
	defer cancel()
	if err := f(ctx, r.id); err != nil && !errors.Is(err, records.ErrNotFound) {
		return nil, r.ledger.unavailable(err)
	}
	return r.Again()
}

// Unknown is the answer to a call whose outcome is not known.
func (r *Record) Unknown() *reply.Refusal { return unknown(r.id) }

func unknown(id records.CallID) *reply.Refusal {
	return &reply.Refusal{Code: reply.OutcomeUnknown, Detail: fmt.Sprintf(
		"The call under this key may or may not have had its effect. Check, then use a new key, or ask the operator to release record %s.", id)}
}

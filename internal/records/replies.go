package records

import (
	"context"
	"encoding/hex"
	"errors"
	"time"
)

// Replies keeps calls: idempotency claims, stored replies and runs. It does not
// know which is which, since all that tells them apart is sealed. Leases and
// expiry follow the database's clock, so the nodes' clocks need not agree.
type Replies interface {
	// FindCalls answers each id in order. One that is unused, free or expired gets the zero Call.
	FindCalls(ctx context.Context, ids []CallID) ([]Call, error)
	// WriteCalls makes the writes in one transaction, and answers each in order.
	// After any error but ErrUnwritten, they may have been made.
	WriteCalls(ctx context.Context, writes []CallWrite) ([]Written, error)
	// CallParts passes on, in order, up to most of the parts of one attempt that are numbered
	// from first to last, until part returns false. A part's bytes are good only during its call.
	CallParts(ctx context.Context, id CallID, fence, first, last int64, most int, part func(Part) bool) error

	// AbandonCall makes a lapsed call unknown, after which its owner cannot come back.
	AbandonCall(ctx context.Context, id CallID) error
	// CancelCall asks the owner of a running call to stop.
	CancelCall(ctx context.Context, id CallID) error

	// UnknownCalls lists the keys whose outcome is unknown, in the order of their ids. An empty tenant lists all.
	UnknownCalls(ctx context.Context, tenant string, after CallID, most int) ([]UnknownCall, error)
	// ReleaseCall frees such a key. For any other it returns ErrNotFound.
	ReleaseCall(ctx context.Context, id CallID) error
	// SweepCalls deletes some of the calls that have expired, and says how many.
	SweepCalls(ctx context.Context) (int, error)
}

// ErrUnwritten marks a failure that is known to have changed nothing.
var ErrUnwritten = errors.New("nothing was written")

// A CallID is a call's place in the store. It is written in hexadecimal.
type CallID [16]byte

func (id CallID) String() string { return hex.EncodeToString(id[:]) }

// MarshalText writes the id as String does.
func (id CallID) MarshalText() ([]byte, error) { return []byte(id.String()), nil }

// UnmarshalText reads what String wrote.
func (id *CallID) UnmarshalText(text []byte) error {
	b, err := hex.DecodeString(string(text))
	if err != nil || len(b) != len(id) {
		return errors.New("a record's id is 32 hexadecimal digits, as an outcome_unknown answer gives it")
	}
	*id = CallID(b)
	return nil
}

// A CallState says how far a call has come. Its numbers are stored.
type CallState int64

// The states.
const (
	// Free may be claimed.
	Free CallState = iota
	Running
	Done
	// Unknown may or may not have had its effect.
	Unknown
	// Lapsed is how a running call reads once its lease is over. It is never written.
	Lapsed
)

// A Call is a record as it stands.
type Call struct {
	State CallState
	// Fence is the random number that the present attempt chose when it claimed the call.
	Fence int64
	// Parts is the number of the last part, or 0.
	Parts     int64
	Cancelled bool
	Head      []byte
}

// A Part is a piece of a long reply, or of a run's events. Numbers rise from 1, and may have gaps.
type Part struct {
	Number int64
	Data   []byte
}

// A CallWrite claims a call, or is a step by the attempt that claimed it.
type CallWrite struct {
	ID    CallID
	Fence int64
	// Claim wins a call that is free, or one that is unknown or lapsed if Over is its fence.
	// Any other write needs a running call with the same Fence, and may safely be repeated.
	Claim bool
	Over  int64

	State CallState
	// The lease and the record's life both start again at each write.
	Lease, TTL time.Duration
	// Head replaces the one that is stored, unless it is nil.
	Head []byte
	// Parts are added. Last is the number of the last part so far.
	Parts []Part
	Last  int64

	// Account is charged Size bytes until the record expires. A claim is refused if it holds Quota already.
	Account     CallID
	Size, Quota int64
	// Tenant and Route tell an operator whose key a claim is. A run has neither.
	Tenant, Route string
}

// Written is what became of a write.
type Written struct {
	OK bool
	// Full is not zero if a claim's account is at its quota. It is the wait until some of that expires.
	Full time.Duration
	// NoRoom reports that a claim was refused because the disk might not take its reply.
	NoRoom bool
}

// An UnknownCall is a key that an operator may release.
type UnknownCall struct {
	ID        CallID    `json:"id"`
	Tenant    string    `json:"tenant"`
	Route     string    `json:"route"`
	ClaimedAt time.Time `json:"claimedAt"`
	ExpiresAt time.Time `json:"expiresAt"`
}

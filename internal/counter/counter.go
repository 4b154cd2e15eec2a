// Package counter is the contract between the engine and a store of balances.
package counter

import (
	"context"
	"log/slog"

	"github.com/weir/weir/internal/meter"
	"github.com/weir/weir/internal/policy"
)

// A Charge is one limit's part in one request. The engine fills in the first
// group of fields, and the store the second.
type Charge struct {
	Limit *policy.Limit
	// Rule is the caller's numbers: the limit's own, a tier's or an override's.
	Rule *meter.Rule
	// Key names the caller within the limit. It may hold a secret, so a store keeps only a hash of it.
	Key string
	// Anchor is the value of the limit's first attribute. A partitioned store
	// keeps charges together whose first attribute and Anchor are equal.
	Anchor string
	// Amount is the hold, from 0 to meter.MaxAmount. In a settlement it is the
	// correction, which is negative to give something back.
	Amount int64
	// Running promises a settlement, if the charge is taken. Until then a store that is full must not forget the caller.
	Running bool

	meter.Outcome
	// Taken reports that Amount was spent. Only a charge that was taken is ever settled.
	Taken bool
	// Lease names a concurrency slot on a store that leases them.
	Lease uint64
}

// Blocks reports whether this charge's verdict keeps the request out. A shadow
// limit never does, and one that cannot be counted is left to its posture.
func (c *Charge) Blocks() bool {
	return (c.Verdict == meter.NotYet || c.Verdict == meter.Never) && !c.Limit.Shadow
}

// A Store keeps balances. It is safe for concurrent use, and keeps no reference
// to a slice that it is given.
type Store interface {
	// Admit decides the charges together, in one round trip to each partition. No two of
	// them have the same limit and key. If any of
	// them blocks, none is taken, and those that fit describe the balance as it
	// stands. Otherwise all that fit are taken. A charge that cannot be counted,
	// because the store is full or out of reach, gets the verdict Unknown and is
	// not taken.
	Admit(ctx context.Context, charges []Charge)

	// Settle applies corrections to charges that Admit took, and frees the slot
	// of a concurrency charge, whose Amount is then -1. It does not wait, yet
	// takes effect before any later Admit on this Store.
	Settle(charges []Charge)

	// Look describes a balance under the charge's rule, whose Amount is 0, and
	// changes nothing. The verdict is Unknown if the store is out of reach.
	Look(c *Charge)

	// Nodes is how many nodes were last seen sharing the store, or 0 if that was never known.
	Nodes() int

	// Close sends the settlements that are waiting, within a bounded time.
	Close() error
}

// An Opener makes the shared store that a policy names. It succeeds while that store is down.
type Opener func(*policy.Policy, *slog.Logger) (Store, error)

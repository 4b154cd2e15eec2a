package records

import (
	"context"
	"errors"
	"time"

	"github.com/weir/weir/internal/policy"
)

// MaxOverrides caps the callers that have an override or have been reset.
const MaxOverrides = 1_000_000

// ErrTooManyOverrides reports that MaxOverrides has been reached.
var ErrTooManyOverrides = errors.New("1,000,000 callers already have an override or a reset; give many callers the same numbers with a tier")

// An Override is one caller's exception to one limit.
type Override struct {
	// ID is a digest, in hex, of the limit's identity and the caller's values.
	ID    string `json:"id"`
	Limit string `json:"limit"`
	// LimitIdentity is the limit's when the override was made. One with another identity is not affected.
	LimitIdentity string `json:"limitIdentity"`
	// Caller shows the values by attribute, with those that may be secret masked.
	Caller map[string]string `json:"caller"`
	// Numbers replace those of the caller's tier, for the Term.
	Numbers policy.Numbers `json:"numbers,omitzero"`
	Term
	// Block keeps the caller out. When it ends, the Numbers are as they were.
	Block   *Term     `json:"block,omitempty"`
	Updated time.Time `json:"updated"`
	// Resets counts the times that the caller was given a fresh balance. It outlives the rest.
	Resets int64 `json:"resets"`
}

// A Term says why something holds, and until when. A zero Ends is never reached.
type Term struct {
	Reason string    `json:"reason,omitempty"`
	Ends   time.Time `json:"ends,omitzero"`
}

// Over reports whether the term has ended.
func (t *Term) Over(now time.Time) bool { return !t.Ends.IsZero() && !now.Before(t.Ends) }

// Prune drops the numbers and the block if they have ended, and reports whether either is left.
func (o *Override) Prune(now time.Time) (inForce bool) {
	if o.Over(now) {
		o.Numbers, o.Term = policy.Numbers{}, Term{}
	}
	if o.Block != nil && o.Block.Over(now) {
		o.Block = nil
	}
	return o.Block != nil || o.Numbers != policy.Numbers{}
}

// Overrides keeps overrides.
type Overrides interface {
	// UpdateOverride stores what change does to an override, unless it fails.
	// One that does not exist yet has only its ID.
	UpdateOverride(ctx context.Context, e Event, id string, change func(*Override) error) (Override, error)
	// ListOverrides pages through those in force for one limit, or for all if that is empty, by ID.
	ListOverrides(ctx context.Context, limit string, page Page) ([]Override, error)
}

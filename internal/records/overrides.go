package records

import (
	"context"
	"errors"
	"time"
)

// MaxOverrides caps the callers that have an override or have been reset.
const MaxOverrides = 1_000_000

// ErrTooManyOverrides reports that MaxOverrides has been reached.
var ErrTooManyOverrides = errors.New("1,000,000 callers already have an override or a reset; give many callers the same numbers with a tier")

// An Override is one caller's exception to one limit.
type Override struct {
	// ID is a digest, in hex, of the limit and the caller's values.
	ID    string `json:"id"`
	Limit string `json:"limit"`
	// Caller shows the values by attribute, with those that may be secret masked.
	Caller map[string]string `json:"caller"`
	// Numbers replace the limit's own, and are spelled as in a policy.
	Numbers map[string]string `json:"numbers,omitempty"`
	Blocked bool              `json:"blocked"`
	Reason  string            `json:"reason"`
	// Ends is when Numbers and Blocked lapse, or zero.
	Ends    time.Time `json:"ends,omitzero"`
	Updated time.Time `json:"updated"`
	// Resets counts the times that the caller was given a fresh balance. It outlives the rest.
	Resets int64 `json:"resets"`
}

// InForce reports whether the numbers or the block apply at now.
func (o *Override) InForce(now time.Time) bool {
	return (o.Blocked || len(o.Numbers) > 0) && (o.Ends.IsZero() || now.Before(o.Ends))
}

// Overrides keeps overrides.
type Overrides interface {
	// UpdateOverride stores what change does to an override, unless it fails.
	// One that does not exist yet has only its ID.
	UpdateOverride(ctx context.Context, e Event, id string, change func(*Override) error) (Override, error)
	// ListOverrides pages through those in force for one limit, or for all if that is empty, by ID.
	ListOverrides(ctx context.Context, limit string, page Page) ([]Override, error)
}

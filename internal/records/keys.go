package records

import (
	"context"
	"crypto/sha256"
	"time"
)

// A Digest is a SHA-256.
type Digest = [sha256.Size]byte

// MaxBatch is the most keys that one call may add or touch.
const MaxBatch = 1000

// A Key is an API key, without its secret. A zero time means "never".
type Key struct {
	// ID stays the same when the key is rotated.
	ID     string `json:"id"`
	Hash   Digest `json:"-"`
	Last4  string `json:"last4"`
	Name   string `json:"name"`
	Tenant string `json:"tenant"`
	User   string `json:"user"`
	Tier   string `json:"tier"`
	// Scopes hold no spaces.
	Scopes   []string  `json:"scopes"`
	Created  time.Time `json:"created"`
	Expires  time.Time `json:"expires,omitzero"`
	Revoked  time.Time `json:"revoked,omitzero"`
	LastUsed time.Time `json:"lastUsed,omitzero"`
	// OverlapEnds is when the last of the secrets that were rotated out stops working.
	OverlapEnds time.Time `json:"overlapEnds,omitzero"`
}

// A Secret is what a node needs to know about one of a key's secrets, present or rotated out.
type Secret struct {
	Hash                   Digest
	ID, Tenant, User, Tier string
	// Scopes are joined by spaces.
	Scopes string
	// Ends is when it stops working, in Unix milliseconds, or 0.
	Ends    int64
	Revoked bool
}

// Keys keeps API keys. A key is never deleted, so a hash that was revoked cannot come back.
type Keys interface {
	// AddKeys stores the keys whose hashes are new, and counts them.
	AddKeys(ctx context.Context, e Event, keys []Key) (added int, err error)
	// Key finds a key by its ID.
	Key(ctx context.Context, id string) (Key, error)
	// ListKeys pages through the keys of one tenant, or of all if that is empty, by ID.
	ListKeys(ctx context.Context, tenant string, page Page) ([]Key, error)
	// UpdateKey stores what change does to a key's name, tier, scopes, expiry and
	// revocation, unless it fails. A new Hash rotates the key. Every secret but
	// the newest then ends at OverlapEnds, if it does not end sooner.
	UpdateKey(ctx context.Context, e Event, id string, change func(*Key) error) (Key, error)
	// TouchKeys moves the keys' last use forward. It is neither audited nor a change.
	TouchKeys(ctx context.Context, ids []string, at time.Time) error
}

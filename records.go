package weir

import (
	"context"
	"strings"

	"github.com/weir/weir/internal/gate"
	"github.com/weir/weir/internal/records"
)

// WithRecords lets the policy use API keys, overrides, idempotency and runs.
// Pass it sqlstore.Open. A policy that needs no records still opens no database,
// until `weir override` makes one in its data_dir.
func WithRecords(open records.Opener) Option { return func(o *gate.Options) { o.Records = open } }

// A Caller is who a key or a token says sent a request. What it does not say is empty.
type Caller struct {
	Tenant string
	// User is the key's user, or else its ID, or a token's subject.
	User string
	// KeyID stays the same when the key is rotated.
	KeyID  string
	Tier   string
	Scopes []string
}

// CallerOf returns the caller of the request whose context is ctx. It reports
// false unless the middleware checked a credential, as it does on a route with auth.
func CallerOf(ctx context.Context) (Caller, bool) {
	c := gate.CredentialOf(ctx)
	if c == nil {
		return Caller{}, false
	}
	return Caller{c.Tenant, c.User, c.KeyID, c.Tier, strings.Fields(c.Scopes)}, true
}

package weir

import (
	"context"
	"strings"

	"github.com/weir/weir/internal/engine"
	"github.com/weir/weir/internal/gate"
)

// ReportCost tells the middleware what the request whose context is ctx really
// cost in a named unit, such as tokens, or in milliseconds of "time". The last
// report before the handler returns counts. It does nothing if none of the
// request's limits has that unit.
func ReportCost(ctx context.Context, unit string, amount int64) {
	unit = strings.ToLower(unit)
	gate.ReportCost(ctx, unit, engine.Measure(unit, amount))
}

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

package gate

import (
	"context"
	"net/http"

	"github.com/weir/weir/internal/identity"
	"github.com/weir/weir/internal/policy"
)

// A Credential is what a key or a token says of its holder.
type Credential struct {
	Tenant, User, KeyID, Tier string
	// Scopes are joined by spaces.
	Scopes string
}

type credentialKey struct{}

// CredentialOf returns the credential of the middleware's request whose context is ctx, or nil.
func CredentialOf(ctx context.Context) *Credential {
	c, _ := ctx.Value(credentialKey{}).(*Credential)
	return c
}

// toldNames are the headers for the attributes from tenant to tier.
var toldNames = [...]string{"Weir-Tenant", "Weir-User", "Weir-Key-Id", "Weir-Tier"}

// A voucher is a call's credential, and the headers that tell it to the upstream.
// It stays with a pooled call, so that the proxy allocates nothing for it.
type voucher struct {
	Credential
	values *[len(toldNames)]string
	header http.Header
}

// vouch makes the credential the caller's identity, for the limits and for the upstream.
func (c *call) vouch() {
	v := &c.voucher
	if v.values == nil {
		v.values, v.header = new([len(toldNames)]string), make(http.Header, len(toldNames))
	}
	clear(v.header)
	for i, value := range [...]string{v.Tenant, v.User, v.KeyID, v.Tier} {
		a := c.policy.Attributes[policy.AttrTenant+policy.Attr(i)]
		if c.caller.Values[a.Index] = identity.Canonical(a, value); value != "" {
			v.values[i], v.header[toldNames[i]] = value, v.values[i:i+1:i+1]
		}
	}
	if c.told = v.header; c.target.proxy == nil {
		// A handler or an asker may keep what it is given.
		v.values, v.header = nil, nil
		r, kept := c.edit(), v.Credential
		*r = *r.WithContext(context.WithValue(r.Context(), credentialKey{}, &kept))
	}
}

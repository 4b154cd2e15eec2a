package admin

import (
	"cmp"
	"context"
	"errors"
	"net/http"
	"slices"
	"strings"
	"time"

	"github.com/weir/weir/internal/keys"
	"github.com/weir/weir/internal/policy"
	"github.com/weir/weir/internal/records"
)

// DefaultOverlap is how long a secret works after it is rotated out.
const DefaultOverlap = "24h"

// A Key is an API key as an operator sees it.
type Key struct {
	records.Key
	// Status is active, expired or revoked.
	Status string `json:"status"`
	// Secret is set only in the answer that makes it.
	Secret string `json:"key,omitempty"`
}

func showKey(k records.Key) Key {
	status := "active"
	if !k.Revoked.IsZero() {
		status = "revoked"
	} else if !k.Expires.IsZero() && !time.Now().Before(k.Expires) {
		status = "expired"
	}
	return Key{Key: k, Status: status}
}

// A NewKey describes a key to make. Only Tenant is required.
type NewKey struct {
	Tenant  string   `json:"tenant"`
	User    string   `json:"user,omitempty"`
	Name    string   `json:"name,omitempty"`
	Tier    string   `json:"tier,omitempty"`
	Scopes  []string `json:"scopes,omitempty"`
	Expires string   `json:"expires,omitempty"`
}

// A KeyChange replaces the fields that are not nil.
type KeyChange struct {
	Name    *string   `json:"name,omitempty"`
	Tier    *string   `json:"tier,omitempty"`
	Scopes  *[]string `json:"scopes,omitempty"`
	Expires *string   `json:"expires,omitempty"`
}

// A Rotation says how long the old secret goes on working, and may give the key a new expiry.
type Rotation struct {
	Overlap string `json:"overlap,omitempty"`
	Expires string `json:"expires,omitempty"`
}

// A Revocation ends a key for good or, with OldSecrets, only the overlap of a rotation.
type Revocation struct {
	OldSecrets bool   `json:"oldSecrets,omitempty"`
	Reason     string `json:"reason,omitempty"`
}

// CreateKey makes a key. Its answer is the only place where the secret ever is.
func (o *Operator) CreateKey(ctx context.Context, n NewKey) (Key, error) {
	k, err := o.newKey(n, time.Now())
	if err != nil {
		return Key{}, err
	}
	s, err := o.writable()
	if err != nil {
		return Key{}, err
	}
	secret := o.newSecret(&k)
	if _, err := s.AddKeys(ctx, o.Event("key.create", k.ID, n), []records.Key{k}); err != nil {
		return Key{}, err
	}
	made := showKey(k)
	made.Secret = secret
	return made, nil
}

func (o *Operator) newKey(n NewKey, now time.Time) (records.Key, error) {
	k := records.Key{ID: keys.NewID(now), Tenant: n.Tenant, User: n.User, Created: asStored(now)}
	if n.Tenant == "" {
		return k, invalidf("tenant is required")
	}
	err := cmp.Or(o.checkText("tenant", n.Tenant, longestName), o.checkText("user", n.User, longestName),
		o.apply(KeyChange{&n.Name, &n.Tier, &n.Scopes, &n.Expires}, &k, now))
	return k, err
}

func (o *Operator) newSecret(k *records.Key) string {
	secret := keys.NewSecret(o.Policy.Keys.Prefix)
	k.Hash, k.Last4 = keys.Hash(secret), secret[len(secret)-4:]
	return secret
}

func (o *Operator) apply(c KeyChange, k *records.Key, now time.Time) (err error) {
	if c.Name != nil {
		k.Name, err = *c.Name, o.checkText("name", *c.Name, longestName)
	}
	if c.Tier != nil && err == nil {
		k.Tier, err = o.parseTier(*c.Tier)
	}
	if c.Scopes != nil && err == nil {
		k.Scopes, err = o.parseScopes(*c.Scopes)
	}
	if c.Expires != nil && err == nil {
		k.Expires, err = parseEnd("expires", *c.Expires, now)
	}
	return err
}

func (o *Operator) parseTier(name string) (string, error) {
	tier := strings.ToLower(name)
	switch {
	case tier == "" || slices.Contains(o.Policy.Tiers, tier):
		return tier, nil
	case len(o.Policy.Tiers) == 0:
		return "", invalidf("tier %.24q is not declared: the policy has no tiers; add one under a limit's tiers", name)
	}
	return "", invalidf("tier %.24q is not declared: the policy has %s", name, strings.Join(o.Policy.Tiers, ", "))
}

func (o *Operator) parseScopes(given []string) ([]string, error) {
	if len(given) > mostScopes {
		return nil, invalidf("a key has at most %d scopes", mostScopes)
	}
	for _, scope := range given {
		if _, err := policy.ParseScope(scope); err != nil || scope == "" {
			return nil, invalidf("a scope is one word, such as execute:write; give each separately")
		}
		if err := o.checkText("a scope", scope, longestName); err != nil {
			return nil, err
		}
	}
	return append([]string{}, slices.Compact(slices.Sorted(slices.Values(given)))...), nil
}

// Key finds a key by its ID.
func (o *Operator) Key(ctx context.Context, id string) (Key, error) {
	return o.withKey(id, func(s records.Store) (records.Key, error) { return s.Key(ctx, id) })
}

// withKey never quotes an ID of the wrong form, which is most likely a secret.
func (o *Operator) withKey(id string, f func(records.Store) (records.Key, error)) (Key, error) {
	if !keys.IsID(id) {
		return Key{}, Problemf(http.StatusNotFound, "that is not a key's ID, which begins with key_ and is shown by weir keys list")
	}
	var k records.Key
	s, err := o.Records(false)
	if s != nil {
		k, err = f(s)
	}
	if errors.Is(err, records.ErrNotFound) || s == nil && err == nil {
		err = Problemf(http.StatusNotFound, "there is no key %s", id)
	}
	return showKey(k), err
}

func (o *Operator) changeKey(ctx context.Context, action, id string, detail any, change func(*records.Key) error) (Key, error) {
	return o.withKey(id, func(s records.Store) (records.Key, error) {
		return s.UpdateKey(ctx, o.Event(action, id, detail), id, func(k *records.Key) error {
			if !k.Revoked.IsZero() && action != "key.revoke" {
				return Problemf(http.StatusConflict, "%s is revoked, and cannot be changed; create a new key", id)
			}
			return change(k)
		})
	})
}

// ListKeys lists the keys of one tenant, or of all, oldest first.
func (o *Operator) ListKeys(ctx context.Context, tenant string, p records.Page) (Page[Key], error) {
	return list(o, p.Size,
		func(s records.Store, size int) ([]records.Key, error) {
			return s.ListKeys(ctx, tenant, records.Page{After: p.After, Size: size})
		},
		func(k records.Key) (Key, string) { return showKey(k), k.ID })
}

// UpdateKey changes a key's name, tier, scopes or expiry.
func (o *Operator) UpdateKey(ctx context.Context, id string, c KeyChange) (Key, error) {
	if c == (KeyChange{}) {
		return Key{}, invalidf("nothing to change: give a name, tier, scopes or expires")
	}
	return o.changeKey(ctx, "key.update", id, c, func(k *records.Key) error { return o.apply(c, k, time.Now()) })
}

// RotateKey gives a key a new secret. Its ID stays, and with it its counters, overrides and stored replies.
func (o *Operator) RotateKey(ctx context.Context, id string, r Rotation) (Key, error) {
	r.Overlap = cmp.Or(r.Overlap, DefaultOverlap)
	overlap, err := policy.ParseDuration(r.Overlap)
	if err != nil && r.Overlap != "0" {
		return Key{}, invalidf("overlap must be a duration such as 24h, or 0s for none")
	}
	var secret string
	key, err := o.changeKey(ctx, "key.rotate", id, r, func(k *records.Key) (err error) {
		now := time.Now()
		if showKey(*k).Status == "expired" && r.Expires == "" {
			return Problemf(http.StatusConflict, "%s has expired; give it a new expiry as you rotate it", id)
		}
		if k.OverlapEnds = asStored(now.Add(overlap)); overlap == 0 {
			k.OverlapEnds = time.Time{} // over on every node, whatever its clock says
		}
		// A new expiry is for the new secret, and must not lengthen the life of the old one.
		if !k.Expires.IsZero() && k.Expires.Before(k.OverlapEnds) {
			k.OverlapEnds = k.Expires
		}
		if r.Expires != "" {
			k.Expires, err = parseEnd("expires", r.Expires, now)
		}
		secret = o.newSecret(k)
		return err
	})
	if err == nil {
		key.Secret = secret
	}
	return key, err
}

// RevokeKey ends a key, or its old secrets. Doing so twice is harmless.
func (o *Operator) RevokeKey(ctx context.Context, id string, r Revocation) (Key, error) {
	if err := o.checkText("reason", r.Reason, longestNote); err != nil {
		return Key{}, err
	}
	return o.changeKey(ctx, "key.revoke", id, r, func(k *records.Key) error {
		if k.OverlapEnds = (time.Time{}); !r.OldSecrets && k.Revoked.IsZero() {
			k.Revoked = asStored(time.Now())
		}
		return nil
	})
}

// Package token verifies JSON Web Tokens.
package token

import (
	"context"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"log/slog"
	"strconv"
	"strings"
	"time"
	"unicode"

	"github.com/golang-jwt/jwt/v5"

	"github.com/weir/weir/internal/policy"
	"github.com/weir/weir/internal/recent"
)

const (
	// earliness is how far the issuer's clock may be ahead. A token gets no time past its expiry.
	earliness = 30 * time.Second
	// At most remembered tokens, of up to longestRemembered bytes, skip the signature check when they come again.
	remembered, longestRemembered = 1 << 16, 4 << 10
)

// ErrUnavailable reports that the issuer's keys cannot be had, so that nobody knows whether a token is good.
var ErrUnavailable = errors.New("the issuer's keys cannot be read")

// A rejection says what is wrong with a token, in words that its sender may be shown.
type rejection string

func (r rejection) Error() string { return string(r) }

const errExpired = rejection("it has expired")

// Claims are what a policy reads from a token. They are shared, and must not be changed.
type Claims struct {
	// User is the subject, unless the policy reads user from another claim.
	User string
	// Scopes are joined by spaces.
	Scopes string
	// Values has the value of each jwt_claim attribute, by its name.
	Values map[string]string

	digest  [sha256.Size]byte
	expires time.Time
	keys    *keySet
}

// A Verifier checks tokens against one policy.
type Verifier struct {
	policy *policy.Policy
	parser *jwt.Parser
	source *source
	seen   *recent.Cache[*Claims]
}

// New returns the verifier for a policy that has a jwt section. It fails on a
// key file that cannot be used, but not on a JWKS that is down. If previous is
// not nil and has the same JWKS, the keys that it fetched are kept.
func New(p *policy.Policy, previous *Verifier, log *slog.Logger) (*Verifier, error) {
	v := &Verifier{
		policy: p, seen: recent.New[*Claims](remembered), source: &source{config: p.JWT, log: log},
		parser: jwt.NewParser(jwt.WithValidMethods(p.JWT.Algorithms), jwt.WithIssuer(p.JWT.Issuer), jwt.WithAudience(p.JWT.Audience),
			jwt.WithExpirationRequired(), jwt.WithLeeway(earliness), jwt.WithJSONNumber(), jwt.WithStrictDecoding()),
	}
	switch {
	case p.JWT.KeyFile != "":
		keys, err := v.source.load(nil)
		if err != nil {
			return nil, err
		}
		v.source.state.Store(&standing{keys: keys, loaded: time.Now(), tried: time.Now()})
	case previous != nil && previous.policy.JWT.JWKS == p.JWT.JWKS:
		v.source = previous.source
	default:
		v.source.state.Store(new(standing))
		v.source.refresh()
	}
	return v, nil
}

// Verify checks a token's signature, algorithm, issuer, audience and times. Any
// error but ErrUnavailable is a reason that may be shown to the caller.
func (v *Verifier) Verify(ctx context.Context, text string, now time.Time) (*Claims, error) {
	digest, slot := sha256.Sum256([]byte(text)), recent.KeyOf("", text)
	c, ok := v.seen.Get(slot)
	if !ok || c.digest != digest || c.keys != v.source.current(ctx, now) {
		var err error
		if c, err = v.parse(ctx, text, now); err != nil {
			return nil, err
		}
		if c.digest = digest; len(text) <= longestRemembered {
			v.seen.Put(slot, c)
		}
	}
	if !now.Before(c.expires) {
		return nil, errExpired
	}
	return c, nil
}

func (v *Verifier) parse(ctx context.Context, text string, now time.Time) (*Claims, error) {
	c, all := new(Claims), jwt.MapClaims{}
	_, err := v.parser.ParseWithClaims(text, all, func(t *jwt.Token) (_ any, err error) {
		if _, critical := t.Header["crit"]; critical {
			return nil, rejection("it needs an extension that is not supported")
		}
		id, _ := t.Header["kid"].(string)
		if c.keys, err = v.source.having(ctx, id, t.Method.Alg(), now); err != nil {
			return nil, err
		}
		return c.keys.matching(id, t.Method.Alg()), nil
	})
	if err != nil {
		return nil, explain(err)
	}
	expires, _ := all.GetExpirationTime() // the parser has checked it
	c.expires = expires.Time
	c.User, c.Scopes = claimText(all["sub"]), scopes(all)
	told := c.User
	for _, a := range v.policy.Attributes {
		if a.Source != policy.FromJWTClaim {
			continue
		}
		if c.Values == nil {
			c.Values = map[string]string{}
		}
		value := claimText(lookUp(all, a.Field))
		if c.Values[a.Name], told = value, told+value; a.Index == policy.AttrUser {
			c.User = value
		}
	}
	if strings.TrimSpace(c.User) == "" {
		return nil, rejection("it names no user")
	}
	if strings.ContainsFunc(told, unicode.IsControl) {
		return nil, rejection("a claim holds a control character")
	}
	return c, nil
}

// explain never passes on the library's own text, which may quote the token.
func explain(err error) error {
	if r, ok := errors.AsType[rejection](err); ok {
		return r
	}
	switch {
	case errors.Is(err, ErrUnavailable):
		return ErrUnavailable
	case errors.Is(err, jwt.ErrTokenMalformed):
		return rejection("it is not a JWT")
	case errors.Is(err, jwt.ErrTokenExpired):
		return errExpired
	case errors.Is(err, jwt.ErrTokenNotValidYet):
		return rejection("it is not valid yet")
	case errors.Is(err, jwt.ErrTokenInvalidIssuer):
		return rejection("it is from another issuer")
	case errors.Is(err, jwt.ErrTokenInvalidAudience):
		return rejection("it is for another audience")
	case errors.Is(err, jwt.ErrTokenInvalidClaims):
		return rejection("it needs well-formed iss, aud and exp claims")
	}
	return rejection("its signature or algorithm is not accepted")
}

// lookUp follows a dotted path. A name that has dots of its own, as a URL does, is found whole.
func lookUp(object map[string]any, path string) any {
	if v, ok := object[path]; ok {
		return v
	}
	for i, c := range path {
		if c != '.' {
			continue
		}
		if inner, ok := object[path[:i]].(map[string]any); ok {
			return lookUp(inner, path[i+1:])
		}
	}
	return nil
}

// claimText is "" for anything but a string, a number or a boolean.
func claimText(v any) string {
	switch v := v.(type) {
	case string:
		return v
	case json.Number:
		return v.String()
	case bool:
		return strconv.FormatBool(v)
	}
	return ""
}

// scopes reads the scope claim of RFC 9068, or else scp, as a string or a list.
func scopes(all jwt.MapClaims) string {
	v, ok := all["scope"]
	if !ok {
		v = all["scp"]
	}
	list, ok := v.([]any)
	if !ok {
		return claimText(v)
	}
	var names []string
	for _, item := range list {
		if name := claimText(item); !strings.Contains(name, " ") {
			names = append(names, name)
		}
	}
	return strings.Join(names, " ")
}

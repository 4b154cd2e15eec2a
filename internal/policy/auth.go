package policy

import (
	"errors"
	"net/url"
	"strings"
	"time"

	"github.com/weir/weir/internal/access"
	"github.com/weir/weir/internal/meter"
)

// Auth is the credential that a route asks for.
type Auth string

// The credentials.
const (
	AuthKey Auth = "key"
	AuthJWT Auth = "jwt"
)

// Keys configures API keys.
type Keys struct {
	Prefix string
	// Grace is how long a key already seen keeps working while the database is down.
	Grace time.Duration
	// Failures counts failed authentication by address. It is nil if no route has auth.
	Failures *Limit
}

// JWT says which tokens are believed. One of JWKS and KeyFile is set.
type JWT struct {
	JWKS, KeyFile    string
	Issuer, Audience string
	Algorithms       []string
	// Forward leaves the token on the request, for an upstream that reads it too.
	Forward bool
}

func (d *decoder) auth(top *mapping) {
	m := top.get("keys").mapping()
	defer m.close()
	d.p.Keys = Keys{
		Prefix: read(m.get("prefix"), "weir_sk_", parseName),
		Grace:  m.get("grace").duration(10*time.Second, time.Second),
	}
	d.failures(m.get("failures"))
	d.p.JWT = top.get("jwt").jwt()
}

// failures adds a limit that no route names, so that it is stored, overridden and reported like any other.
func (d *decoder) failures(v *value) {
	l := &Limit{
		Name: "failed-authentication", Unit: UnitRequests, Shape: meter.Window, Hold: 1,
		OnFailure: Local, OnMissing: MissingIP, MaxKeys: 200_000, numbers: Numbers{Limit: "20", Period: "1m"},
	}
	l.Identity = l.Name + "|window|requests|ip"
	m := v.mapping()
	numbers, rule := l.decodeRule(m, func(key, _ string) *value { return m.get(key) })
	l.numbers, l.Rule = numbers.over(l.numbers), rule
	d.finally(func() {
		if taken := d.p.limits[l.Name]; taken != nil {
			d.failf(taken.Line, "limit %q is built in; set its numbers with keys: {failures: {limit: 20, period: 1m}}", l.Name)
		} else if len(d.asked) > 0 {
			l.Index, l.Per = len(d.p.Limits), []*Attribute{d.p.Attributes[AttrIP]}
			d.p.Limits, d.p.limits[l.Name], d.p.Keys.Failures = append(d.p.Limits, l), l, l
		}
	})
}

func (v *value) jwt() *JWT {
	m := v.mapping()
	j := &JWT{
		JWKS:     read(m.get("jwks"), "", parseJWKS),
		KeyFile:  m.get("key_file").file(),
		Issuer:   m.need("issuer", "the iss claim that tokens must have").text(""),
		Audience: m.need("audience", "the aud claim that tokens must have").text(""),
		Forward:  m.get("forward").boolean(false),
	}
	algorithms := m.need("algorithms", "such as [RS256]")
	for _, item := range algorithms.list() {
		j.Algorithms = append(j.Algorithms, choice(item, "",
			"RS256", "RS384", "RS512", "PS256", "PS384", "PS512", "ES256", "ES384", "ES512", "EdDSA", "HS256", "HS384", "HS512"))
	}
	m.close()
	if !v.set() {
		return nil
	}
	if (j.JWKS == "") == (j.KeyFile == "") {
		v.failf("needs exactly one of jwks and key_file")
	}
	if algorithms.set() && len(j.Algorithms) == 0 {
		algorithms.failf("needs at least one, such as RS256")
	}
	return j
}

// parseJWKS refuses plain HTTP across a network, where anyone on the way could supply the keys.
func parseJWKS(text string) (string, error) {
	u, err := url.Parse(text)
	if err == nil && (u.Scheme == "https" && u.Host != "" || u.Scheme == "http" && access.Loopback(u.Hostname())) {
		return text, nil
	}
	return "", errors.New("must be an https:// URL, or http:// on loopback; for a file, use key_file")
}

// routeAuth decodes a route's auth and scopes.
func (d *decoder) routeAuth(r *Route, m *mapping) {
	auth, scopes := m.get("auth"), m.get("scopes")
	if r.Auth = choice(auth, "", AuthKey, AuthJWT); r.Auth != "" {
		d.asked[r.Auth] = true
	}
	if r.Auth == AuthJWT && d.p.JWT == nil {
		auth.failf("jwt needs a jwt section, with jwks or key_file, issuer, audience and algorithms")
	}
	for _, item := range scopes.list() {
		r.Scopes = append(r.Scopes, read(item, "", ParseScope))
	}
	if len(r.Scopes) > 0 && r.Auth == "" {
		d.finally(func() {
			if len(d.asked) == 0 {
				scopes.failf("only a credential has scopes; add auth: key or auth: jwt")
			}
		})
	}
}

// ParseScope accepts the scope-token of RFC 6749, less the comma, which is more likely a list gone wrong.
func ParseScope(text string) (string, error) {
	if strings.ContainsFunc(text, func(c rune) bool { return c <= ' ' || c > '~' || strings.ContainsRune(`"\,`, c) }) {
		return "", errors.New("a scope is one word, such as execute:write; list several as [a, b]")
	}
	return text, nil
}

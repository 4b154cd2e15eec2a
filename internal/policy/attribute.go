package policy

import (
	"errors"
	"maps"
	"slices"
	"strings"
)

// An Attr is an attribute's place in Policy.Attributes.
type Attr int

// The built-in attributes, which every policy has.
const (
	AttrIP Attr = iota
	AttrHost
	AttrTenant
	AttrUser
	AttrKey
	AttrTier
	// BuiltIn is how many there are.
	BuiltIn
)

// OfCredential reports whether, on a route with auth, the attribute comes from the credential alone.
func (a Attr) OfCredential() bool { return a >= AttrTenant && a <= AttrTier }

// A Source is where an attribute's value is read.
type Source string

// The sources. A built-in attribute that the file does not declare has none.
const (
	FromHeader   Source = "header"
	FromQuery    Source = "query"
	FromCookie   Source = "cookie"
	FromPath     Source = "path"
	FromJSON     Source = "json"
	FromForm     Source = "form"
	FromJWTClaim Source = "jwt_claim"
	// FromApp is supplied by the Go program that embeds Weir, and is written {app: true}.
	FromApp Source = "app"
)

// An Attribute is a fact about a caller or a request.
type Attribute struct {
	Name   string
	Index  Attr
	Source Source
	// Field is the name to read from the source: a header in canonical form, a
	// wildcard of a route, a dotted path into JSON, and so on.
	Field string
	// TrustClient believes a header from any peer.
	TrustClient bool
	Lowercase   bool
	// Line is its place in the file, or 0 if the file does not declare it.
	Line int
}

// maxAttributes bounds those that a file declares, since every request has room for them all.
const maxAttributes = 1000

var sources = []Source{FromHeader, FromQuery, FromCookie, FromPath, FromJSON, FromForm, FromJWTClaim, FromApp}

func (d *decoder) attributes(top *mapping) {
	p := d.p
	p.attributes = map[string]*Attribute{}
	add := func(name string) *Attribute {
		a := &Attribute{Name: name, Index: Attr(len(p.Attributes))}
		p.Attributes, p.attributes[name] = append(p.Attributes, a), a
		return a
	}
	for _, name := range [BuiltIn]string{"ip", "host", "tenant", "user", "key", "tier"} {
		add(name)
	}
	declared := top.get("attributes")
	entries := declared.entries()
	if len(entries) > maxAttributes {
		declared.failf("there are %d, and the most is %d", len(entries), maxAttributes)
	}
	for _, v := range entries {
		v.subject = &subject{"attribute", v.key}
		switch a := p.Attribute(v.name()); {
		case a == nil:
			d.source(add(strings.ToLower(v.key)), v)
		case a.Index == AttrIP:
			v.failf("is built in; to read it from a header, set trusted_proxies and client_ip_header")
		case a.Index == AttrHost:
			v.failf("is built in, and is always the request's host; choose another name")
		case a.Line != 0:
			v.failf("is already declared on line %d; letter case does not tell attributes apart", a.Line)
		default:
			d.source(a, v)
		}
	}
}

func (d *decoder) source(a *Attribute, v *value) {
	a.Line = v.line
	m := v.mapping()
	for _, source := range sources {
		field := m.get(string(source))
		if !field.set() || source == FromApp && !field.boolean(true) {
			continue
		}
		if a.Source != "" {
			field.failf("the attribute is already read from %s, and can have one source", a.Source)
		}
		switch a.Source = source; source {
		case FromApp:
		case FromHeader:
			a.Field = read(field, "", parseHeaderName)
		case FromJSON:
			a.Field = read(field, "", parseJSONPath)
		default:
			a.Field = field.text("")
		}
	}
	a.TrustClient = choice(m.get("trust"), "proxy", "proxy", "client") == "client"
	a.Lowercase = m.get("lowercase").boolean(false)
	m.close()
	if a.Source == "" {
		v.failf("needs a source: %s", oneOf(sources))
	}
	d.finally(func() {
		switch {
		case a.Source == FromHeader && !a.TrustClient && len(d.p.TrustedProxies) == 0:
			v.failf("a header is believed only from a trusted proxy; set trusted_proxies, or add trust: client if callers may pick it")
		case a.Source == FromPath && !d.wildcards[a.Field]:
			v.failf("no route's match has the wildcard {%.64s}", m.get("path").written())
		case a.Source == FromJWTClaim && !d.asked[AuthJWT]:
			v.failf("jwt_claim needs a route with auth: jwt")
		}
	})
}

func parseJSONPath(text string) (string, error) {
	if slices.Contains(strings.Split(text, "."), "") || strings.HasPrefix(text, "$.") || strings.ContainsAny(text, "[]") {
		return "", errors.New("must be names joined by dots, such as usage.total_tokens")
	}
	return text, nil
}

// supplied reports whether any request can have the attribute. It is for checks that run finally.
func (d *decoder) supplied(a *Attribute) bool {
	return a.Index <= AttrHost || a.Source != "" || d.asked[AuthKey] || d.asked[AuthJWT] && a.Index == AttrUser || !d.p.ReadsRequests()
}

// attribute reads the name of an attribute, and returns nil if there is none.
func (v *value) attribute() *Attribute {
	name := v.text("")
	a := v.d.p.Attribute(name)
	if a == nil && name != "" {
		near := v.d.nearest(name, maps.Keys(v.d.p.attributes))
		v.failf("there is no attribute %.64q; %s", v.written(), advice(near, "declare it under attributes"))
	}
	return a
}

// maxPer bounds the attributes that make up one counter's key.
const maxPer = 16

// per reads the attributes by which something is kept apart. Each must be one that some request can have.
func (v *value) per() []*Attribute {
	items := v.list()
	if len(items) > maxPer {
		v.failf("can name at most %d attributes", maxPer)
		return nil
	}
	var per []*Attribute
	for _, item := range items {
		a := item.attribute()
		if a == nil {
			continue
		}
		if slices.Contains(per, a) {
			item.failf("names %s twice", a.Name)
		}
		if per = append(per, a); a.Index <= AttrHost || a.Source != "" {
			continue
		}
		v.d.finally(func() {
			if !v.d.supplied(a) && v.d.asked[AuthJWT] {
				item.failf("nothing supplies %s; name the token's claim, as attributes: {%[1]s: {jwt_claim: NAME}}", a.Name)
			} else if !v.d.supplied(a) {
				item.failf("nothing supplies %s; give a route auth, or declare %[1]s under attributes", a.Name)
			}
		})
	}
	return per
}

// Names returns the names of some attributes.
func Names(attributes []*Attribute) []string {
	names := make([]string, len(attributes))
	for i, a := range attributes {
		names[i] = a.Name
	}
	return names
}

// Package identity finds out who a request is from: its address, and the
// attributes that its plan needs.
//
// A limit is only as good as its key. If Weir reads one account from a request
// and the upstream another, the caller has a free key. So each attribute is
// looked for under every spelling that a framework would accept, and a request
// that offers two different values is refused.
package identity

import (
	"crypto/sha256"
	"fmt"
	"net/http"
	"strings"
	"unicode/utf8"

	"golang.org/x/text/unicode/norm"

	"github.com/weir/weir/internal/policy"
	"github.com/weir/weir/internal/reply"
	"github.com/weir/weir/internal/route"
)

// A Caller is what is known about the sender of one request. The zero value is
// ready for use, and so is a used one.
type Caller struct {
	// Values is indexed by policy.Attr. An absent attribute is "".
	Values []string
	// Trusted reports that the peer is a trusted proxy.
	Trusted bool
	// Budget, if not nil, bounds the body that Identify reads. Release must then follow.
	Budget *Budget

	share *share
}

// Release gives back what the request's body holds of the budget, if reading it through has not done so.
func (c *Caller) Release() { c.share.release() }

// Reset empties c, and gives it room for p's attributes.
func (c *Caller) Reset(p *policy.Policy) {
	if len(c.Values) != len(p.Attributes) {
		c.Values = make([]string, len(p.Attributes))
	}
	for i, v := range c.Values {
		if v != "" {
			c.Values[i] = ""
		}
	}
	c.Trusted, c.share = false, nil
}

// Identify fills c with the request's address, which is set even on a refusal,
// and with the plan's attributes. It leaves those that come from a credential or
// from the application empty. If it reads the body, it replaces r.Body with one
// that gives the same bytes. An IPv4 address and headers cost no allocation.
func Identify(p *policy.Policy, plan *policy.Plan, r *http.Request, c *Caller) *reply.Refusal {
	c.Reset(p)
	c.Values[policy.AttrIP], c.Trusted = ClientIP(p, r)
	var b *body
	defer func() { b.close() }()
	for _, a := range plan.Attributes {
		if plan.Auth != "" && a.Index.OfCredential() {
			continue
		}
		f := finding{attribute: a}
		switch a.Source {
		case policy.FromHeader:
			if !a.TrustClient && !c.Trusted {
				continue
			}
			lines := r.Header[a.Field]
			if len(lines) == 1 {
				c.Values[a.Index] = Canonical(a, lines[0])
				continue
			}
			for _, line := range lines {
				f.add(line)
			}
		case policy.FromQuery:
			f.addQuery(r.URL.RawQuery)
		case policy.FromCookie:
			f.addCookies(r.Header["Cookie"])
		case policy.FromPath:
			var value string
			value, f.refusal = plan.PathValue(a.Field, r.URL)
			f.add(value)
		case policy.FromJSON, policy.FromForm:
			if b == nil {
				b = c.readBody(r, &p.Sizes)
			}
			f.addBody(b, p.Sizes.JSONDepth)
			// Rails, PHP and Go's FormValue let the query stand in for a field of the body.
			f.addQuery(r.URL.RawQuery)
			f.value = strings.Clone(f.value) // or a few bytes would keep the whole body
		default:
			if a.Index == policy.AttrHost {
				f.value = Canonical(a, r.Host)
			}
		}
		if f.refusal == nil {
			c.Values[a.Index] = f.value
		} else if !plan.ShadowOnly[a.Index] {
			return f.refusal
		}
	}
	return nil
}

// longestValue is the most that is kept of a value, which may outlast its request in
// a queue, a ticket or a list of busy callers. A longer one gives way to its digest.
const longestValue = 1 << 10

// Canonical returns the form in which a value of an attribute is counted. Values
// from the Go API or from an operator must pass through it to meet the same counters.
func Canonical(a *policy.Attribute, value string) string {
	value = route.Trim(value)
	switch {
	case a.Index == policy.AttrIP:
		return canonicalIP(value)
	case a.Index == policy.AttrHost:
		value, _ = route.SplitHost(value)
	case a.Index == policy.AttrTier:
		value = strings.ToLower(value)
	case a.Lowercase:
		value = route.Fold(route.Trim(norm.NFKC.String(value)))
	}
	if len(value) > longestValue {
		return fmt.Sprintf("sha256:%x", sha256.Sum256([]byte(value)))
	}
	return value
}

// Untrusted lists the keys of r.Header that must not reach the upstream: an
// attribute's header from a peer that is not trusted, and from any peer its
// respellings, such as X_Tenant, which CGI and its heirs take for the same header
// and which a proxy passes on from its own caller.
func Untrusted(p *policy.Policy, r *http.Request, c *Caller) (keys []string) {
	guarded := p.ProxyHeaders()
	if len(guarded) == 0 {
		return nil
	}
	for key := range r.Header {
		strip := false
		for _, name := range guarded {
			if key == name {
				strip = !c.Trusted
				break
			}
			strip = strip || sameHeader(key, name)
		}
		if strip {
			keys = append(keys, key)
		}
	}
	return keys
}

// sameHeader reports whether two names differ only in case and punctuation.
func sameHeader(a, b string) bool {
	if len(a) != len(b) {
		return false
	}
	fold := func(c byte) byte {
		switch {
		case c|0x20-'a' < 26:
			return c | 0x20
		case c-'0' < 10:
			return c
		}
		return '-'
	}
	for i := range len(a) {
		if fold(a[i]) != fold(b[i]) {
			return false
		}
	}
	return true
}

// A finding gathers the values that a request offers for one attribute.
type finding struct {
	attribute *policy.Attribute
	value     string
	seen      bool
	refusal   *reply.Refusal
}

func (f *finding) add(value string) {
	if strings.ContainsRune(value, utf8.RuneError) || strings.IndexByte(value, 0) >= 0 {
		f.fail("is not text in UTF-8")
	}
	value = Canonical(f.attribute, value)
	if f.seen && value != f.value {
		f.fail("is given more than once, with different values")
	}
	f.value, f.seen = value, true
}

// fail keeps the first fault. It names the field, and never repeats the caller's text.
func (f *finding) fail(fault string) {
	if f.refusal == nil {
		f.refusal = reply.Invalid(fmt.Sprintf("The request's %q %s.", f.attribute.Field, fault))
	}
}

func (f *finding) addQuery(query string) {
	if strings.IndexByte(query, '#') >= 0 {
		f.fail(`cannot be read from a query that has a "#"`)
	}
	f.addForm(query)
}

func (f *finding) addForm(form string) {
	name := route.FoldName(f.attribute.Field)
	route.Params(form, func(p route.Param) {
		if p.Name() == name {
			f.add(p.Value())
		}
	})
}

func (f *finding) addCookies(lines []string) {
	want := route.FoldName(f.attribute.Field)
	for _, line := range lines {
		for cookie := range strings.SplitSeq(line, ";") {
			name, value, _ := strings.Cut(cookie, "=")
			if route.FoldName(route.Unescape(strings.TrimSpace(name))) == want {
				f.add(route.Unescape(strings.Trim(value, "\" \t")))
			}
		}
	}
}

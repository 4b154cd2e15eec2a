// Package alias decides which of a caller's values an operator may see, and
// gives the others a name that tells callers apart and says nothing else.
package alias

import (
	"crypto/rand"
	"crypto/sha256"
	"encoding/hex"
	"slices"
	"strings"
	"unicode"
	"unicode/utf8"

	"github.com/weir/weir/internal/engine"
	"github.com/weir/weir/internal/override"
	"github.com/weir/weir/internal/policy"
)

const (
	// mark begins every alias. A value that begins with it gets an alias too, so that none can pose as one.
	mark = "~"
	// longestShown bounds what one caller can add to a line of a log.
	longestShown = 255
)

// A Salt makes aliases that cannot be checked against a guess by anyone who lacks it.
type Salt [sha256.Size]byte

// NewSalt derives a salt from a secret, or picks one at random if that is empty.
func NewSalt(secret string) *Salt {
	if secret == "" {
		secret = rand.Text()
	}
	return new(Salt(sha256.Sum256([]byte(secret))))
}

// Of returns a value's alias: a tilde and 16 hex digits.
func (s *Salt) Of(value string) string {
	sum := sha256.Sum256(append(append(make([]byte, 0, 128), s[:]...), value...))
	return mark + hex.EncodeToString(sum[:8])
}

// Is reports whether text has the form of an alias.
func Is(text string) bool {
	digits, marked := strings.CutPrefix(text, mark)
	return marked && len(digits) == 16 && strings.Trim(digits, "0123456789abcdef") == ""
}

// Plain reports whether text is short, printable and holds none of p's API keys.
func Plain(p *policy.Policy, text string) bool {
	return len(text) <= longestShown && utf8.ValidString(text) && !strings.ContainsFunc(text, unicode.IsControl) &&
		(p.Keys.Prefix == "" || !strings.Contains(text, p.Keys.Prefix))
}

// Shown reports whether a value of an attribute may be shown as it is.
func Shown(p *policy.Policy, a *policy.Attribute, value string) bool {
	return (override.Shown(a, value) || slices.Contains(p.Observe.Show, a)) && Plain(p, value) && !strings.HasPrefix(value, mark)
}

// Value returns a value of an attribute, or its alias if it may not be shown.
func (s *Salt) Value(p *policy.Policy, a *policy.Attribute, value string) string {
	if Shown(p, a, value) {
		return value
	}
	return s.Of(value)
}

// A Value is one attribute of a caller, fit to be shown.
type Value struct {
	Attribute string `json:"attribute"`
	Text      string `json:"text"`
	// Hidden reports that Text is an alias.
	Hidden bool `json:"hidden,omitempty"`
	// For names the attribute that was absent, where the address stands in for it.
	For string `json:"for,omitempty"`
}

// Caller describes the caller that the engine counts under a key of one of p's
// limits. It reports false for a key that names nobody, such as a digest.
func (s *Salt) Caller(p *policy.Policy, l *policy.Limit, key string, cut bool) ([]Value, bool) {
	parts, values := engine.SplitKey(key), []Value{}
	if len(parts) > len(l.Per) || len(parts) < len(l.Per) && !cut {
		return nil, false
	}
	for i, part := range parts {
		a, v := l.Per[i], Value{Text: part.Value}
		if part.Address {
			a, v.For = p.Attributes[policy.AttrIP], a.Name
		}
		if v.Attribute = a.Name; !Shown(p, a, v.Text) || cut && i == len(parts)-1 {
			v.Text, v.Hidden = s.Of(v.Text), true
		}
		values = append(values, v)
	}
	return values, true
}

package override

import (
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"net/netip"
	"regexp"
	"strings"

	"github.com/weir/weir/internal/engine"
	"github.com/weir/weir/internal/identity"
	"github.com/weir/weir/internal/keys"
	"github.com/weir/weir/internal/policy"
)

// masked stands for a value that may be a secret.
const masked = "(hidden)"

type digest [16]byte

// digestOf is a stored format: a change to it, to Limit.Identity or to engine.Key orphans every override.
func digestOf(l *policy.Limit, key string) digest {
	var onStack [192]byte
	sum := sha256.Sum256(append(append(append(onStack[:0], l.Identity...), 0), key...))
	return digest(sum[:])
}

var (
	idPattern  = regexp.MustCompile(`^[0-9a-f]{32}$`)
	credential = regexp.MustCompile(`(?i)auth|key|token|secret|session|cookie|pass|jwt|credential`)
)

// IsID reports whether text has the form of an override's ID.
func IsID(text string) bool { return idPattern.MatchString(text) }

// Name returns the ID of a caller's override for one limit, and the caller's
// values as they may be stored. Its errors quote no value.
func Name(p *policy.Policy, l *policy.Limit, given map[string]string) (id string, shown map[string]string, err error) {
	values, shown := make([]string, len(p.Attributes)), map[string]string{}
	for _, a := range l.Per {
		v := identity.Canonical(a, given[a.Name])
		if v == "" {
			continue
		}
		if a.Index == policy.AttrIP && !isAddress(v) {
			return "", nil, errors.New("ip must be one address, or an IPv6 /64")
		}
		if values[a.Index], shown[a.Name] = v, masked; Shown(a, v) {
			shown[a.Name] = v
		}
	}
	if len(shown) != len(l.Per) || len(given) != len(l.Per) {
		return "", nil, fmt.Errorf("limit %q counts per [%s]: name the caller with a value for each of those, and no other",
			l.Name, strings.Join(policy.Names(l.Per), ", "))
	}
	key, _, _ := engine.Key(l, values)
	d := digestOf(l, key)
	return hex.EncodeToString(d[:]), shown, nil
}

func isAddress(canonical string) bool {
	_, err := netip.ParseAddr(strings.TrimSuffix(canonical, "/64"))
	return err == nil
}

// Shown reports whether a value is known not to be a secret. What a policy
// declares may be anything, so only built-in attributes are, and not where they
// are read from something that looks like a credential.
func Shown(a *policy.Attribute, value string) bool {
	if a.Index == policy.AttrKey {
		return keys.IsID(value)
	}
	return a.Index < policy.BuiltIn && a.Source != policy.FromCookie && !credential.MatchString(a.Field)
}

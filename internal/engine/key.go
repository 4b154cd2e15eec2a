package engine

import (
	"encoding/binary"
	"regexp"

	"github.com/weir/weir/internal/policy"
)

// Key names a caller within a limit. values is indexed by attribute. One that is
// absent is replaced by the caller's address, and reported as missing. anchor
// is the first value.
//
// The key of a single value is that value. Any other begins with a zero byte
// and gives each value's length, so no two callers share one.
func Key(l *policy.Limit, values []string) (key, anchor string, missing *policy.Attribute) {
	if len(l.Per) == 1 {
		if v := values[l.Per[0].Index]; IsPlainKey(v) {
			return v, v, nil
		}
	}
	joined := make([]byte, 1, 128)
	for i, a := range l.Per {
		kind, v := byte('='), values[a.Index]
		if v == "" {
			kind, v, missing = '@', values[policy.AttrIP], a
		}
		if i == 0 {
			anchor = v
		}
		joined = append(binary.AppendUvarint(append(joined, kind), uint64(len(v))), v...)
	}
	if len(l.Per) == 0 {
		return "", "", nil
	}
	return string(joined), anchor, missing
}

// Uncountable returns an attribute that a caller lacks, where it has no address to stand in
// either. All such callers would share one counter.
func Uncountable(l *policy.Limit, values []string) *policy.Attribute {
	if values[policy.AttrIP] != "" || l.OnMissing != policy.MissingIP {
		return nil
	}
	for _, a := range l.Per {
		if values[a.Index] == "" {
			return a
		}
	}
	return nil
}

// generation is what a reset puts before a key.
var generation = regexp.MustCompile(`^\x00#[0-9]+:`)

// A Part is one attribute's value in a key.
type Part struct {
	Value string
	// Address reports that the attribute was absent, and that Value is the address that stood in for it.
	Address bool
}

// SplitKey undoes [Key], and a reset. Of a key that was cut short it returns the
// parts that are left, and of one that Key did not make, none.
func SplitKey(key string) (parts []Part) {
	if key = key[len(generation.FindString(key)):]; IsPlainKey(key) {
		return []Part{{Value: key}}
	}
	for rest := []byte(key[min(1, len(key)):]); len(rest) > 0 && (rest[0] == '=' || rest[0] == '@'); {
		length, n := binary.Uvarint(rest[1:])
		if n <= 0 {
			break
		}
		value := rest[1+n:]
		value = value[:min(length, uint64(len(value)))]
		parts, rest = append(parts, Part{string(value), rest[0] == '@'}), rest[1+n+len(value):]
	}
	return parts
}

// IsPlainKey reports whether a single value is its own key.
func IsPlainKey(v string) bool { return v != "" && v[0] != 0 }

package engine

import (
	"encoding/binary"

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

// IsPlainKey reports whether a single value is its own key.
func IsPlainKey(v string) bool { return v != "" && v[0] != 0 }

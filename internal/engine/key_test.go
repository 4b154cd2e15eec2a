package engine

import (
	"cmp"
	"slices"
	"testing"

	"github.com/weir/weir/internal/policy"
)

// A key that splits back into its values is shared by no other caller.
func FuzzKey(f *testing.F) {
	f.Add("acme", "ann", "192.0.2.1")
	f.Add("\x00=\x01a", "", "")
	f.Add("\x00#1:a", "@\xff\xff", "2001:db8::/64")
	f.Fuzz(func(t *testing.T, first, second, ip string) {
		values := make([]string, policy.BuiltIn+2)
		values[policy.AttrIP], values[policy.BuiltIn], values[policy.BuiltIn+1] = ip, first, second
		var l policy.Limit
		var want []Part
		for i, v := range []string{first, second} {
			l.Per, want = append(l.Per, &policy.Attribute{Index: policy.BuiltIn + policy.Attr(i)}), append(want, Part{cmp.Or(v, ip), v == ""})
			key, _, _ := Key(&l, values)
			if got := SplitKey(key); !slices.Equal(got, want) {
				t.Errorf("%q splits into %+v, want %+v", key, got, want)
			}
			if got := SplitKey(key[:len(key)/2]); len(got) > len(want) {
				t.Errorf("half of %q splits into %+v", key, got)
			}
		}
		SplitKey(first)
	})
}

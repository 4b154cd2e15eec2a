package alias

import (
	"strings"
	"testing"

	"github.com/weir/weir/internal/engine"
	"github.com/weir/weir/internal/policy"
)

func FuzzACallerIsDescribedWithoutItsSecret(f *testing.F) {
	p, err := policy.Parse([]byte(`
attributes: {tenant: {header: X-Tenant, trust: client}, key: {header: X-Key, trust: client}}
limits:
  pair: {per: [tenant, key], bucket: {rate: 1/s}, on_failure: open}
  lone: {per: [key], bucket: {rate: 1/s}, on_failure: open}
routes: [{match: /, limits: [pair, lone]}]`), "")
	if err != nil {
		f.Fatal(err)
	}
	f.Add("acme", "k", 255)
	f.Add("", "\x00=\x01a", 3)
	f.Add("~0123456789abcdef", "\x00#1:x", 9)
	f.Add(strings.Repeat("t", 300), "k", 256)
	f.Add("Bearer weir_sk_123", "k", 12)
	salt := NewSalt("")
	f.Fuzz(func(t *testing.T, tenant, key string, cut int) {
		values := make([]string, len(p.Attributes))
		values[policy.AttrIP], values[policy.AttrTenant], values[policy.AttrKey] = "192.0.2.1", tenant, key+"hunter2"
		for _, l := range p.Limits {
			whole, _, _ := engine.Key(l, values)
			for _, generation := range []string{"", "\x00#12:"} {
				got, ok := salt.Caller(p, l, generation+whole, false)
				if last := len(l.Per) - 1; !ok || got[last] != (Value{Attribute: "key", Text: salt.Of(key + "hunter2"), Hidden: true}) {
					t.Fatalf("%s: got %+v", l.Name, got)
				}
				switch first := got[0]; {
				case len(got) == 1:
				case tenant == "" && first != Value{Attribute: "ip", Text: "192.0.2.1", For: "tenant"},
					tenant == "acme" && first.Text != tenant,
					!first.Hidden && (len(first.Text) > longestShown || first.Text[0] == '~' || strings.Contains(first.Text, "weir_sk_")):
					t.Fatalf("got %+v", first)
				}
			}
			start, _ := salt.Caller(p, l, whole[:min(max(cut, 0), len(whole))], true)
			for _, v := range start {
				if !v.Hidden && v.Text != tenant && v.Text != "192.0.2.1" {
					t.Fatalf("cut at %d: got %+v", cut, start)
				}
			}
		}
	})
}

func TestOnlyNodesThatShareASaltAgree(t *testing.T) {
	const secret = "sixteen or more letters"
	one, other, random := NewSalt(secret), NewSalt(secret), NewSalt("")
	if one.Of("a") != other.Of("a") || one.Of("a") == one.Of("b") || random.Of("a") == NewSalt("").Of("a") {
		t.Error("aliases do not follow the salt and the value")
	}
}

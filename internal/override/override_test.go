package override

import (
	"maps"
	"testing"
	"testing/synctest"
	"time"

	"github.com/weir/weir/internal/policy"
	"github.com/weir/weir/internal/records"
)

func load(t *testing.T) *policy.Policy {
	t.Helper()
	p, err := policy.Parse([]byte(`
attributes:
  tenant:  {header: X-Tenant, trust: client, lowercase: true}
  tier:    {header: X-Tier, trust: client}
  user:    {header: X-Auth-Token, trust: client}
  key:     {query: k}
  session: {cookie: sid}
limits:
  calls: {per: [tenant], bucket: {rate: 1/s, burst: 2}, tiers: {pro: {rate: 9/s}}, on_failure: open}
  many:  {per: [ip, tenant, user, key, session], window: {limit: 1, period: 1h}, on_failure: open}
routes: [{match: /, limits: [calls, many]}]`), "")
	if err != nil {
		t.Fatal(err)
	}
	return p
}

func TestOnlyWhatIsKnownNotToBeSecretIsStored(t *testing.T) {
	p := load(t)
	id, shown, err := Name(p, p.Limit("many"), map[string]string{"ip": "2001:db8::7", "tenant": "ACME", "user": "u", "key": "k", "session": "s"})
	want := map[string]string{"ip": "2001:db8::/64", "tenant": "acme", "user": masked, "key": masked, "session": masked}
	if err != nil || !maps.Equal(shown, want) {
		t.Errorf("got %v, %v", shown, err)
	}
	// Databases hold this ID. If it changes, every override that is stored stops applying.
	if id != "c6c48f908278c02234182fc0ae5cc14e" {
		t.Errorf("the ID is now %s", id)
	}
}

func TestACallerMustBeNamedExactly(t *testing.T) {
	p := load(t)
	for _, given := range []map[string]string{nil, {"tenant": " "}, {"user": "a"}, {"tenant": "a", "user": "a"}} {
		if _, _, err := Name(p, p.Limit("calls"), given); err == nil {
			t.Errorf("%v was accepted", given)
		}
	}
	if _, _, err := Name(p, p.Limit("many"), map[string]string{"ip": "10.0.0.0/8", "tenant": "a", "user": "u", "key": "k", "session": "s"}); err == nil {
		t.Error("a range was accepted, which no caller would ever match")
	}
}

func TestNumbersBlockAndResetEachKeepTheirOwnTime(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p, table := load(t), new(Table)
		l := p.Limit("calls")
		id, _, _ := Name(p, l, map[string]string{"tenant": "acme"})
		table.Put(&records.Override{
			ID: id, LimitIdentity: l.Identity, Resets: 1, Numbers: policy.Numbers{Burst: "50"},
			Ends: time.Now().Add(2 * time.Hour), Block: &records.Term{Ends: time.Now().Add(time.Hour)},
		})
		for hour, want := range []struct {
			rule    string
			blocked bool
		}{{"9/s, burst 50", true}, {"9/s, burst 50", false}, {"9/s, burst 2", false}} {
			l := load(t).Limit("calls") // as after a reload
			rule, key, blocked := table.Apply(l, l.RuleFor("pro"), "acme")
			if l.Format(rule) != want.rule || blocked != want.blocked || key != "\x00#1:acme" {
				t.Errorf("hour %d: %s, %q, %v", hour, l.Format(rule), key, blocked)
			}
			if rule, key, blocked := table.Apply(l, l.Rule, "other"); rule != l.Rule || key != "other" || blocked {
				t.Errorf("hour %d: another caller was affected", hour)
			}
			time.Sleep(time.Hour)
		}
	})
}

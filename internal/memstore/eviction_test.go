package memstore

import (
	"fmt"
	"math/rand/v2"
	"runtime"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/weir/weir/internal/counter"
	"github.com/weir/weir/internal/meter"
	"github.com/weir/weir/internal/policy"
)

// A rig is a store with one limit and a clock that the test moves.
type rig struct {
	*Store
	limit *policy.Limit
	now   time.Time
}

func limitOf(t testing.TB, numbers string) *policy.Limit {
	t.Helper()
	p, err := policy.Parse(fmt.Appendf(nil, `
attributes: {tier: {app: true}}
limits: {l: {per: [ip], on_failure: closed, %s}}
routes: [{match: /, limits: [l]}]`, numbers), "")
	if err != nil {
		t.Fatal(err)
	}
	return p.Limit("l")
}

func newRig(t testing.TB, numbers string) *rig {
	r := &rig{now: time.Date(2027, 1, 10, 0, 0, 0, 0, time.UTC)}
	r.Store = New(r.options())
	r.use(limitOf(t, numbers))
	return r
}

func (r *rig) options() Options { return Options{Now: func() time.Time { return r.now }} }

func (r *rig) use(l *policy.Limit) {
	r.limit = l
	r.Configure([]*policy.Limit{l})
}

func (r *rig) takeAs(tier, key string, amount int64) counter.Charge {
	c := counter.Charge{Limit: r.limit, Rule: r.limit.RuleFor(tier), Key: key, Amount: amount}
	r.AdmitOne(&c)
	return c
}

func (r *rig) take(key string, amount int64) counter.Charge { return r.takeAs("", key, amount) }

func TestFloodOfStrangersForgivesNoOffender(t *testing.T) {
	for _, shape := range []string{"bucket: {rate: 5/1h}", "window: {limit: 5, period: 1h}"} {
		r := newRig(t, shape+", max_keys: 100")
		r.take("offender", 5)
		r.take("heavy", 4)
		for i := range 1000 {
			if !r.take(strconv.Itoa(i), 1).Taken {
				t.Fatalf("%s: stranger %d was not admitted", shape, i)
			}
		}
		if r.take("offender", 1).Verdict != meter.NotYet || r.take("heavy", 0).Remaining != 1 {
			t.Errorf("%s: a debt was forgiven before smaller ones", shape)
		}
		if u := r.Usage(r.limit); u.Keys > 100 || u.Evicted < 900 {
			t.Errorf("%s: usage is %+v", shape, u)
		}
	}
}

func TestNewcomerIsUnknownWhenNothingCanGo(t *testing.T) {
	for _, shape := range []string{"bucket: {rate: 1/1h}", "concurrency: {limit: 9}"} {
		r := newRig(t, shape+", max_keys: 10")
		var last counter.Charge
		for i := range 10 {
			last = r.take(strconv.Itoa(i), 1)
		}
		if c := r.take("newcomer", 1); c.Verdict != meter.Unknown || c.Taken || r.Usage(r.limit).Overflowed != 1 {
			t.Fatalf("%s: newcomer got %+v", shape, c.Outcome)
		}
		last.Amount = -1
		if r.Settle([]counter.Charge{last}); !r.take("newcomer", 1).Taken {
			t.Errorf("%s: the room that a caller left was not used", shape)
		}
	}
}

func TestRefilledCallersGoBeforeAnyWhoOwe(t *testing.T) {
	r := newRig(t, "bucket: {rate: 1/1s, burst: 100}, max_keys: 100")
	for i := range 99 {
		r.take(strconv.Itoa(i), 1)
	}
	r.now = r.now.Add(time.Second)
	r.take("owing", 1)
	r.take("newcomer", 1)
	if u := r.Usage(r.limit); u.Evicted != 0 || u.Keys != 2 {
		t.Fatalf("usage is %+v", u)
	}
}

func heap() int64 {
	var m runtime.MemStats
	runtime.GC()
	runtime.ReadMemStats(&m)
	return int64(m.HeapAlloc)
}

func TestMemoryLevelsOffAtTheCapAndIsGivenBack(t *testing.T) {
	r := newRig(t, "bucket: {rate: 5/1h}, tiers: {pro: {rate: 9/1h}}, max_keys: 10000")
	long, before := strings.Repeat("x", 8<<10), heap()
	for i := range 200_000 {
		if i%100 == 0 {
			r.takeAs("pro", strconv.Itoa(i)+long, 2)
		} else {
			r.take(strconv.Itoa(i), 1)
		}
	}
	if grown := heap() - before; grown > 1<<20 || r.Usage(r.limit).Keys > 10_000 {
		t.Errorf("the heap grew by %d bytes, for %d keys", grown, r.Usage(r.limit).Keys)
	}
	r.now = r.now.Add(time.Hour)
	if r.Sweep(); heap()-before > 32<<10 || r.Usage(r.limit).Keys != 0 {
		t.Errorf("%d bytes and %d keys are left when all are idle", heap()-before, r.Usage(r.limit).Keys)
	}
}

func TestTableAgreesWithAMapThroughGrowthSweepsAndReloads(t *testing.T) {
	for _, shapes := range [][2]string{
		{"bucket: {rate: 3/7s, burst: 5}, tiers: {pro: {rate: 1/1s, burst: 9}}", "bucket: {rate: 1/3s, burst: 6}, tiers: {pro: {rate: 1/1s, burst: 9}}"},
		{"window: {limit: 5, period: 9s}, tiers: {pro: {limit: 9}}", "window: {limit: 7, period: 4s}, tiers: {pro: {limit: 9}}"},
	} {
		type kept struct {
			state meter.State
			rule  *meter.Rule
		}
		r, model, rng := newRig(t, shapes[0]+", max_keys: 30000"), map[string]kept{}, rand.New(rand.NewPCG(1, 2))
		for i := range 100_000 {
			r.now = r.now.Add(time.Duration(rng.IntN(2000)) * time.Microsecond)
			now := meter.At(r.now)
			if i%9000 == 0 {
				r.Sweep()
			}
			if i%25_000 == 0 {
				old := r.limit.Rule
				r.use(limitOf(t, shapes[i/25_000%2]+", max_keys: 30000"))
				for key, k := range model {
					if *k.rule == *old {
						model[key] = kept{r.limit.Rule.Adopt(old, k.state, now), r.limit.Rule}
					}
				}
			}
			key, tier, amount := strconv.Itoa(rng.IntN(1+i%5000)), []string{"", "", "pro"}[rng.IntN(3)], rng.Int64N(4)
			got := r.takeAs(tier, key, amount)
			k, known := model[key]
			if known {
				k.state = got.Rule.Adopt(k.rule, k.state, now)
			}
			var want meter.Outcome
			k.state, k.rule = got.Rule.Advance(k.state, now), got.Rule
			k.rule.Take(&k.state, now, amount, &want)
			if model[key] = k; got.Outcome != want {
				t.Fatalf("%s: call %d got %+v, want %+v", shapes[0], i, got.Outcome, want)
			}
		}
	}
}

func TestCallerRefusedACostAboveTheHoldIsNotForgiven(t *testing.T) {
	for _, shape := range []string{"bucket: {rate: 5/1h}", "window: {limit: 5, period: 1h}"} {
		r := newRig(t, shape+", max_keys: 100")
		if r.take("offender", 3); r.take("offender", 3).Taken {
			t.Fatalf("%s: six were taken from five", shape)
		}
		for i := range 1000 {
			r.take(strconv.Itoa(i), 4)
		}
		if c := r.take("offender", 3); c.Verdict != meter.NotYet {
			t.Errorf("%s: the offender got %+v", shape, c.Outcome)
		}
	}
}

func TestCallerWithACallRunningIsNotForgotten(t *testing.T) {
	r := newRig(t, "unit: tokens, hold: 1, window: {limit: 100, period: 1h}, max_keys: 100")
	flood := func() {
		for i := range 1000 {
			r.take(strconv.Itoa(i), 50)
		}
	}
	calls := []counter.Charge{{Limit: r.limit, Rule: r.limit.Rule, Key: "a", Amount: 1, Running: true}}
	calls = append(calls, calls[0])
	r.AdmitOne(&calls[0])
	r.AdmitOne(&calls[1])
	r.TopUp(&calls[0], 1)
	r.use(limitOf(t, "unit: tokens, hold: 1, window: {limit: 100, period: 1h}"))
	r.use(limitOf(t, "unit: tokens, hold: 1, window: {limit: 100, period: 1h}, max_keys: 100"))
	for i, want := range []int64{97, 100} {
		r.SettleOne(&calls[i], 0)
		if flood(); r.take("a", 0).Remaining != want {
			t.Errorf("after %d of 2 calls ended, %d remain, want %d", i+1, r.take("a", 0).Remaining, want)
		}
	}
}

func TestALowerCapHoldsAtOnce(t *testing.T) {
	const numbers = "bucket: {rate: 100/1h}, tiers: {pro: {rate: 200/1h}}, max_keys: "
	for _, most := range []int{10, 1000, 40_000} {
		r := newRig(t, numbers+"2000000")
		for i := range 50_000 {
			r.take(strconv.Itoa(i), 1)
		}
		r.take("offender", 100)
		r.takeAs("pro", "heavy", 150)
		lower, restarted := limitOf(t, numbers+strconv.Itoa(most)), *r
		restarted.restart(t, r.snapshot(t), lower)
		r.use(lower)
		for _, r := range []*rig{r, &restarted} {
			if u := r.Usage(lower); u.Keys > most || u.Keys < most*3/4 || u.Keys+int(u.Evicted) != 50_002 {
				t.Errorf("max_keys %d: usage is %+v", most, u)
			}
			for i := range 1000 {
				if !r.take("new"+strconv.Itoa(i), 1).Taken {
					t.Fatalf("max_keys %d: newcomer %d found no room", most, i)
				}
			}
			if r.take("offender", 1).Taken || r.takeAs("pro", "heavy", 0).Remaining != 50 {
				t.Errorf("max_keys %d: a debt was forgiven before smaller ones", most)
			}
		}
	}
}

func TestNoChargeIsLostWhileCallersMoveToANewTable(t *testing.T) {
	const numbers, callers, keys = "window: {limit: 1000000000, period: 1h}, max_keys: ", 4, 500
	r := newRig(t, numbers+"1000")
	l, limits := r.limit, []*policy.Limit{limitOf(t, numbers+"2000000"), limitOf(t, numbers+"100000"), r.limit}
	var crowd sync.WaitGroup
	var stop atomic.Bool
	var rounds atomic.Int64
	for range callers {
		crowd.Go(func() {
			for ; !stop.Load(); rounds.Add(1) {
				for i := range keys {
					pair := []counter.Charge{
						{Limit: l, Rule: l.Rule, Key: strconv.Itoa(i), Amount: 1}, {Limit: l, Rule: l.Rule, Key: strconv.Itoa((i + 1) % keys), Amount: 1},
					}
					r.Admit(t.Context(), pair)
					r.AdmitOne(&pair[0])
					r.Settle(pair[1:])
				}
			}
		})
	}
	for i := 0; i < 30 || rounds.Load() < 5*callers; i++ {
		r.use(limits[i%len(limits)])
	}
	stop.Store(true)
	crowd.Wait()
	for i := range keys {
		if spent := l.Rule.Size - r.take(strconv.Itoa(i), 0).Remaining; spent != 4*rounds.Load() {
			t.Fatalf("caller %d spent %d, want %d", i, spent, 4*rounds.Load())
		}
	}
}

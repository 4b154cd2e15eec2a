package redisstore

import (
	"flag"
	"fmt"
	"math"
	"math/rand/v2"
	"strings"
	"testing"
	"time"
	_ "time/tzdata"

	"github.com/weir/weir/internal/counter"
	"github.com/weir/weir/internal/counter/countertest"
	"github.com/weir/weir/internal/meter"
	"github.com/weir/weir/internal/policy"
	"github.com/weir/weir/internal/testbed"
)

var seeds = flag.Int("seeds", 120, "histories on which the script is compared with package meter")

// A clock stands in for a server's TIME. It starts in the future, so that no key expires during a test.
type clock struct {
	server *testbed.Redis
	name   string
	now    meter.Instant
}

func startWithClock(t *testing.T, server *testbed.Redis, p *policy.Policy) (*node, *clock) {
	c := &clock{server: server, name: p.Namespace + ":clock"}
	c.set(meter.At(time.Date(2200, time.January, 31, 23, 59, 0, 0, time.UTC)))
	return startWith(t, p, strings.Replace(source, "call('TIME')", "{0, call('GET', '"+c.name+"')}", 1), time.Minute), c
}

func (c *clock) set(now meter.Instant) {
	c.now = now
	c.server.Do("set", c.name, int64(now))
}

// anySize picks a number up to most, of any order of magnitude, and often at an edge.
func anySize(r *rand.Rand, most int64) int64 {
	n := min(most, int64(math.Pow(float64(most), r.Float64())))
	switch r.IntN(8) {
	case 0:
		return most - r.Int64N(min(most, 3))
	case 1:
		return 1 + r.Int64N(min(most, 10))
	}
	return max(1, n-r.Int64N(n)/2)
}

func anyRule(t *testing.T, r *rand.Rand, shape meter.Shape) *meter.Rule {
	for {
		size, longest := anySize(r, meter.MaxAmount), meter.MaxWait.Microseconds()
		rate := meter.Rate{Count: anySize(r, meter.MaxAmount), Per: time.Duration(anySize(r, longest)) * time.Microsecond}
		var rule *meter.Rule
		var err error
		switch {
		case shape == meter.Window:
			zone, zoneErr := time.LoadLocation([]string{"UTC", "America/Santiago", "Asia/Kathmandu"}[r.IntN(3)])
			if zoneErr != nil {
				t.Fatal(zoneErr)
			}
			rule, err = meter.NewWindow(size-r.Int64N(2), []meter.Period{
				{Length: rate.Per.Truncate(time.Millisecond)},
				{Length: rate.Per.Truncate(time.Millisecond), Align: meter.Epoch},
				{Length: []time.Duration{64 * time.Millisecond, time.Hour, 24 * time.Hour, 168 * time.Hour}[r.IntN(4)], Align: meter.Calendar, Zone: zone},
				{Months: []int{1, 3, 12}[r.IntN(3)], Align: meter.Calendar, Zone: zone},
			}[r.IntN(4)])
		case r.IntN(2) == 0:
			rule, err = meter.NewBucket(rate, size, nil)
		default:
			// Growth shows only in a bucket that takes seconds to refill.
			size = max(1, int64(min(float64(rate.Count)/rate.Per.Seconds()*float64(anySize(r, 5000)), meter.MaxAmount)))
			step := meter.Rate{Count: anySize(r, rate.Count), Per: rate.Per}
			top := meter.Rate{Count: rate.Count + step.Count*anySize(r, 300) - r.Int64N(step.Count), Per: rate.Per}
			rule, err = meter.NewBucket(rate, size, &meter.Growth{Step: step, Max: top})
		}
		if err == nil {
			return rule
		}
	}
}

// A ledger is one caller's balance, kept by package meter alone.
type ledger struct {
	charge counter.Charge
	rule   *meter.Rule
	state  meter.State
	// stored reports that the server has a key for it.
	stored bool
}

func (l *ledger) advance(now meter.Instant) {
	if *l.rule != *l.charge.Rule {
		l.state, l.rule = l.charge.Rule.Adopt(l.rule, l.state, now), l.charge.Rule
	}
	l.state = l.rule.Advance(l.state, now)
}

// settle leaves a balance under the rate or the window that it has, even if the charge names another.
func (l *ledger) settle(now meter.Instant, delta int64) {
	plain, named := *l.rule, l.charge.Rule
	if plain.Step = 0; l.stored && (plain.Count != named.Count || plain.Per != named.Per || plain.Shape == meter.Window && now < l.state.At) {
		l.state = plain.Advance(l.state, now)
	} else {
		l.advance(now)
	}
	l.state = l.rule.Adjust(l.state, now, delta, l.charge.Window)
}

func admitLedgers(ledgers []*ledger, now meter.Instant) (charges []counter.Charge) {
	blocked := false
	var after []meter.State
	for _, l := range ledgers {
		l.advance(now)
		c, state := l.charge, l.state
		l.rule.Take(&state, now, c.Amount, &c.Outcome)
		charges, after, blocked = append(charges, c), append(after, state), blocked || c.Blocks()
	}
	for i, l := range ledgers {
		if c := &charges[i]; c.Verdict == meter.Fits && blocked {
			l.rule.Describe(l.state, now, &c.Outcome)
		} else {
			l.state, c.Taken = after[i], c.Verdict == meter.Fits
		}
	}
	return charges
}

func TestTheScriptEqualsTheGoArithmetic(t *testing.T) {
	t.Parallel()
	server, p := testbed.StartRedis(t), settings("")
	p.Counters.URL, p.Counters.RememberRefusals = server.URL, false
	s, clock := startWithClock(t, server, p)
	epoch := clock.now
	var admitted, refused, grown, beyondFloats int
	for seed := range uint64(*seeds) {
		r := rand.New(rand.NewPCG(seed, 1))
		clock.set(epoch)
		var ledgers []*ledger
		for _, shape := range []meter.Shape{meter.Bucket, meter.Bucket, meter.Window} {
			l := countertest.Limit(anyRule(t, r, shape), "user")
			l.Shadow = r.IntN(8) == 0
			ledgers = append(ledgers, &ledger{charge: countertest.Charge(l, "a", 0), rule: l.Rule})
		}
		for step := range 25 {
			r.Shuffle(len(ledgers), func(i, j int) { ledgers[i], ledgers[j] = ledgers[j], ledgers[i] })
			first, together := ledgers[0], ledgers[:1+r.IntN(3)]
			span := min(first.rule.Span(first.rule.Size, 0).Microseconds(), 1e13)
			switch r.IntN(5) {
			case 0:
				clock.set(clock.now + meter.Instant(anySize(r, max(1, span))))
			case 1:
				clock.set(clock.now + meter.Instant(r.Int64N(1+span/3)))
			case 2: // to the instant at which the last refusal ends, or the one before
				clock.set(clock.now + meter.Instant(max(0, min(first.charge.Wait.Microseconds(), 1e13)-r.Int64N(2))))
			}
			if r.IntN(6) == 0 {
				first.charge.Rule = anyRule(t, r, first.rule.Shape)
			}
			if r.IntN(4) == 0 {
				delta := anySize(r, []int64{max(1, first.rule.Size), meter.MaxOwed}[r.IntN(5)/4]) * []int64{1, -1}[r.IntN(2)]
				first.settle(clock.now, delta)
				countertest.Settle(s, first.charge, delta)
			}
			var request []counter.Charge
			for _, l := range together {
				size := l.charge.Rule.Size
				l.charge.Amount = []int64{0, r.Int64N(size + 1), anySize(r, min(size+1, meter.MaxAmount)), max(0, l.charge.Remaining)}[r.IntN(4)]
				request = append(request, l.charge)
			}
			got := countertest.AdmitAll(s, request...)
			for i, want := range admitLedgers(together, clock.now) {
				l := together[i]
				where := fmt.Sprintf("seed %d, step %d, at %d, %+v", seed, step, clock.now, *l.rule)
				if got[i] != want {
					t.Fatalf("%s:\n got %+v\nwant %+v", where, got[i], want)
				}
				checkStored(t, where, s, clock, l)
				l.charge.Wait, l.charge.Remaining = want.Wait, want.Remaining
				if want.Taken {
					l.charge.Window = want.Window
					admitted++
				} else {
					refused++
				}
				if units, _ := l.rule.Owed(l.state); float64(units)*float64(l.rule.Per) > 1<<53 {
					beyondFloats++
				}
				grown += int(min(want.Level, 1))
			}
		}
	}
	if least := *seeds; min(admitted, refused, grown, beyondFloats) < least {
		t.Errorf("too few cases: %d admitted, %d refused, %d grown, %d beyond floats", admitted, refused, grown, beyondFloats)
	}
}

// checkStored compares the whole state, down to the part of a unit, and holds that its key outlives it.
func checkStored(t *testing.T, where string, s *node, clock *clock, l *ledger) {
	k := s.layout.key(&l.charge)
	ops := []op{{key: k, kind: look, rule: l.rule}}
	if !s.lane(0).decide(ops) || ops[0].state != l.state {
		t.Fatalf("%s: state is %+v, want %+v", where, ops[0].state, l.state)
	}
	expiry := clock.server.Do("pexpiretime", s.layout.appendName(nil, k)).(int64)
	l.stored = expiry != -2
	if farthest := int64(9e15); expiry == -1 || expiry < farthest && !l.rule.Idle(l.rule.Advance(l.state, max(meter.Instant(expiry*1000), clock.now))) {
		t.Fatalf("%s: %+v expires at %d", where, l.state, expiry)
	}
}

func TestAClockThatStepsBackMintsNothing(t *testing.T) {
	t.Parallel()
	server := testbed.StartRedis(t)
	minutely, _ := meter.NewWindow(4, meter.Period{Length: time.Minute, Align: meter.Calendar})
	for _, rule := range []*meter.Rule{countertest.Bucket(4, time.Second), countertest.Window(4, time.Second), minutely} {
		p := settings(server.URL)
		p.Counters.RememberRefusals = false
		s, clock := startWithClock(t, server, p)
		c, latest, won := countertest.Charge(countertest.Limit(rule), "", 1), clock.now, 0
		for i := range meter.Instant(40) {
			clock.set(latest - i%2*10_000_000)
			if countertest.Admit(s, c).Taken {
				won++
			}
		}
		if won != 4 {
			t.Errorf("%+v admitted %d, want 4", *rule, won)
		}
	}
}

func TestTheStoresClockChoosesTheMonth(t *testing.T) {
	t.Parallel()
	server := testbed.StartRedis(t)
	p := settings(server.URL)
	p.Counters.RememberRefusals = false
	s, clock := startWithClock(t, server, p)
	monthly, _ := meter.NewWindow(1, meter.Period{Months: 1, Align: meter.Calendar})
	c := countertest.Charge(countertest.Limit(monthly), "", 1)
	for _, step := range []struct {
		at   string
		wait time.Duration
	}{
		{"2200-01-31 23:59:00", 0},
		{"2200-01-31 23:59:59", time.Second},
		{"2200-02-01 00:00:00", 0},
		{"2200-02-28 00:00:00", 24 * time.Hour},
		{"2200-03-01 00:00:00", 0},
	} {
		at, _ := time.Parse(time.DateTime, step.at)
		clock.set(meter.At(at))
		if got := countertest.Admit(s, c); got.Wait != step.wait || got.Taken != (step.wait == 0) {
			t.Errorf("at %s: %+v, want a wait of %v", step.at, got.Outcome, step.wait)
		}
	}
}

// TestABatchEqualsItsRequestsInTurn mixes, in one script call, the requests that share an operation with those that do not.
func TestABatchEqualsItsRequestsInTurn(t *testing.T) {
	t.Parallel()
	server := testbed.StartRedis(t)
	s, clock := startWithClock(t, server, settings(server.URL))
	r := rand.New(rand.NewPCG(1, 3))
	var ledgers []*ledger
	for _, rule := range []*meter.Rule{countertest.Window(12, time.Minute), countertest.Bucket(12, 5*time.Second)} {
		l := countertest.Limit(rule, "user")
		for _, caller := range "abcdef" {
			ledgers = append(ledgers, &ledger{charge: countertest.Charge(l, string(caller), 0), rule: rule})
		}
	}
	for round := range 300 {
		clock.set(clock.now + meter.Instant(r.Int64N(20e6)))
		var calls []*call
		var want []counter.Charge
		for range 1 + r.IntN(30) {
			together := []*ledger{ledgers[r.IntN(6+round%2*6)]}
			if other := ledgers[r.IntN(len(ledgers))]; r.IntN(5) == 0 && other != together[0] {
				together = append(together, other)
			}
			var ops []op
			for _, l := range together {
				l.charge.Amount = 1 + r.Int64N(6)/5
				ops = append(ops, op{key: s.layout.key(&l.charge), kind: take, rule: l.rule, amount: l.charge.Amount})
			}
			calls, want = append(calls, newCall(ops)), append(want, admitLedgers(together, clock.now)...)
		}
		one := &script{calls: calls}
		newBatch(s.lane(0)).encoder.encode(one, "eval", s.source, clock.now, clock.now)
		if err := server.Client.Process(t.Context(), one); err != nil {
			t.Fatal(err)
		}
		if _, err := decode(one.Val().(string), calls); err != nil {
			t.Fatal(err)
		}
		for _, c := range calls {
			for _, o := range c.ops {
				got := want[0]
				if o.report(&got); got != want[0] {
					t.Fatalf("round %d:\n got %+v\nwant %+v", round, got, want[0])
				}
				want = want[1:]
			}
		}
	}
}

func TestASettlementLeavesACallerUnderItsNewerNumbers(t *testing.T) {
	t.Parallel()
	server := testbed.StartRedis(t)
	for _, rule := range []func(int64, time.Duration) *meter.Rule{countertest.Bucket, countertest.Window} {
		s, clock := startWithClock(t, server, settings(server.URL))
		c := countertest.Charge(countertest.Limit(rule(10, time.Second)), "", 1)
		running := countertest.Admit(s, c)
		clock.set(clock.now + 2e6)
		if c.Rule, c.Amount = rule(10, time.Hour), 10; !countertest.Admit(s, c).Taken {
			t.Fatalf("%v: the balance was not full", c.Rule.Shape)
		}
		countertest.Settle(s, running, 0)
		balance(s, hourly(1, 1)) // after which the settlement has been applied
		clock.set(clock.now + 2e6)
		if got := balance(s, c); got.Remaining != 0 {
			t.Errorf("%v: the old numbers gave back %d", c.Rule.Shape, got.Remaining)
		}
	}
}

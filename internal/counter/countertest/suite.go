// Package countertest holds every [counter.Store] to the same promises.
//
// A shared store keeps its own time, so the suite runs on the real clock. It
// uses rates too slow to refill during a test, and where it needs time to pass
// it waits at least as long as the store told it to.
package countertest

import (
	"strings"
	"testing"
	"time"

	"github.com/weir/weir/internal/counter"
	"github.com/weir/weir/internal/meter"
)

// Run tests the stores that open returns, one for each promise, and closes
// them. They may share a server.
func Run(t *testing.T, open func(*testing.T) counter.Store) {
	run := func(name string, test func(*testing.T, counter.Store)) {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			s := open(t)
			test(t, s)
			if err := s.Close(); err != nil {
				t.Errorf("Close: %v", err)
			}
		})
	}
	each := func(name string, test func(*testing.T, counter.Store, shape), shapes ...meter.Shape) {
		for _, kind := range shapes {
			run(name+"/"+kind.String(), func(t *testing.T, s counter.Store) { test(t, s, slow[kind]) })
		}
	}
	all := []meter.Shape{meter.Bucket, meter.Window, meter.Concurrency}
	timed := all[:2]
	each("a limit of three admits three", countsDown, all...)
	each("a crowd wins exactly the limit", crowdWinsTheLimit, all...)
	each("callers and limits count apart", countsApart, all...)
	each("a refusal charges nothing", refusalChargesNothing, all...)
	each("refusals do not drain a shared limit", sharedLimitSurvives, all...)
	each("a shadow limit counts but never blocks", shadowNeverBlocks, all...)
	each("a settlement comes before the next admission", settlementComesFirst, all...)
	each("new numbers keep what was spent", newNumbersKeepSpending, all...)
	each("a cost above the size never fits", neverFits, timed...)
	each("holds settle to the real cost", holdsSettle, timed...)
	each("large amounts stay exact", largeAmounts, timed...)
	run("a caller who waits as told gets in", waitingWorks)
	run("every refusing limit gives its wait", everyWaitIsGiven)
	run("a window of zero refuses everything", emptyWindowRefuses)
	run("debt ends with its window", debtEndsWithWindow)
	run("a shorter period shortens the window", periodShortens)
	run("a new rate applies from the first refusal", refusalAdoptsRate)
	run("aligned windows end on the clock", alignedWindows)
	run("a pressed bucket grows", bucketGrows)
}

// A shape makes rules of any size that give nothing back during a test.
type shape func(size int64) *meter.Rule

const year = 365 * 24 * time.Hour

var slow = map[meter.Shape]shape{
	meter.Bucket:      func(size int64) *meter.Rule { return Bucket(size, time.Hour) },
	meter.Window:      func(size int64) *meter.Rule { return Window(size, time.Hour) },
	meter.Concurrency: Concurrency,
}

type want struct {
	verdict   meter.Verdict
	taken     bool
	remaining int64
}

func admitted(remaining int64) want  { return want{meter.Fits, true, remaining} }
func untouched(remaining int64) want { return want{meter.Fits, false, remaining} }
func refused(remaining int64) want   { return want{meter.NotYet, false, remaining} }

func expect(t *testing.T, c counter.Charge, w want) counter.Charge {
	t.Helper()
	if got := (want{c.Verdict, c.Taken, c.Remaining}); got != w {
		t.Fatalf("got %+v, want %+v", got, w)
	}
	return c
}

// about allows for the time that a test may have taken.
func about(t *testing.T, what string, got, want time.Duration) {
	t.Helper()
	if got > want || got < want-time.Minute {
		t.Fatalf("%s is %v, want just under %v", what, got, want)
	}
}

func countsDown(t *testing.T, s counter.Store, rule shape) {
	c := Charge(Limit(rule(3), "user"), "a", 1)
	for left := range int64(3) {
		expect(t, Admit(s, c), admitted(2-left))
	}
	for range 2 {
		got := expect(t, Admit(s, c), refused(0))
		switch c.Rule.Shape {
		case meter.Bucket:
			about(t, "wait", got.Wait, time.Hour)
			about(t, "reset", got.Reset, 3*time.Hour)
		case meter.Window:
			about(t, "wait", got.Wait, time.Hour)
			about(t, "reset", got.Reset, time.Hour)
		default:
			about(t, "wait", got.Wait, 0)
		}
	}
}

func crowdWinsTheLimit(t *testing.T, s counter.Store, rule shape) {
	c := Charge(Limit(rule(70), "user"), "a", 1)
	if won := Crowd(300, func(int) bool { return Admit(s, c).Taken }); won != 70 {
		t.Fatalf("admitted %d, want 70", won)
	}
}

func countsApart(t *testing.T, s counter.Store, rule shape) {
	long := strings.Repeat("k", 8<<10)
	keys := []string{"", "a", "A", "a\x00", "{}", "x}y", "{a}", "\xff\r\n", long, long + "k"}
	first, second := Limit(rule(1), "user"), Limit(rule(1), "user")
	// The same bytes, cut at another place.
	second.Identity = first.Identity + "a"
	for _, w := range []want{admitted(0), refused(0)} {
		for _, key := range keys {
			expect(t, Admit(s, Charge(first, key, 1)), w)
			expect(t, Admit(s, Charge(second, key, 1)), w)
		}
	}
}

func refusalChargesNothing(t *testing.T, s counter.Store, rule shape) {
	for _, size := range []int64{1, 3} {
		spent := Charge(Limit(rule(size), "user"), "a", 1)
		for range size {
			Admit(s, spent)
		}
		for _, kind := range slow {
			before, after := Charge(Limit(kind(2), "user"), "a", 1), Charge(Limit(kind(2), "tenant"), "t", 1)
			for range 3 {
				got := AdmitAll(s, before, spent, after)
				expect(t, got[0], untouched(2))
				expect(t, got[1], refused(0))
				expect(t, got[2], untouched(2))
			}
			for _, c := range AdmitAll(s, before, after) {
				expect(t, c, admitted(1))
			}
		}
	}
}

func sharedLimitSurvives(t *testing.T, s counter.Store, rule shape) {
	for first := range 2 {
		user, tenant := Limit(rule(5), "user"), Limit(rule(10), "tenant")
		calls := func(name string, n int) int {
			return Crowd(n, func(int) bool {
				pair := []counter.Charge{Charge(user, name, 1), Charge(tenant, "t", 1)}
				return AdmitAll(s, pair[first], pair[1-first])[0].Taken
			})
		}
		if a, b, c := calls("a", 50), calls("b", 5), calls("c", 5); a != 5 || b != 5 || c != 0 {
			t.Fatalf("admitted %d, %d and %d, want 5, 5 and 0", a, b, c)
		}
	}
}

func shadowNeverBlocks(t *testing.T, s counter.Store, rule shape) {
	shadow, enforced := Charge(Limit(rule(1), "user"), "a", 1), Charge(Limit(rule(3), "user"), "a", 1)
	shadow.Limit.Shadow = true
	for _, w := range [][2]want{{admitted(0), admitted(2)}, {refused(0), admitted(1)}, {refused(0), admitted(0)}, {refused(0), refused(0)}} {
		got := AdmitAll(s, shadow, enforced)
		expect(t, got[0], w[0])
		expect(t, got[1], w[1])
	}
	shadow.Key = "b"
	expect(t, AdmitAll(s, shadow, enforced)[0], untouched(1))
}

func settlementComesFirst(t *testing.T, s counter.Store, rule shape) {
	l := Limit(rule(1), "user")
	const callers = 8
	finished := Crowd(callers, func(i int) bool {
		c := Charge(l, string(rune('a'+i)), 1)
		for round := range 40 {
			held := Admit(s, c)
			if !held.Taken || round%4 == 0 && Admit(s, c).Taken {
				return false
			}
			Settle(s, held, -1)
		}
		return true
	})
	if finished != callers {
		t.Fatalf("%d of %d callers got a wrong answer", callers-finished, callers)
	}
}

func newNumbersKeepSpending(t *testing.T, s counter.Store, rule shape) {
	c := Charge(Limit(rule(2), "user"), "a", 1)
	first := expect(t, Admit(s, c), admitted(1))
	expect(t, Admit(s, c), admitted(0))
	expect(t, Admit(s, c), refused(0))

	reloaded := *c.Limit
	reloaded.Rule = rule(2)
	expect(t, Admit(s, Charge(&reloaded, "a", 1)), refused(0))

	raised, lowered := c, c
	raised.Rule, lowered.Rule = rule(5), rule(1)
	expect(t, Admit(s, raised), admitted(2))
	expect(t, Admit(s, lowered), refused(-2))
	Settle(s, first, -1)
	expect(t, Admit(s, raised), admitted(2))
}

func neverFits(t *testing.T, s counter.Store, rule shape) {
	l := Limit(rule(100), "user")
	got := AdmitAll(s, Charge(Limit(rule(1), "user"), "a", 1), Charge(l, "a", 101))
	expect(t, got[0], untouched(1))
	expect(t, got[1], want{meter.Never, false, 100})
	expect(t, Admit(s, Charge(l, "a", 100)), admitted(0))
}

func holdsSettle(t *testing.T, s counter.Store, rule shape) {
	l := Limit(rule(1000), "tenant")
	hold, look := Charge(l, "t", 400), Charge(l, "t", 0)
	first, second := expect(t, Admit(s, hold), admitted(600)), expect(t, Admit(s, hold), admitted(200))
	expect(t, Admit(s, hold), refused(200))
	Settle(s, first, -300)
	expect(t, Admit(s, look), admitted(500))
	Settle(s, second, 700)
	expect(t, Admit(s, look), refused(-200))
	Settle(s, second, -5000)
	expect(t, Admit(s, look), admitted(1000))
}

func largeAmounts(t *testing.T, s counter.Store, rule shape) {
	l := Limit(rule(meter.MaxAmount), "tenant")
	held := expect(t, Admit(s, Charge(l, "t", meter.MaxAmount-1)), admitted(1))
	expect(t, Admit(s, Charge(l, "t", 2)), refused(1))
	expect(t, Admit(s, Charge(l, "t", 1)), admitted(0))
	for range 5 {
		Settle(s, held, meter.MaxAmount)
	}
	expect(t, Admit(s, Charge(l, "t", 1)), refused(meter.MaxAmount-meter.MaxOwed))
}

func waitingWorks(t *testing.T, s counter.Store) {
	for _, rule := range []*meter.Rule{Bucket(2, 40*time.Millisecond), Window(2, 40*time.Millisecond)} {
		c := Charge(Limit(rule, "user"), "a", 1)
		got := Admit(s, c)
		for tries := 0; got.Taken && tries < 10_000; tries++ {
			got = Admit(s, c)
		}
		if got.Verdict != meter.NotYet || got.Wait <= 0 || got.Wait > 40*time.Millisecond {
			t.Fatalf("%v: got %+v, want a wait of at most 40ms", rule.Shape, got.Outcome)
		}
		time.Sleep(got.Wait + time.Millisecond)
		if got = Admit(s, c); !got.Taken {
			t.Fatalf("%v: refused after the wait: %+v", rule.Shape, got.Outcome)
		}
	}
}

func everyWaitIsGiven(t *testing.T, s counter.Store) {
	short, long := Charge(Limit(Bucket(1, time.Hour), "user"), "a", 1), Charge(Limit(Window(1, year), "tenant"), "t", 1)
	AdmitAll(s, short, long)
	expect(t, Admit(s, short), refused(0))
	for range 10 {
		got := AdmitAll(s, short, long)
		about(t, "the short wait", got[0].Wait, time.Hour)
		about(t, "the long wait", got[1].Wait, year)
	}
}

func emptyWindowRefuses(t *testing.T, s counter.Store) {
	got := expect(t, Admit(s, Charge(Limit(Window(0, time.Hour)), "", 1)), refused(0))
	about(t, "wait", got.Wait, time.Hour)
}

func debtEndsWithWindow(t *testing.T, s counter.Store) {
	c := Charge(Limit(Window(10, 30*time.Millisecond), "user"), "a", 4)
	old := expect(t, Admit(s, c), admitted(6))
	Settle(s, old, 100)
	time.Sleep(old.Reset + time.Millisecond)
	c.Rule = Window(10, time.Hour)
	expect(t, Admit(s, c), admitted(6))
	Settle(s, old, -4)
	expect(t, Admit(s, c), admitted(2))
}

func periodShortens(t *testing.T, s counter.Store) {
	c := Charge(Limit(Window(1, year), "user"), "a", 1)
	held := expect(t, Admit(s, c), admitted(0))
	shorter := c
	shorter.Rule = Window(1, time.Hour)
	about(t, "wait", expect(t, Admit(s, shorter), refused(0)).Wait, time.Hour)
	about(t, "wait under the old period", expect(t, Admit(s, c), refused(0)).Wait, time.Hour)
	Settle(s, held, -1)
	expect(t, Admit(s, shorter), admitted(0))
}

func refusalAdoptsRate(t *testing.T, s counter.Store) {
	c := Charge(Limit(Bucket(1, time.Hour), "user"), "a", 1)
	expect(t, Admit(s, c), admitted(0))
	c.Rule = Bucket(1, 30*time.Millisecond)
	time.Sleep(expect(t, Admit(s, c), refused(0)).Wait + time.Millisecond)
	expect(t, Admit(s, c), admitted(0))
}

func alignedWindows(t *testing.T, s counter.Store) {
	zone := time.FixedZone("east", 5*3600+45*60)
	for _, p := range []meter.Period{
		{Length: time.Hour, Align: meter.Epoch},
		{Length: time.Hour, Align: meter.Calendar, Zone: zone},
		{Length: 7 * 24 * time.Hour, Align: meter.Calendar},
		{Months: 1, Align: meter.Calendar, Zone: zone},
	} {
		rule := must(meter.NewWindow(3, p))
		before := rule.WindowEnd(meter.At(time.Now()))
		got := expect(t, Admit(s, Charge(Limit(rule, "user"), "a", 1)), admitted(2))
		if got.Window != before && got.Window != rule.WindowEnd(meter.At(time.Now())) {
			t.Errorf("%+v ends at %d, want %d", p, got.Window, before)
		}
	}
}

func bucketGrows(t *testing.T, s counter.Store) {
	hourly := func(n int64) meter.Rate { return meter.Rate{Count: n, Per: time.Hour} }
	l := Limit(must(meter.NewBucket(hourly(1), 100, &meter.Growth{Step: hourly(1), Max: hourly(2)})), "tenant")
	expect(t, Admit(s, Charge(l, "busy", 90)), admitted(10))
	expect(t, Admit(s, Charge(l, "calm", 10)), admitted(90))
	time.Sleep(time.Second + time.Millisecond)
	busy, calm := expect(t, Admit(s, Charge(l, "busy", 1)), admitted(9)), expect(t, Admit(s, Charge(l, "calm", 1)), admitted(89))
	if busy.Level != 1 || calm.Level != 0 {
		t.Fatalf("levels are %d and %d, want 1 and 0", busy.Level, calm.Level)
	}
}

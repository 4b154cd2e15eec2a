package memstore

import (
	"testing"
	"time"

	"github.com/weir/weir/internal/counter"
	"github.com/weir/weir/internal/meter"
)

func TestSettlementLeavesACallerUnderItsNewerNumbers(t *testing.T) {
	for _, change := range []struct{ from, to, tier string }{
		{"bucket: {rate: 100/s, burst: 10}", "bucket: {rate: 1/1h, burst: 10}", ""},
		{"window: {limit: 10, period: 1s}", "window: {limit: 10, period: 1h}", ""},
		{"bucket: {rate: 100/s, burst: 10}, tiers: {slow: {rate: 1/1h, burst: 10}}", "", "slow"},
	} {
		r := newRig(t, change.from)
		running := r.take("a", 1)
		r.now = r.now.Add(2 * time.Second)
		if change.to != "" {
			r.use(limitOf(t, change.to))
		}
		if !r.takeAs(change.tier, "a", 10).Taken {
			t.Fatalf("%+v: the balance was not full", change)
		}
		r.Settle([]counter.Charge{running})
		r.now = r.now.Add(2 * time.Second)
		if c := r.takeAs(change.tier, "a", 1); c.Verdict != meter.NotYet {
			t.Errorf("%+v: the old numbers gave back %d", change, c.Remaining+1)
		}
	}
}

func TestLateDebtLastsNoLongerThanTheNewerPeriod(t *testing.T) {
	r := newRig(t, "window: {limit: 10, period: 1h}")
	running := r.take("a", 1)
	r.use(limitOf(t, "window: {limit: 10, period: 1m}"))
	r.now = r.now.Add(2 * time.Minute)
	running.Amount = 100
	r.Settle([]counter.Charge{running})
	if c := r.take("a", 1); c.Wait > time.Minute {
		t.Errorf("the caller must wait %v", c.Wait)
	}
}

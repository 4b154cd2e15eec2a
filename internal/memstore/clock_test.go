package memstore

import (
	"math/rand/v2"
	"testing"
	"testing/synctest"
	"time"

	"github.com/weir/weir/internal/counter"
	"github.com/weir/weir/internal/policy"
)

func TestBusyStoreDecidesAsAnIdleOneDoes(t *testing.T) {
	for _, numbers := range []string{"bucket: {rate: 7/1s, burst: 20}", "bucket: {rate: 900/1s, burst: 3}", "window: {limit: 9, period: 1100ms}"} {
		synctest.Test(t, func(t *testing.T) {
			l, busy, idle := limitOf(t, numbers), New(Options{}), New(Options{})
			busy.Configure([]*policy.Limit{l})
			idle.Configure([]*policy.Limit{l})
			rng := rand.New(rand.NewPCG(1, 2))
			for range 4 {
				for busy.clock.noted.Load() == 0 {
					busy.clock.tally()
				}
				for i := 0; busy.clock.noted.Load() != 0; i++ {
					a := counter.Charge{Limit: l, Rule: l.Rule, Key: "k", Amount: rng.Int64N(3)}
					b := a
					busy.AdmitOne(&a)
					idle.AdmitOne(&b)
					if a.Verdict != b.Verdict || a.Wait != b.Wait || a.Remaining > b.Remaining || a.Reset > b.Reset+noteEvery {
						t.Fatalf("%s: call %d got %+v, want %+v", numbers, i, a.Outcome, b.Outcome)
					}
					time.Sleep(time.Duration(rng.Int64N(50_000)) * time.Microsecond)
				}
			}
		})
	}
}

package countertest

import (
	"context"
	"crypto/rand"
	"sync"
	"sync/atomic"
	"time"

	"github.com/weir/weir/internal/counter"
	"github.com/weir/weir/internal/meter"
	"github.com/weir/weir/internal/policy"
)

func must(r *meter.Rule, err error) *meter.Rule {
	if err != nil {
		panic(err)
	}
	return r
}

// Bucket returns a rule that holds burst units and refills one every so often.
func Bucket(burst int64, every time.Duration) *meter.Rule {
	return must(meter.NewBucket(meter.Rate{Count: 1, Per: every}, burst, nil))
}

// Window returns a rule whose window opens at first use.
func Window(limit int64, period time.Duration) *meter.Rule {
	return must(meter.NewWindow(limit, meter.Period{Length: period}))
}

// Concurrency returns a rule with that many slots.
func Concurrency(limit int64) *meter.Rule { return must(meter.NewConcurrency(limit)) }

var limits atomic.Int64

// Limit returns a limit that no store has seen, counted by the named attributes.
func Limit(rule *meter.Rule, per ...string) *policy.Limit {
	name := rand.Text()
	l := &policy.Limit{
		Name: name, Identity: name, Index: int(limits.Add(1)), Unit: policy.UnitRequests,
		Shape: rule.Shape, Rule: rule, Hold: 1, OnFailure: policy.Closed, MaxKeys: 100_000,
	}
	for _, attribute := range per {
		l.Per = append(l.Per, &policy.Attribute{Name: attribute})
	}
	return l
}

// Charge returns a caller's charge under a limit's own numbers.
func Charge(l *policy.Limit, key string, amount int64) counter.Charge {
	return counter.Charge{Limit: l, Rule: l.Rule, Key: key, Anchor: key, Amount: amount}
}

// Admit decides one charge alone.
func Admit(s counter.Store, c counter.Charge) counter.Charge { return AdmitAll(s, c)[0] }

// AdmitAll decides copies of the charges together.
func AdmitAll(s counter.Store, charges ...counter.Charge) []counter.Charge {
	charges = append([]counter.Charge(nil), charges...)
	s.Admit(context.Background(), charges)
	return charges
}

// Settle corrects a charge that was taken.
func Settle(s counter.Store, c counter.Charge, correction int64) {
	c.Amount = correction
	s.Settle([]counter.Charge{c})
}

// Crowd makes n requests at once, and counts those for which try reports success.
func Crowd(n int, try func(i int) bool) int {
	var won atomic.Int64
	var wg sync.WaitGroup
	for i := range n {
		wg.Go(func() {
			if try(i) {
				won.Add(1)
			}
		})
	}
	wg.Wait()
	return int(won.Load())
}

package meter

import (
	"errors"
	"fmt"
	"math/big"
	"time"
)

// An Instant is a time in microseconds since the Unix epoch.
type Instant int64

// At converts a wall time.
func At(t time.Time) Instant { return Instant(t.UnixMicro()) }

// The bounds of the arithmetic.
const (
	// MaxAmount is the largest burst, limit, count or cost. Time counts in microseconds.
	MaxAmount = 1_000_000_000_000_000
	// MaxOwed is where debt stops growing.
	MaxOwed = 4 * MaxAmount
	// MaxSteps bounds the levels of a growing bucket, and so the work of catching up on one.
	MaxSteps = 10_000
	// MaxWait is the longest period, and the longest wait that is ever reported.
	MaxWait = 100 * 365 * 24 * time.Hour
)

const (
	millisecond = 1000
	second      = 1000 * millisecond
	day         = 86400 * second
)

// A Shape is the way in which a limit counts.
type Shape uint8

// The shapes. Random keeps no state, so no Rule has it.
const (
	Bucket Shape = iota + 1
	Window
	Concurrency
	Random
)

func (s Shape) String() string {
	return [...]string{"none", "bucket", "window", "concurrency", "random"}[s]
}

// A Rate is Count units every Per.
type Rate struct {
	Count int64
	Per   time.Duration
}

// Growth lets a bucket's rate rise by Step each second, up to Max.
type Growth struct{ Step, Max Rate }

// A Rule is one caller's numbers for one limit. Make it with a constructor and
// never change it.
type Rule struct {
	Shape Shape
	// Size is a bucket's burst, or the limit of a window or of concurrency.
	Size int64
	// A bucket refills Count units every Per microseconds. The other shapes have a Per of 1.
	Count, Per int64
	// A growing bucket's Count rises by Step for each level, up to Top. With no growth Step is 0.
	Step, Top int64
	// Period is a window's length in microseconds, or nominal length if Months is set.
	// On concurrency, if not 0, it is how long a shared store keeps a slot, which no node then renews.
	Period int64
	Months int
	Align  Align
	Zone   *time.Location
}

// NewBucket returns a bucket that holds burst units. grow may be nil.
func NewBucket(rate Rate, burst int64, grow *Growth) (*Rule, error) {
	if burst < 1 || burst > MaxAmount {
		return nil, fmt.Errorf("burst must be from 1 to %d", MaxAmount)
	}
	rates := []Rate{rate}
	if grow != nil {
		rates = append(rates, grow.Step, grow.Max)
	}
	counts, per, err := commonPeriod(rates)
	if err != nil {
		return nil, err
	}
	r := &Rule{Shape: Bucket, Size: burst, Count: counts[0], Per: per, Top: counts[0]}
	if grow != nil {
		r.Step, r.Top = counts[1], counts[2]
		if r.Top <= r.Count {
			return nil, errors.New("grow.max must be above the rate")
		}
		if r.levels() > MaxSteps {
			return nil, fmt.Errorf("grow.step must reach grow.max within %d steps", MaxSteps)
		}
	}
	return r, nil
}

// commonPeriod writes the rates over their least common denominator, in microseconds.
func commonPeriod(rates []Rate) (counts []int64, per int64, err error) {
	common := big.NewInt(1)
	fractions := make([]*big.Rat, len(rates))
	for i, r := range rates {
		if r.Count < 1 || r.Per < time.Microsecond || r.Per > MaxWait {
			return nil, 0, errors.New("a rate must be above zero, over a period of at most 100 years")
		}
		fractions[i] = big.NewRat(r.Count, r.Per.Microseconds())
		common.Mul(common, new(big.Rat).SetFrac(common, fractions[i].Denom()).Denom())
	}
	for _, f := range fractions {
		count := f.Mul(f, new(big.Rat).SetInt(common)).Num()
		if count.Cmp(big.NewInt(MaxAmount)) > 0 || common.Cmp(big.NewInt(MaxOwed)) > 0 {
			return nil, 0, errors.New("the rate is too large or too fine to count exactly; use rounder numbers")
		}
		counts = append(counts, count.Int64())
	}
	return counts, common.Int64(), nil
}

// NewWindow returns a window that admits limit units each period. A limit of 0 refuses everything.
func NewWindow(limit int64, p Period) (*Rule, error) {
	if limit < 0 || limit > MaxAmount {
		return nil, fmt.Errorf("limit must be from 0 to %d", MaxAmount)
	}
	if err := p.check(); err != nil {
		return nil, err
	}
	r := &Rule{Shape: Window, Size: limit, Per: 1, Period: p.Length.Microseconds(), Months: p.Months, Align: p.Align}
	if p.Months > 0 {
		r.Period = int64(p.Months) * 30 * day
	}
	if p.Align == Calendar {
		if r.Zone = p.Zone; r.Zone == nil {
			r.Zone = time.UTC
		}
	}
	return r, nil
}

// NewConcurrency returns a rule that lets limit calls run at once.
func NewConcurrency(limit int64) (*Rule, error) {
	if limit < 1 || limit > MaxAmount {
		return nil, fmt.Errorf("limit must be from 1 to %d", MaxAmount)
	}
	return &Rule{Shape: Concurrency, Size: limit, Per: 1}, nil
}

// Check reports why a rule that was read back from storage is not one that the arithmetic can take.
func (r *Rule) Check() error {
	switch {
	case r.Size < 0 || r.Size > MaxAmount || r.Per < 1 || r.Per > MaxOwed || r.Align > Calendar:
	case r.Shape == Window && r.Per == 1 && r.Step == 0 && r.Period > 0 && r.Period <= MaxWait.Microseconds():
		return Period{Length: duration(r.Period), Months: r.Months, Align: r.Align}.check()
	case r.Shape == Bucket && r.Count >= 1 && r.Top >= r.Count && r.Top <= MaxAmount && r.Step >= 0 && r.Step <= MaxAmount && r.levels() <= MaxSteps:
		return nil
	}
	return errors.New("its numbers are out of range")
}

// Span is a window's period, or the time in which a bucket refills amount units at a level of growth.
func (r *Rule) Span(amount, level int64) time.Duration {
	if r.Shape != Bucket {
		return duration(r.Period)
	}
	return duration(product(amount, r.Per).over(r.count(level)))
}

// PerSecond is how many units come back each second at a level of growth, rounded up.
func (r *Rule) PerSecond(level int64) int64 {
	if r.Shape == Window {
		return product(r.Size, second).over(r.Period)
	}
	return product(r.count(level), second).over(r.Per)
}

func (r *Rule) count(level int64) int64 { return min(r.Count+level*r.Step, r.Top) }

// levels is how many steps lead from Count to Top.
func (r *Rule) levels() int64 {
	if r.Step == 0 {
		return 0
	}
	return (r.Top - r.Count + r.Step - 1) / r.Step
}

func duration(micros int64) time.Duration {
	return time.Duration(min(micros, int64(MaxWait/time.Microsecond))) * time.Microsecond
}

// Share returns the rule for num/den of r, rounded down, but at least one unit. It does not grow.
func (r *Rule) Share(num, den int64) *Rule {
	part := func(n int64) int64 { return max(1, n/den*num+n%den*num/den) }
	s := *r
	s.Size, s.Step = min(r.Size, part(r.Size)), 0
	if r.Shape == Bucket {
		if r.Count <= MaxAmount/num && r.Per <= MaxOwed/den {
			s.Count, s.Per = r.Count*num, r.Per*den
		} else {
			s.Count = part(r.Count)
		}
		s.Top = s.Count
	}
	return &s
}

package meter

import (
	"math"
	"math/big"
	"math/rand/v2"
	"testing"
	"time"
)

const origin = Instant(1_800_000_000_000_000)

// model is a bucket as one would first write it: a balance of exact fractions,
// and for growth a look at that balance on every second.
type model struct {
	balance, burst        *big.Rat
	base, step, top, rate *big.Rat
	level                 int64
	at                    Instant
}

func rat(n int64) *big.Rat { return big.NewRat(n, 1) }

func perMicro(r Rate) *big.Rat { return big.NewRat(r.Count, r.Per.Microseconds()) }

func newModel(rate Rate, burst int64, grow *Growth) *model {
	m := &model{balance: rat(burst), burst: rat(burst), base: perMicro(rate), rate: perMicro(rate), at: origin}
	if grow != nil {
		m.step, m.top = perMicro(grow.Step), perMicro(grow.Max)
	}
	return m
}

func (m *model) add(x *big.Rat) {
	if m.balance = new(big.Rat).Add(m.balance, x); m.balance.Cmp(m.burst) > 0 {
		m.balance = m.burst
	}
	if floor := new(big.Rat).Sub(m.burst, rat(MaxOwed)); m.balance.Cmp(floor) < 0 {
		m.balance = floor
	}
}

func (m *model) advance(now Instant) {
	for m.at < now {
		to := now
		if m.step != nil {
			to = min(now, m.at-m.at%second+second)
		}
		m.add(new(big.Rat).Mul(m.rate, rat(int64(to-m.at))))
		if m.at = to; m.step == nil || to%second != 0 {
			continue
		}
		switch share := new(big.Rat).Quo(m.balance, m.burst); {
		case share.Cmp(big.NewRat(1, 2)) < 0 && m.rate.Cmp(m.top) < 0:
			m.level++
		case share.Cmp(big.NewRat(3, 4)) > 0 && m.level > 0:
			m.level--
		}
		if m.rate = new(big.Rat).Add(m.base, new(big.Rat).Mul(m.step, rat(m.level))); m.rate.Cmp(m.top) > 0 {
			m.rate = m.top
		}
	}
}

func (m *model) coversAt(now Instant, cost int64) bool {
	ahead := *m
	ahead.advance(now)
	return ahead.balance.Cmp(rat(cost)) >= 0
}

func (m *model) remaining() int64 {
	return new(big.Int).Div(m.balance.Num(), m.balance.Denom()).Int64()
}

// spread is from 1 to most, with each order of magnitude as likely as any other.
func spread(rng *rand.Rand, most int64) int64 {
	return min(most, int64(math.Exp(rng.Float64()*math.Log(float64(most)+1))))
}

// follow runs random calls through a rule and its model, and compares every answer.
func follow(t *testing.T, rng *rand.Rand, r *Rule, m *model, longestGap int64) {
	t.Helper()
	var s State
	now := origin
	for range 40 {
		now += Instant(spread(rng, longestGap) - 1)
		s = r.Advance(s, now)
		m.advance(now)
		cost := spread(rng, min(2*r.Size, MaxAmount))
		if rng.IntN(4) == 0 {
			cost *= int64(1 - 2*rng.IntN(2))
			s = r.Adjust(s, now, cost, 0)
			m.add(rat(-cost))
			continue
		}
		var got Outcome
		r.Take(&s, now, cost, &got)
		want := NotYet
		if m.coversAt(now, cost) {
			want = Fits
			m.add(rat(-cost))
		} else if cost > r.Size {
			want = Never
		}
		if got.Verdict != want || got.Remaining != m.remaining() || got.Level != m.level {
			t.Fatalf("%+v: cost %d gave %+v; want verdict %d, remaining %d, level %d", r, cost, got, want, m.remaining(), m.level)
		}
		if due := now + Instant(got.Wait.Microseconds()); want == NotYet && got.Wait < MaxWait && (!m.coversAt(due, cost) || m.coversAt(due-1, cost)) {
			t.Fatalf("%+v: cost %d does not first fit after %v", r, cost, got.Wait)
		}
		if word, ok := r.Pack(s, origin); ok {
			later := now + Instant(spread(rng, longestGap))
			if word>>63 != 0 || r.Unpack(word, origin, later) != r.Advance(s, later) {
				t.Fatalf("%+v: %+v changed by being packed", r, s)
			}
		}
	}
}

func TestBucketAgreesWithExactFractionsFromOneAYearToABillionASecond(t *testing.T) {
	const year = 365 * 24 * time.Hour
	rng := rand.New(rand.NewPCG(1, 2))
	rates := []Rate{{1, year}, {1e9, time.Second}, {999_999_937, time.Second}, {3, time.Second}, {999_999_937, year}}
	for range 600 {
		rates = append(rates, Rate{spread(rng, 1e9), time.Duration(spread(rng, int64(year/time.Second))) * time.Second})
	}
	for _, rate := range rates {
		for _, burst := range []int64{1, spread(rng, MaxAmount), MaxAmount} {
			r, err := NewBucket(rate, burst, nil)
			if err != nil {
				t.Fatal(err)
			}
			follow(t, rng, r, newModel(rate, burst, nil), spread(rng, year.Microseconds()))
		}
	}
}

func TestGrowthAgreesWithALookAtEverySecond(t *testing.T) {
	rng := rand.New(rand.NewPCG(3, 4))
	for range 150 {
		count := spread(rng, 1e9)
		rate, burst := Rate{count, time.Second}, count*spread(rng, 20)
		grow := &Growth{Step: Rate{count * spread(rng, 5), 7 * time.Second}, Max: Rate{count * (1 + spread(rng, 9)), time.Second}}
		r, err := NewBucket(rate, burst, grow)
		if err != nil {
			t.Fatal(err)
		}
		follow(t, rng, r, newModel(rate, burst, grow), 40*second)
	}
}

func TestWindowAgreesWithACountAndADeadline(t *testing.T) {
	rng := rand.New(rand.NewPCG(5, 6))
	for range 500 {
		period := spread(rng, 365*86400*1000) * millisecond
		r, err := NewWindow(spread(rng, MaxAmount), Period{Length: time.Duration(period) * time.Microsecond})
		if err != nil {
			t.Fatal(err)
		}
		var (
			s        State
			spent    int64
			now, end = origin, origin
		)
		for range 40 {
			if now += Instant(spread(rng, period/millisecond)-1) * millisecond; now >= end {
				spent, end = 0, 0
			}
			var got Outcome
			cost := spread(rng, r.Size)
			s = r.Advance(s, now)
			r.Take(&s, now, cost, &got)
			fits := spent+cost <= r.Size
			if fits {
				if spent += cost; end == 0 {
					end = now + Instant(period)
				}
			}
			if (got.Verdict == Fits) != fits || got.Remaining != r.Size-spent || got.Reset.Microseconds() != int64(end-now) {
				t.Fatalf("%+v: cost %d gave %+v; want %d spent until %d", r, cost, got, spent, end)
			}
			if word, ok := r.Pack(s, origin); ok && r.Unpack(word, origin, now) != s {
				t.Fatalf("%+v: %+v changed by being packed", r, s)
			}
		}
	}
}

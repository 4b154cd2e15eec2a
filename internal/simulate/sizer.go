package simulate

import (
	"fmt"
	"math"
	"slices"
	"time"

	"github.com/weir/weir/internal/meter"
	"github.com/weir/weir/internal/policy"
)

// A sizer finds the numbers that would have refused a caller nothing. It
// charges every request to rules of boundless size, and notes the most that was
// ever owed: that is the limit or burst needed. A window has one such rule. A
// bucket has a ladder of them, with rates from a 64th of its own to 1,024 times it.
type sizer struct {
	limit *policy.Limit
	rules []*meter.Rule
}

// A need is one caller's standing under one of a sizer's rules.
type need struct {
	state meter.State
	peak  int64
}

func newSizer(l *policy.Limit) *sizer {
	s := &sizer{limit: l}
	if l.Shape == meter.Window {
		boundless := *l.Rule
		boundless.Size = meter.MaxAmount
		s.rules = []*meter.Rule{&boundless}
		return s
	}
	for power := -6; power <= 10; power++ {
		rate := meter.Rate{Count: l.Rule.Count << max(0, power), Per: time.Duration(l.Rule.Per<<max(0, -power)) * time.Microsecond}
		if rule, err := meter.NewBucket(rate, meter.MaxAmount, nil); err == nil { // a rung may be out of range
			s.rules = append(s.rules, rule)
		}
	}
	return s
}

func (s *sizer) add(needs []need, now meter.Instant, hold, cost int64) []need {
	if needs == nil {
		needs = make([]need, len(s.rules))
	}
	var o meter.Outcome
	for i, r := range s.rules {
		n := &needs[i]
		n.state = r.Advance(n.state, now)
		r.Take(&n.state, now, max(hold, cost), &o)
		n.peak = max(n.peak, r.Size-o.Remaining)
		n.state = r.Adjust(n.state, now, cost-max(hold, cost), o.Window)
	}
	return needs
}

// suggest returns the shape, as a policy spells it, that spares a share of callers. For a
// bucket that is the lowest rate at which the burst needed refills no slower than its own does.
func (s *sizer) suggest(callers map[uint64]*member, share float64) string {
	l := s.limit
	for i, r := range s.rules {
		var peaks []int64
		for _, m := range callers {
			if m.needs != nil {
				peaks = append(peaks, m.needs[i].peak)
			}
		}
		if peaks == nil {
			break
		}
		slices.Sort(peaks)
		size := max(l.Hold, peaks[max(0, int(math.Ceil(share*float64(len(peaks))-1e-9))-1)])
		if l.Unit == policy.UnitTime {
			size = (size + 999) / 1000 * 1000
		}
		if l.Shape == meter.Window {
			return "limit: " + policy.FormatAmount(size, l.Unit)
		} else if r.Span(size, 0) <= l.Rule.Span(l.Rule.Size, 0) || i == len(s.rules)-1 {
			return fmt.Sprintf("rate: %s, burst: %s", l.FormatRate(r.Count, r.Per), policy.FormatAmount(size, l.Unit))
		}
	}
	return ""
}

package policy

import (
	"cmp"
	"errors"
	"fmt"
	"math/big"
	"strings"
	"time"

	"github.com/weir/weir/internal/meter"
)

// Numbers are the figures of a limit that a tier or an override may replace,
// spelled as in the file. An empty one is not replaced.
type Numbers struct {
	// Rate, Burst and the two of growth are for a bucket.
	Rate     string `json:"rate,omitempty"`
	Burst    string `json:"burst,omitempty"`
	GrowStep string `json:"grow_step,omitempty"`
	GrowMax  string `json:"grow_max,omitempty"`
	// Limit is for a window or for concurrency, and Period for a window.
	Limit  string `json:"limit,omitempty"`
	Period string `json:"period,omitempty"`
}

func (n Numbers) over(base Numbers) Numbers {
	return Numbers{
		Rate: cmp.Or(n.Rate, base.Rate), Burst: cmp.Or(n.Burst, base.Burst),
		GrowStep: cmp.Or(n.GrowStep, base.GrowStep), GrowMax: cmp.Or(n.GrowMax, base.GrowMax),
		Limit: cmp.Or(n.Limit, base.Limit), Period: cmp.Or(n.Period, base.Period),
	}
}

// A numberError says which of the Numbers is wrong, by its key in the file.
type numberError struct {
	key string
	err error
}

func (e *numberError) Error() string { return e.key + ": " + e.err.Error() }

// NewRule returns a tier's rule with some numbers replaced, or the limit's own
// if it has no such tier. Those left empty stay as the file has them, so a burst that the file leaves out follows the new
// rate. Growth that the new rate has already outrun is dropped.
func (l *Limit) NewRule(tier string, n Numbers) (*meter.Rule, error) {
	base := l.tierNumbers[strings.ToLower(tier)].over(l.numbers)
	switch l.Shape {
	case meter.Bucket:
		if n.Limit != "" || n.Period != "" {
			return nil, errors.New("a bucket takes a rate and a burst, not a limit or a period")
		}
		return l.newBucket(n.over(base), n.GrowMax == "")
	case meter.Window:
		if n != (Numbers{Limit: n.Limit, Period: n.Period}) {
			return nil, errors.New("a window takes a limit and a period, not a rate or a burst")
		}
		limit, err := ParseAmount(cmp.Or(n.Limit, base.Limit), l.Unit)
		if err != nil {
			return nil, &numberError{"limit", err}
		}
		period, err := parsePeriod(cmp.Or(n.Period, base.Period))
		if err != nil {
			return nil, &numberError{"period", err}
		}
		period.Align, period.Zone = l.align, l.zone
		return meter.NewWindow(limit, period)
	case meter.Concurrency:
		if n != (Numbers{Limit: n.Limit}) {
			return nil, errors.New("concurrency takes only a limit")
		}
		limit, err := parseInteger(cmp.Or(n.Limit, base.Limit), 1, meter.MaxAmount)
		if err != nil {
			return nil, &numberError{"limit", err}
		}
		return meter.NewConcurrency(limit)
	}
	return nil, errors.New("a random limit has no numbers to replace")
}

func (l *Limit) newBucket(n Numbers, inheritsGrowth bool) (*meter.Rule, error) {
	rate, err := ParseRate(n.Rate, l.Unit)
	if err != nil {
		return nil, &numberError{"rate", err}
	}
	burst := rate.Count
	if n.Burst != "" {
		if burst, err = ParseAmount(n.Burst, l.Unit); err != nil {
			return nil, &numberError{"burst", err}
		}
	}
	if n.GrowStep == "" && n.GrowMax == "" {
		return meter.NewBucket(rate, burst, nil)
	}
	grow := &meter.Growth{}
	if grow.Step, err = ParseRate(n.GrowStep, l.Unit); err != nil {
		return nil, &numberError{"grow.step", err}
	}
	if grow.Max, err = ParseRate(n.GrowMax, l.Unit); err != nil {
		return nil, &numberError{"grow.max", err}
	}
	if inheritsGrowth && big.NewRat(rate.Count, int64(rate.Per)).Cmp(big.NewRat(grow.Max.Count, int64(grow.Max.Per))) >= 0 {
		grow = nil
	}
	return meter.NewBucket(rate, burst, grow)
}

// RuleFor returns the rule of a tier, in any letter case, or else the limit's own.
func (l *Limit) RuleFor(tier string) *meter.Rule {
	return cmp.Or(l.Tiers[strings.ToLower(tier)], l.Rule)
}

// Format writes one of the limit's rules for people, as in "30/1m, burst 30".
// The random shape has no rule, and ignores r.
func (l *Limit) Format(r *meter.Rule) string {
	switch l.Shape {
	case meter.Bucket:
		text := l.FormatRate(r.Count, r.Per) + ", burst " + FormatAmount(r.Size, l.Unit)
		if r.Step > 0 {
			text += ", growing by " + l.FormatRate(r.Step, r.Per) + " to " + l.FormatRate(r.Top, r.Per)
		}
		return text
	case meter.Window:
		return FormatAmount(r.Size, l.Unit) + " per " + formatPeriod(r)
	case meter.Concurrency:
		return fmt.Sprintf("%d at once", r.Size)
	}
	return fmt.Sprintf("refuses %.6g%%, retry after %s", 100*l.Random.Refuse, FormatDuration(l.Random.RetryAfter))
}

// FormatRate writes count units every per microseconds as ParseRate reads it:
// over the period that the file uses, if that gives a whole number.
func (l *Limit) FormatRate(count, per int64) string {
	written, _ := ParseRate(l.numbers.Rate, l.Unit) // it was checked at load
	period := time.Duration(per) * time.Microsecond
	for _, p := range []time.Duration{written.Per, time.Second, time.Minute, time.Hour, day} {
		n := big.NewRat(count, per)
		if n.Mul(n, big.NewRat(p.Microseconds(), 1)); n.IsInt() && n.Num().IsInt64() && n.Num().Int64() <= meter.MaxAmount {
			count, period = n.Num().Int64(), p
			break
		}
	}
	amount, over := FormatAmount(count, l.Unit), FormatDuration(period)
	if period == time.Second {
		if over = "s"; l.Unit == UnitTime {
			amount = formatMillis(count)
		}
	}
	return amount + "/" + over
}

func formatPeriod(r *meter.Rule) string {
	length := time.Duration(r.Period) * time.Microsecond
	text := FormatDuration(length)
	switch r.Align {
	case meter.Epoch:
		return text + ", aligned to the epoch"
	case meter.Calendar:
		for _, word := range []string{"day", "week", "month", "quarter", "year"} {
			if p := periodWords[word]; p.Months == r.Months && (p.Months > 0 || p.Length == length) {
				text = word
			}
		}
		return fmt.Sprintf("calendar %s (%s)", text, r.Zone)
	}
	return text
}

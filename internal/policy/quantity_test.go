package policy

import (
	"testing"
	"time"

	"pgregory.net/rapid"

	"github.com/weir/weir/internal/meter"
)

func TestDurations(t *testing.T) {
	for text, want := range map[string]time.Duration{
		"0": 0, "250ms": 250 * time.Millisecond, "250MS": 250 * time.Millisecond, "1.5s": 1500 * time.Millisecond,
		"1h30m": 90 * time.Minute, "1h 30m": 90 * time.Minute, "7d": 7 * day, "1.5D": 36 * time.Hour, "1d12h": 36 * time.Hour, "36500d": meter.MaxWait,
	} {
		if got, err := ParseDuration(text); got != want || err != nil {
			t.Errorf("%q: got %v, %v; want %v", text, got, err, want)
		}
	}
	for _, text := range []string{"", "5", "d", "-1s", "1d-1h", "1M", "1w", "1m1d", "1d1d", "1,5s", "1 5s", "36500d1s", "999999d", "1e3s"} {
		if got, err := ParseDuration(text); err == nil {
			t.Errorf("%q was read as %v", text, got)
		}
	}
}

func TestRates(t *testing.T) {
	for _, c := range []struct {
		text, unit string
		want       meter.Rate
	}{
		{"30/1m", UnitRequests, meter.Rate{Count: 30, Per: time.Minute}},
		{"100/s", UnitRequests, meter.Rate{Count: 100, Per: time.Second}},
		{"010 / Hour", UnitRequests, meter.Rate{Count: 10, Per: time.Hour}},
		{"5_000/day", "tokens", meter.Rate{Count: 5000, Per: day}},
		{"1000ms/s", UnitTime, meter.Rate{Count: 1_000_000, Per: time.Second}},
		{"8h/d", UnitTime, meter.Rate{Count: 8 * 3600_000_000, Per: day}},
		{text: "1000ms/s", unit: UnitRequests}, {text: "1000/s", unit: UnitTime}, {text: "0/s"}, {text: "1/0s"},
		{text: "0.5/s"}, {text: "1/"}, {text: "/s"}, {text: "1/60"}, {text: "1/M"}, {text: "1/s/s"}, {text: "1,000/s"},
	} {
		if got, err := ParseRate(c.text, c.unit); got != c.want || (err == nil) != (c.want.Count > 0) {
			t.Errorf("%q in %s: got %v, %v; want %v", c.text, c.unit, got, err, c.want)
		}
	}
}

func TestReplacedNumbersKeepTheRest(t *testing.T) {
	p := loadText(t, `
limits:
  plain: {per: [], bucket: {rate: 30/1m}, on_failure: open}
  deep: {per: [], bucket: {rate: 60/1m, burst: 5}, tiers: {pro: {burst: 50}}, on_failure: open}
  grows: {per: [], unit: time, bucket: {rate: 1s/s, burst: 1m, grow: {step: 0.5ms/s, max: 2s/s}}, on_failure: open}
  window: {per: [], window: {limit: 5, period: week, align: calendar, timezone: Europe/Paris}, on_failure: open}
  epoch: {per: [], window: {limit: 5, period: 90s, align: epoch}, on_failure: open}
  slots: {per: [], concurrency: {limit: 5}, on_failure: open}
  coin: {random: {refuse: 1}, on_failure: open}
routes: [{match: /, auth: key, limits: []}]`)
	for _, c := range []struct {
		limit, tier string
		numbers     Numbers
		want        string
	}{
		{"plain", "", Numbers{Rate: "600/1m"}, "600/1m, burst 600"},
		{"plain", "", Numbers{Rate: "7/11s"}, "7/11s, burst 7"},
		{"deep", "free", Numbers{Rate: "5/h"}, "5/1h, burst 5"},
		{"deep", "Pro", Numbers{Rate: "120/1m"}, "120/1m, burst 50"},
		{"grows", "", Numbers{Rate: "1500ms/s"}, "1500ms/s, burst 1m, growing by 0.5ms/s to 2000ms/s"},
		{"grows", "", Numbers{Rate: "5s/s"}, "5000ms/s, burst 1m"},
		{"window", "", Numbers{Limit: "0"}, "0 per calendar week (Europe/Paris)"},
		{"window", "", Numbers{Period: "year"}, "5 per calendar year (Europe/Paris)"},
		{"epoch", "", Numbers{}, "5 per 1m30s, aligned to the epoch"},
		{"slots", "", Numbers{Limit: "9"}, "9 at once"},
		{"plain", "", Numbers{Limit: "9"}, "a bucket takes a rate and a burst, not a limit or a period"},
		{"plain", "", Numbers{Burst: "ten"}, "burst: must be a whole number from 0 to 1000000000000000, in plain digits"},
		{"window", "", Numbers{Rate: "9/s"}, "a window takes a limit and a period, not a rate or a burst"},
		{"slots", "", Numbers{Period: "1s"}, "concurrency takes only a limit"},
		{"coin", "", Numbers{}, "a random limit has no numbers to replace"},
	} {
		l := p.Limit(c.limit)
		var got string
		if rule, err := l.NewRule(c.tier, c.numbers); err != nil {
			got = err.Error()
		} else {
			got = l.Format(rule)
		}
		if got != c.want {
			t.Errorf("%s with %+v: got %q, want %q", c.limit, c.numbers, got, c.want)
		}
	}
}

func TestFormattedRatesReadBackTheSame(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		unit := rapid.SampledFrom([]string{UnitRequests, UnitTime}).Draw(t, "unit")
		count := rapid.Int64Range(1, meter.MaxAmount).Draw(t, "count")
		per := time.Duration(rapid.Int64Range(1, meter.MaxWait.Microseconds()).Draw(t, "per")) * time.Microsecond
		l := &Limit{Shape: meter.Bucket, Unit: unit, numbers: Numbers{Rate: FormatAmount(count, unit) + "/" + FormatDuration(per), Burst: FormatAmount(1, unit)}}
		want, err := meter.NewBucket(meter.Rate{Count: count, Per: per}, 1, nil)
		if err != nil {
			t.Fatal(err)
		}
		for _, text := range []string{l.numbers.Rate, l.FormatRate(want.Count, want.Per)} {
			if got, err := l.NewRule("", Numbers{Rate: text}); err != nil || *got != *want {
				t.Fatalf("%s: got %+v, %v; want %+v", text, got, err, want)
			}
		}
	})
}

func FuzzRate(f *testing.F) {
	f.Add("1_000/1h30m", false)
	f.Add("1000ms/second", true)
	f.Fuzz(func(t *testing.T, text string, timed bool) {
		l := &Limit{Unit: map[bool]string{false: UnitRequests, true: UnitTime}[timed], Shape: meter.Bucket, numbers: Numbers{Rate: text}}
		rule, err := l.NewRule("", Numbers{})
		if err != nil {
			return
		}
		if again, err := l.NewRule("", Numbers{Rate: l.FormatRate(rule.Count, rule.Per)}); err != nil || again.Count != rule.Count || again.Per != rule.Per {
			t.Fatalf("%q is %+v, which reads back as %+v, %v", text, rule, again, err)
		}
	})
}

func FuzzDuration(f *testing.F) {
	f.Add("1d2h3m4.5s")
	f.Fuzz(func(t *testing.T, text string) {
		d, err := ParseDuration(text)
		if err != nil {
			return
		}
		if again, err := ParseDuration(FormatDuration(d)); err != nil || d < 0 || d > meter.MaxWait || again != d.Truncate(time.Microsecond) {
			t.Fatalf("%q is %v, which reads back as %v, %v", text, d, again, err)
		}
	})
}

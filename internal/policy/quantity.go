package policy

import (
	"cmp"
	"errors"
	"fmt"
	"regexp"
	"strconv"
	"strings"
	"time"

	"github.com/dustin/go-humanize"

	"github.com/weir/weir/internal/meter"
)

// No error in this file quotes its input: the caller knows whether that is safe.

const day = 24 * time.Hour

var errDuration = errors.New("must be a duration with a unit (ms, s, m, h or d), such as 30s or 1h30m, of at most 100 years")

// gap finds the spaces around a unit, as in "1h 30 m".
var gap = regexp.MustCompile(` *([A-Za-z]+) *`)

// ParseDuration reads a length of time such as 250ms, 1.5s, 1h30m or 7d.
func ParseDuration(text string) (time.Duration, error) {
	if text = strings.TrimSpace(text); strings.Contains(text, " ") {
		text = gap.ReplaceAllString(text, "$1")
	}
	lower := strings.ToLower(text)
	if strings.Count(text, "M") > strings.Count(lower, "ms") {
		return 0, errors.New("a capital M could mean minutes or months; write m for minutes")
	}
	hours := "0h"
	if days, rest, ok := strings.Cut(lower, "d"); ok {
		hours, lower = days+"h", cmp.Or(rest, "0")
	}
	days, errDays := time.ParseDuration(hours)
	rest, errRest := time.ParseDuration(lower)
	if errDays != nil || errRest != nil || strings.ContainsAny(text, "+-") || strings.Trim(hours, "0123456789.") != "h" ||
		days > meter.MaxWait/24 || rest > meter.MaxWait-24*days {
		return 0, errDuration
	}
	return 24*days + rest, nil
}

// FormatDuration writes a duration as ParseDuration reads it.
func FormatDuration(d time.Duration) string {
	var text strings.Builder
	for _, unit := range []struct {
		length time.Duration
		name   string
	}{{day, "d"}, {time.Hour, "h"}, {time.Minute, "m"}, {time.Second, "s"}} {
		if d >= unit.length {
			text.WriteString(strconv.FormatInt(int64(d/unit.length), 10) + unit.name)
			d %= unit.length
		}
	}
	if d > 0 {
		text.WriteString(formatMillis(d.Microseconds()))
	}
	return cmp.Or(text.String(), "0s")
}

func formatMillis(micros int64) string {
	return strings.TrimSuffix(strings.TrimRight(fmt.Sprintf("%d.%03d", micros/1000, micros%1000), "0"), ".") + "ms"
}

// ParseAmount reads an amount of a unit: a duration for time, which it returns
// in microseconds, and otherwise a whole number.
func ParseAmount(text, unit string) (int64, error) {
	if unit != UnitTime {
		return parseInteger(text, 0, meter.MaxAmount)
	}
	length, err := ParseDuration(text)
	if err == nil && length.Microseconds() > meter.MaxAmount {
		return 0, errors.New("an amount of time must be under 31 years")
	}
	return length.Microseconds(), err
}

// FormatAmount writes an amount as ParseAmount reads it.
func FormatAmount(amount int64, unit string) string {
	if unit == UnitTime {
		return FormatDuration(time.Duration(amount) * time.Microsecond)
	}
	return strconv.FormatInt(amount, 10)
}

// ParseRate reads an amount of a unit over a period: 30/1m, 100/s or 5000/day,
// and for time, 1000ms/s.
func ParseRate(text, unit string) (meter.Rate, error) {
	amount, over, _ := strings.Cut(text, "/")
	count, errCount := ParseAmount(amount, unit)
	period, errPeriod := parsePeriod(over)
	switch {
	case errPeriod == nil && period.Months > 0:
		return meter.Rate{}, errors.New("months differ in length: give days, such as 1000/30d, or use a calendar window")
	case errCount == nil && errPeriod == nil && count > 0 && period.Length >= time.Microsecond:
		return meter.Rate{Count: count, Per: period.Length}, nil
	case unit == UnitTime:
		return meter.Rate{}, errors.New("must be a duration over a period (ms, s, m, h or d) of at most 100 years, such as 1000ms/s")
	}
	return meter.Rate{}, errors.New("must be a whole number above 0 over a period (ms, s, m, h or d) of at most 100 years, such as 30/1m or 100/s; a rate such as 1000ms/s needs unit: time")
}

var periodWords = map[string]meter.Period{
	"second": {Length: time.Second}, "sec": {Length: time.Second},
	"minute": {Length: time.Minute}, "min": {Length: time.Minute},
	"hour": {Length: time.Hour}, "day": {Length: day}, "week": {Length: 7 * day},
	"month": {Months: 1}, "quarter": {Months: 3}, "year": {Months: 12},
}

// parsePeriod reads a duration, a bare unit, or a word such as day or month.
func parsePeriod(text string) (meter.Period, error) {
	text = strings.TrimSpace(text)
	if period, ok := periodWords[strings.ToLower(text)]; ok {
		return period, nil
	}
	if text != "" && text[0] > '9' {
		text = "1" + text
	}
	length, err := ParseDuration(text)
	if errors.Is(err, errDuration) {
		err = errors.New("must be a duration of at most 100 years, such as 5m, or second, minute, hour, day, week, month, quarter or year")
	}
	return meter.Period{Length: length}, err
}

// parseInteger reads decimal digits, which underscores may group. A leading
// zero does not mean octal, and 1.000 or 1,000 is refused, not guessed at.
func parseInteger(text string, least, most int64) (int64, error) {
	n, err := strconv.ParseInt(strings.ReplaceAll(strings.TrimSpace(text), "_", ""), 10, 64)
	if err != nil || n < least || n > most {
		return 0, fmt.Errorf("must be a whole number from %d to %d, in plain digits", least, most)
	}
	return n, nil
}

func parseSize(text string) (int64, error) {
	size, err := humanize.ParseBytes(text)
	// The library drops commas, and so would read 1,5MiB as 15.
	if err != nil || size < 1 || size > 1<<50 || strings.Contains(text, ",") {
		return 0, errors.New("must be a size in bytes above 0, such as 4096, 64KiB or 32MiB")
	}
	return int64(size), nil
}

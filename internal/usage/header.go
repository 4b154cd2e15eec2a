package usage

import (
	"cmp"
	"math"
	"strconv"
	"strings"

	"github.com/weir/weir/internal/coding"
	"github.com/weir/weir/internal/policy"
)

// maxAmount is the most that one call can cost. In microseconds it is eleven days.
const maxAmount = 1_000_000_000_000

// ParseHeader calls report for each item in the lines of a Weir-Cost header, such
// as "time=12.5, tokens=150". Units are reported in lower case, and time, which is
// written in milliseconds, in microseconds. An item that is malformed, negative or
// absurdly large is passed over.
func ParseHeader(values []string, report func(unit string, amount int64)) {
	for _, line := range values {
		for item := range strings.SplitSeq(line, ",") {
			unit, text, _ := strings.Cut(item, "=")
			unit = strings.ToLower(strings.TrimSpace(unit))
			scale := int64(1)
			if unit == policy.UnitTime {
				scale = 1000
			}
			if amount, ok := parseAmount(strings.TrimSpace(text), scale); ok && unit != "" {
				report(unit, amount)
			}
		}
	}
}

// parseAmount reads a decimal number, multiplies it by scale, and rounds it up.
func parseAmount(text string, scale int64) (int64, bool) {
	var n int64
	digits := 0
	for ; digits < len(text) && text[digits]-'0' <= 9 && n <= maxAmount; digits++ {
		n = n*10 + int64(text[digits]-'0')
	}
	switch {
	case digits == 0:
		return 0, false
	case digits == len(text):
		return n * scale, n*scale <= maxAmount
	case strings.Trim(text, "0123456789.eE+-") != "":
		return 0, false
	}
	f, err := strconv.ParseFloat(text, 64)
	// The step down undoes the error of binary fractions, which makes 1.1 * 1000 more than 1100.
	if f = math.Ceil(f * float64(scale) * (1 - 1e-15)); err != nil || f > maxAmount {
		return 0, false
	}
	return int64(f), true
}

// ReadableCodings takes the lines of an Accept-Encoding header. If they name a coding
// that a Reader cannot decode in little memory, it returns the header's value without
// those. Each reply in br or zstd would hold a window of up to 16 MiB until it ended.
func ReadableCodings(lines []string) (value string, narrowed bool) {
	var room [8]string
	kept := room[:0]
	for _, line := range lines {
		for item := range strings.SplitSeq(line, ",") {
			name, _, _ := strings.Cut(item, ";")
			if name = strings.ToLower(strings.TrimSpace(name)); name == "identity" || coding.Known(name) && name != "br" && name != "zstd" {
				kept = append(kept, strings.TrimSpace(item))
			} else {
				narrowed = true
			}
		}
	}
	if !narrowed {
		return "", false
	}
	return cmp.Or(strings.Join(kept, ", "), "identity"), true
}

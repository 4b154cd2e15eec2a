package meter

import (
	"math"
	"math/bits"
)

// wide is an unsigned 128-bit integer.
type wide struct{ hi, lo uint64 }

// product multiplies two numbers that are not negative.
func product(a, b int64) wide {
	hi, lo := bits.Mul64(uint64(a), uint64(b))
	return wide{hi, lo}
}

func (a wide) plus(b wide) wide {
	lo, carry := bits.Add64(a.lo, b.lo, 0)
	return wide{a.hi + b.hi + carry, lo}
}

// minus stops at zero.
func (a wide) minus(b wide) wide {
	lo, borrow := bits.Sub64(a.lo, b.lo, 0)
	hi, borrow := bits.Sub64(a.hi, b.hi, borrow)
	if borrow != 0 {
		return wide{}
	}
	return wide{hi, lo}
}

func (a wide) exceeds(b wide) bool { return a.hi > b.hi || a.hi == b.hi && a.lo > b.lo }

// over divides, rounding up and stopping at the largest int64.
func (a wide) over(d int64) int64 {
	if a.hi >= uint64(d) {
		return math.MaxInt64
	}
	q, rem := bits.Div64(a.hi, a.lo, uint64(d))
	return int64(min(min(q, math.MaxInt64)+min(rem, 1), math.MaxInt64))
}

// Package meter is the arithmetic of limits. It has no lock, clock or I/O: a
// [Rule] turns a [State] and an [Instant] into the next State.
//
// # Buckets
//
// A bucket refills Count units every Per microseconds. Its state is what the
// caller owes, in 1/Per of a unit. In that measure a microsecond repays exactly
// Count and a unit costs exactly Per, so nothing is ever rounded: three a second
// and 999,999,937 a second are as exact as one. The products take 128 bits.
// Every input stays below 2^53, so that the Redis script, whose numbers are
// floats, can hold each of them.
//
// Storing what is owed, and not what is left, is what lets the numbers change
// under a caller: see [Rule.Adopt].
//
// # Growth
//
// A growing bucket looks at its balance on each whole second of the clock.
// Under half the burst it adds Step to Count; over three quarters it takes Step
// away. Nothing runs in the background: [Rule.Advance] replays the seconds that
// have passed, and jumps over each stretch in which the rate cannot change.
//
// # Windows
//
// A window's state is what was spent and when it ends. One that opens at first
// use opens at the start of that millisecond.
//
// # One word
//
// Most states fit 63 bits with no loss: see [Rule.Pack].
package meter

// Package monitor counts what an engine decides, in memory that depends on the
// policy and not on the callers. It knows nothing of Prometheus or of the
// dashboard: both read it.
//
// # The heaviest callers
//
// Exact totals for every caller would grow with the callers. A ranking instead
// keeps 256 places, by the Space-Saving method of Metwally, Agrawal and El
// Abbadi. A caller that has a place adds to it. One that has none takes the
// lightest place and inherits its weight, so that a place's weight is never less
// than its holder's true total. Every unit of weight is in some place, so the
// lightest of n places holds at most 1/n of it all, and a caller with more than
// that cannot be without a place.
//
// Finding the lightest of 256 would need a heap and one lock. So the places are
// cut into 32 sets of 8, each with its own lock, and a secretly seeded hash gives
// each caller a set. The argument then holds within a set: a caller with more
// than an eighth of its set's weight is kept, which among many light callers is
// about 1/256 of the whole.
//
// What is reported is the weight less what was inherited. That is what the caller
// was seen to do, so nobody is blamed for the doings of others, and it is exact
// for a caller that never lost its place.
//
// Rankings are kept for two periods, the present one and the one before, and are
// read together. So they show the recent past, and are never empty for having
// just begun.
package monitor

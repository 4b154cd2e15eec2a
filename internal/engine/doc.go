// Package engine charges a request to every limit that it meets, or to none,
// and settles it afterwards. It knows nothing of HTTP, so the middleware, the
// proxy and the decision service all decide alike.
//
// A [Ticket] collects one request's charges. [Engine.Admit] hands them to the
// store together, applies each limit's posture to those that the store could
// not count, and turns the verdicts into a refusal or none.
//
// # Retry-After is a schedule
//
// If thirty callers share a bucket that yields a unit a second, and each is told
// the true wait of one second, they all return for the same unit and twenty-nine
// are refused again: 465 attempts in all. So the engine remembers, for each
// refusing bucket, the last moment that it promised, and gives the next caller
// the moment one hold's refill after that. The line is at most a minute long;
// once it is full, callers get random places in it, which bounds the harm done
// by one that takes places and never waits.
//
// Promised callers do not arrive exactly one refill apart. One that comes a
// little early would find the unit not quite there, go to the back of the line,
// and leave that unit unused. A caller that can be kept waiting is instead held
// for those last milliseconds: see [Ticket.Patient].
//
// The line and each caller's mean call time are hints, kept by each node in
// bounded memory. Losing one costs a caller at most one more refusal.
package engine

// Package client calls rate-limited HTTP APIs so that it is rarely refused, and
// retries when that is safe. It works with any API, not only those behind Weir:
//
//	api := &http.Client{Transport: &client.Transport{}}
//
// [Transport] paces and retries. [Inspect] says why a call was refused. [Run]
// follows work that goes on after a 202. [Schedule] picks quiet times for jobs.
//
// # Pacing
//
// Calls that share a host and a credential share a lane. For each limit that
// the server has reported, the lane keeps a gauge: a copy of the server's
// balance, which every call spends as it leaves. A bucket's gauge refills
// evenly, and a window's at its reset. A call that the gauge cannot cover waits
// its turn.
//
// The copy drifts, because other programs spend the same limit and costs are
// guesses. Each answer corrects it, but an answer is old news, and answers
// arrive out of order, so the reported figure cannot simply be copied. It gives
// two bounds instead:
//
//   - The balance is at most what the answer reported, plus the refill since,
//     less the calls that left after that one. This notices other spenders.
//   - The balance is at least the newest report, plus the refill since, less
//     every call still in flight. Of answers that overlap, the lowest is the
//     newest. This recovers whatever caution has withheld, and is exact once
//     nothing is in flight.
//
// The gauge moves only as far as it must to lie between the two. Taking the
// lower bound alone would count calls in flight twice, and so starve an API
// whose calls are slow.
//
// When a lane knows nothing (at its first call, after a pause, after a spent
// window's reset) one call scouts ahead. The others wait for its answer, so that a crowd
// does not learn the limit by being refused together. If the answer is slow,
// they follow in growing waves, and after a second all have gone.
//
// Limits often apply to some routes only, so a call spends the gauges that its
// route last reported. A route is the method, path and query, with every piece
// that holds a digit left out. A new route borrows the gauges of the last answer,
// but waits long for them only once several new routes in a row have shared them.
package client

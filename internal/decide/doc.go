// Package decide answers those who serve requests themselves and only ask Weir
// whether to: proxies by forward auth or Envoy's rate limit protocol, and
// services by /v1/admit and /v1/settle.
//
// # Tickets
//
// A call that holds an estimate or a concurrency slot gets a ticket to settle
// with. With counters in memory the ticket is a random name for charges that the
// node keeps. With shared counters any node must be able to settle it, exactly
// once, and nobody must be able to write one that refunds what was never paid.
//
// So the ticket's text carries the charges, each under the digest that the store
// already knows it by, and the store vouches for the text. Admission opens a
// window of 3 that is keyed by the whole text and lasts for the ticket's life,
// and takes 1 from it. Settlement takes 2, and goes ahead only if that leaves 0:
//
//	as issued        1 + 2 = 3   settles
//	settled before   3 + 2 > 3   refused
//	altered, or old  0 + 2 = 2   leaves 1, and a second try is 2 + 2 > 3
//
// The nodes share no secret, and a ticket lasts exactly as long as the balances
// that it refers to. The price is a second round trip at admission. A slot is
// leased for the ticket's life, so it comes free even if every node has gone.
//
// # Descriptors that meet on one counter
//
// envoyproxy/ratelimit increments once for each descriptor, in order, and judges
// each by the count so far. A store takes one charge for each counter, so their
// hits are added up. Descriptor i is over when used + through(i) > size(i), where
// through(i) is the hits up to and including its own. All of them fit when the
// total fits a window of min(size(i) - through(i)) + total, which is therefore the
// size that the store is given. Each status is then worked out from the one balance.
package decide

// Package redisstore keeps Weir's counters on Redis 7 or later, or on Valkey,
// so that every node of a fleet enforces one exact limit. It serves a single
// server, Sentinel and Cluster.
//
// # Group commit
//
// A round trip costs far more than a decision, so callers queue and one script
// call decides all who are waiting, with one reading of the clock and one MGET.
// There is no timer: a lone caller makes the round trip itself, at once, and
// batches grow only as the load does.
//
// What is left of a decision's cost is mostly the server's: two look-ups of its
// key, and one command to write it. Redis 7 has no write of many keys that keeps
// their expiries, and no expiry for the fields of a hash.
//
// Settlements head the next batch, and no later batch leaves until that one is
// answered. So a node's admission always sees that node's earlier settlements.
//
// # Exact arithmetic in floats
//
// The script stores a debt as whole units and a part of one, each below 2^53,
// and multiplies by long multiplication where a product would be rounded. It
// only moves states. It returns each with the time, and package meter derives
// the verdict, the balance and the wait, as it does for counters in memory.
//
// # Late and lost replies
//
// A caller waits for the timeout, but its batch waits longer. If the reply comes
// after the caller has left, what it took is given back. A batch also names the
// span of the store's clock in which it may admit, which ends before the node
// stops listening, so a frozen server that wakes to an old batch only settles.
//
// That leaves a reply that never comes, for which the node cannot tell whether
// the script ran. So each script leaves a copy of its reply, a receipt, in the
// same atomic step as its work. The node sends the script again, with only its
// settlements, ahead of any later work. Whichever of the two runs second finds
// the receipt, does nothing and repeats the reply. Each settlement is thus made
// once, and the node learns what to give back.
//
// # Cluster
//
// A key's hash tag comes from the value of its limit's first attribute. Each
// shard has its own queue and breaker, and a batch is a pipeline of one script
// call for each tag. A request that spans tags charges them in turn, and refunds
// if a later one refuses. Between the two, another request may be refused for
// want of what is about to come back; none is ever admitted beyond a limit.
package redisstore

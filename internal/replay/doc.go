// Package replay makes a call at most once for each idempotency key, and gives
// its reply to whoever asks again.
//
// # Two commits
//
// A claim is on disk before the call is made, and the reply is on disk before
// the caller has its last byte. Whenever a node dies, one of three things holds:
//
//   - There is no claim, and nothing was sent. The retry makes the call.
//   - There is a reply. The retry gets it.
//   - There is a claim alone. No caller has the whole reply, and the upstream may
//     or may not have acted. Nobody can tell, so the retry is told just that.
//
// # Leases and fences
//
// A claim alone looks the same whether its node is slow or dead, so the node
// renews a lease on it four times in each term. The database's clock decides
// when that has lapsed. A node may only have been paused, and may come back
// after its claim was released and made again by another. So each attempt picks
// a random fence, and every write is conditional on it: the late write changes
// nothing, and its caller is not given the reply. If nobody has taken the claim
// meanwhile the late write stands, since a known outcome is better than none.
//
// # Grouping
//
// A commit costs about the same for one row as for fifty. The reads of all calls
// share one query, and their claims, renewals and replies one transaction: see
// [group]. A call's own writes stay in order because it waits for each.
//
// # Memory
//
// A request body past 64 KiB waits in a file. A reply goes to the store in
// parts of 64 KiB, and comes back in them. So a call holds a part or two, whatever
// its size. All that needs more takes it from what the node's calls share: see [memory].
//
// # Secrets
//
// A reply may hold anything, a new credential for one. The store gets it sealed
// with AES-GCM under a digest of the caller's scope and key, which it never
// sees: see [Name]. That is as strong as the key is hard to guess.
package replay

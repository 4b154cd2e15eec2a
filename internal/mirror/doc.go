// Package mirror keeps one node's copy of the keys and overrides.
//
// # All of it, in memory
//
// A cache of recent keys has to ask the database about each key that it lacks,
// and cannot tell a new customer from a random guess until it has asked. So it
// must either let guesses load the database, or ration its questions and lock
// new customers out during a flood. A whole copy has no such choice to make. Its
// price is memory for every key, and reading them all at the start.
//
// # Rounds
//
// Changes to the records are numbered in the order of their commits. In a round,
// the mirror asks for those after the last one that it has: one small query if
// there are none. It makes four rounds a second.
//
// A key that is not in the copy is either false or newer than the last round. Its
// request waits for a round that begins after it arrived, and looks again. A key
// whose creation was acknowledged therefore works at once, on every node. All
// who wait share one round, and there is a pause between rounds, so a flood of
// any size costs at most a hundred small queries a second, and leaves nothing behind.
//
// # Outages
//
// The copy is believed until the policy's grace has passed since the start of the
// last round that succeeded. After that, and for any key that is not in the copy,
// the answer is that nobody knows, never that the key is false. Overrides stay as
// they were last seen. A node that has never seen them says so: see [Mirror.Blind].
//
// If the database's history no longer contains the last change that was read, as
// after a restore, the copy is built again from nothing.
package mirror

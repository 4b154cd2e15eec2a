// Package memstore keeps balances in this process's memory.
//
// Each limit has a table, cut into shards that are locked apart. A shard is an
// open-addressed array of 16-byte slots: a secretly keyed hash of the caller,
// and one word of state. No caller's name is kept. A state that does not fit
// the word, such as a tier's or a grown bucket's, goes to the shard's side map.
// Large shards stay 60% to 80% full, so a plain caller costs 20 to 27 bytes.
//
// A table holds at most its limit's MaxKeys. To make room it drops callers that
// have refilled, which changes nothing, and then those that owe least, who get
// that much back early. It never drops a caller that it would refuse or that
// has a call running. When nothing can go, a newcomer's verdict is Unknown.
//
// The number of shards follows MaxKeys, so that the work done under one lock is
// as short for ten million callers as for one million. When a reload changes that
// number, callers move to a new table a shard at a time, and each old shard
// points those who still come to it onward.
package memstore

// Package usage reads what a call cost from its reply, as the reply passes.
//
// A reply may be gigabytes long, arrive a byte at a time, and quote its caller.
// So nothing is buffered, and nothing is found by searching for text. Bytes go
// through three stages, each of which keeps a few words of state: a decoder if
// the reply is compressed, a splitter if it is an event stream, and for each
// cost a scanner of JSON.
//
// The scanner follows a small tree of the paths that matter. Inside any other
// value it only counts brackets and hops from quote to quote, which is why it is
// fast, and why a "usage" that a caller has had echoed, in a string or in the
// arguments of a tool call, is never taken for the real one. It trusts the
// upstream to write valid JSON, and does not check it.
//
// Streams report running totals, so each figure is the highest that any whole
// document gave. A total is believed only if the stream reached its end, or an
// event that is known to be the last to carry usage.
package usage

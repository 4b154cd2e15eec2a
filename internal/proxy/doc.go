// Package proxy forwards admitted requests to an upstream and relays its replies.
//
// # One goroutine to a call
//
// http.Transport hands each request to a writing goroutine and takes the reply
// from a reading one. For HTTP/1.1 this package has its own pool instead: the
// caller's goroutine writes head and body in one system call, sleeps until the
// socket is readable, and parses the reply's head into one string. Only a large
// or unsized request body gets a second goroutine, so that the upstream can
// answer while it is still arriving. HTTP/2 goes through http.Transport.
//
// Watching a context costs more than parsing a reply, so a call starts without:
// it sets a short read deadline, and begins to watch only if that passes.
//
// # Closed connections, and sending once
//
// Nothing reads an idle connection, so nothing notices when the upstream closes
// it. Three rules keep that from the caller without running anything twice:
//
//   - Just before a connection is reused, the kernel is asked whether anything
//     has arrived on it. If so, it is dropped with nothing sent. The check takes
//     the place of the first read for the reply, which would have found nothing.
//     Only a safe request on a connection that was busy a moment ago goes without.
//   - The upstream may still close it while the request is on the wire. A request
//     with a safe method (GET, HEAD, OPTIONS, TRACE) is then sent again, once, on
//     a new connection. No other is, whatever its headers say.
//   - Those others take only a connection that has been idle for under a second.
//     Servers keep theirs for two seconds or more, so the two never cross.
//
// Over HTTP/2 the upstream says which requests it did not start, and only those
// are sent again.
package proxy

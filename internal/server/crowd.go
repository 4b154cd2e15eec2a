package server

import (
	"net"
	"net/http"
	"time"
)

const (
	// spareAfter is how long a connection must have waited for a request before a
	// newcomer may take its place. One in steady use would lose a request to that.
	spareAfter = time.Second
	// sample is how many connections are looked at for the one that has waited longest.
	sample = 64
)

var epoch = time.Now()

// room is the cap on a listener's connections, and on running requests. It
// leaves some files for the upstream and the stores.
func (s *Server) room() int64 {
	return min(s.policy.Load().Sizes.Connections, s.openFiles/4*3)
}

// noteIdleness is an http.Server's ConnState. A connection counts as idle until the head of a request is whole.
func noteIdleness(nc net.Conn, state http.ConnState) {
	if state == http.StateClosed { // it may linger, as an idle one
		return
	}
	c := ownConn(nc)
	var since time.Duration
	if state == http.StateNew || state == http.StateIdle {
		since = time.Since(epoch)
		c.sending.Store(false)
	}
	c.idleSince.Store(int64(since))
}

// makeRoom reports whether there is room for one more connection, closing an idle
// one if need be. A few are let in past the cap, so that they can be told to come back.
func (l *listener) makeRoom() bool {
	room, open := l.server.room(), int64(l.open())
	if open < room {
		return true
	}
	if spare := l.longestIdle(); spare != nil {
		_ = spare.drop()
		return true
	}
	l.server.log.Warn("a listener is full: see sizes.connections and the limit on open files", "listener", l.name, "connections", open)
	return open <= room+room/8
}

// longestIdle returns a connection that can be spared, or nil.
func (l *listener) longestIdle() (found *conn) {
	before, left := int64(time.Since(epoch)-spareAfter), sample
	l.mu.Lock()
	defer l.mu.Unlock()
	for c := range l.conns { // which begins at random
		if since := c.idleSince.Load(); since != 0 && since < before {
			found, before = c, since
		}
		if left--; left == 0 {
			break
		}
	}
	return found
}

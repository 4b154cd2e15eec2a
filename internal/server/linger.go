package server

import (
	"context"
	"crypto/tls"
	"net"
	"net/http"
	"time"
)

// lingerSilence is how long a lingering connection waits for more from its caller.
const lingerSilence = 2 * time.Second

type connKey struct{}

// withConn is an http.Server's ConnContext.
func withConn(ctx context.Context, nc net.Conn) context.Context {
	return context.WithValue(ctx, connKey{}, ownConn(nc))
}

// connOf returns the connection of a request to a listener.
func connOf(r *http.Request) *conn { return r.Context().Value(connKey{}).(*conn) }

// ownConn returns the listener's connection under nc.
func ownConn(nc net.Conn) *conn {
	if secure, ok := nc.(*tls.Conn); ok {
		nc = secure.NetConn()
	}
	return nc.(*conn)
}

// Close lingers if the caller may still be sending. To close on unread input resets the
// connection, and a caller who reads only once its body is out would lose the refusal.
func (c *conn) Close() error {
	if !c.sending.Swap(false) {
		return c.drop()
	}
	noteIdleness(c, http.StateIdle) // a newcomer may take its place
	go c.linger()
	return c.CloseWrite()
}

// linger discards input until the caller closes or falls silent, for the policy's body timeout at most.
func (c *conn) linger() {
	defer time.AfterFunc(c.listener.server.policy.Load().Timeouts.Body, func() { _ = c.drop() }).Stop()
	for waste, err := make([]byte, 16<<10), error(nil); err == nil; _, err = c.Conn.Read(waste) {
		_ = c.Conn.SetReadDeadline(time.Now().Add(lingerSilence))
	}
	_ = c.drop()
}

// drop closes the connection at once.
func (c *conn) drop() error {
	c.listener.forget(c)
	return c.Conn.Close()
}

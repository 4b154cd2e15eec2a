package server

import (
	"errors"
	"net"
	"os"
	"sync/atomic"
	"time"

	"github.com/weir/weir/internal/socket"
)

var longAgo = time.Unix(1, 0)

// A conn is a caller's connection. Its writes fail once the caller has taken
// nothing for the policy's write timeout, however long the reply as a whole.
type conn struct {
	net.Conn
	reader   reader
	listener *listener
	// explicit reports that someone else has set the write deadline, which then stands.
	explicit atomic.Bool
	// sending reports a request whose body has not been read to its end.
	sending atomic.Bool
	// idleSince is when it began to wait for a request, as time since epoch. It is 0 while one runs.
	idleSince atomic.Int64
}

func newConn(tcp net.Conn, l *listener) *conn {
	_ = tcp.SetWriteDeadline(longAgo)
	return &conn{Conn: tcp, listener: l, reader: reader{conn: tcp, wake: make(chan struct{}, 1)}}
}

func (c *conn) Read(b []byte) (int, error) { return c.reader.read(b) }

func (c *conn) SetReadDeadline(t time.Time) error { return c.reader.setDeadline(t) }

// Write renews the deadline only when it finds it passed, so most writes touch no
// timer. The price is that a stalled caller may get a quarter more than its time.
func (c *conn) Write(b []byte) (written int, err error) {
	if len(b) < 4<<10 { // a larger one is part of a long body
		socket.TakeTurn()
	}
	const steps = 4
	for stalls := 0; ; stalls++ {
		n, err := c.Conn.Write(b[written:])
		written += n
		if n > 0 {
			stalls = 0
		}
		if err == nil || !errors.Is(err, os.ErrDeadlineExceeded) || stalls == steps || c.explicit.Load() {
			return written, err
		}
		_ = c.Conn.SetWriteDeadline(time.Now().Add(c.listener.server.policy.Load().Timeouts.Write / steps))
	}
}

func (c *conn) SetWriteDeadline(t time.Time) error {
	if !t.IsZero() {
		c.explicit.Store(true)
		return c.Conn.SetWriteDeadline(t)
	}
	if c.explicit.Swap(false) {
		return c.Conn.SetWriteDeadline(longAgo)
	}
	return nil
}

func (c *conn) SetDeadline(t time.Time) error {
	return errors.Join(c.SetReadDeadline(t), c.SetWriteDeadline(t))
}

// CloseWrite lets net/http close a connection without destroying the last reply.
func (c *conn) CloseWrite() error { return c.Conn.(interface{ CloseWrite() error }).CloseWrite() }

package proxy

import (
	"bufio"
	"context"
	"crypto/tls"
	"errors"
	"net"
	"os"
	"syscall"
	"time"

	"github.com/weir/weir/internal/socket"
)

const (
	// unwatched is the longest that a call runs before it starts to watch its context.
	unwatched = 50 * time.Millisecond
	// justUsed is how long after a reply a request that can be sent again skips the check for staleness.
	justUsed = time.Millisecond
)

// errStale reports a connection that the upstream closed, or wrote to, while it was idle. Nothing was sent on it.
var errStale = errors.New("the upstream closed an idle connection")

// A conn is an HTTP/1.1 connection to an upstream. It serves one call at a time.
type conn struct {
	net    net.Conn
	tcp    net.Conn // under net
	raw    syscall.RawConn
	reader *bufio.Reader
	onFD   func(fd uintptr) bool // c.step, bound once

	idleSince time.Duration // since epoch; zero if it is new
	alarm     time.Time     // the read deadline, if start set it
	bodiless  bool          // the last reply was of a kind to which a faulty server may yet add a body

	// The rest belongs to the current call.
	ctx      context.Context
	deadline time.Time   // for the head of the reply; zero once that has come
	unwatch  func() bool // nil until the context is watched
	check    bool        // for staleness, before sending
	heard    bool        // some of the reply has come
	unsent   []byte
	sendErr  error
}

func newConn(nc net.Conn) (*conn, error) {
	c := &conn{net: nc, tcp: nc}
	if secure, ok := nc.(*tls.Conn); ok {
		c.tcp = secure.NetConn()
	} else {
		c.net = socket.New(nc.(*net.TCPConn))
	}
	c.reader, c.onFD = bufio.NewReaderSize(c, 8<<10), c.step
	var err error
	c.raw, err = c.tcp.(syscall.Conn).SyscallConn()
	return c, err
}

// close does not wait to say goodbye in TLS, as the upstream may not be reading.
func (c *conn) close() { c.tcp.Close() }

// start begins a call. With a timeout of zero, only ctx bounds the wait for its reply.
func (c *conn) start(ctx context.Context, now time.Time, timeout time.Duration) {
	c.ctx, c.deadline, c.unwatch, c.heard = ctx, time.Time{}, nil, false
	wait := unwatched
	if timeout > 0 {
		c.deadline, wait = now.Add(timeout), min(wait, timeout)
	}
	if left := c.alarm.Sub(now); c.alarm.IsZero() || left < wait/2 || left > wait { // or else an earlier call's will do
		c.alarm = now.Add(wait)
		_ = c.net.SetReadDeadline(c.alarm)
	}
}

// watch closes the connection when the call's context ends.
func (c *conn) watch() {
	if c.unwatch == nil {
		c.unwatch = context.AfterFunc(c.ctx, c.close)
	}
	c.alarm = time.Time{}
	_ = c.net.SetReadDeadline(c.deadline)
}

// answered lifts the deadline: a body as a whole may take as long as it likes.
func (c *conn) answered() {
	c.deadline = time.Time{}
	if c.unwatch != nil {
		c.watch()
	}
}

// end reports whether the connection survived its call.
func (c *conn) end() bool {
	open := c.unwatch == nil || c.unwatch()
	c.ctx, c.unwatch = nil, nil
	return open
}

// Read is the source of c.reader.
func (c *conn) Read(b []byte) (int, error) {
	n, err := c.net.Read(b)
	if n == 0 && c.unwatch == nil && errors.Is(err, os.ErrDeadlineExceeded) {
		c.watch()
		n, err = c.net.Read(b)
	}
	c.heard = c.heard || n > 0
	return n, err
}

// send writes a request unless the connection is stale. With await, it then
// sleeps until there is something to read, or the read deadline passes.
func (c *conn) send(request []byte, await bool) error {
	c.unsent, c.sendErr = request, nil
	if len(request) > 8<<10 { // this much may not fit the socket's buffer
		c.watch()
		_ = c.net.SetWriteDeadline(c.deadline)
		defer func() { _ = c.net.SetWriteDeadline(time.Time{}) }()
	}
	if await && canAwait && c.idleSince != 0 {
		_ = c.raw.Read(c.onFD) // the next read meets the same error
	}
	if c.unsent != nil {
		if err := c.raw.Control(func(fd uintptr) { c.step(fd) }); err != nil {
			return errStale
		}
	}
	return c.sendErr
}

// step sends the request the first time that it is called. It reports whether there is no reason to sleep.
func (c *conn) step(fd uintptr) bool {
	request := c.unsent
	if request == nil {
		return true
	}
	c.unsent = nil
	if c.check && !c.silent(fd) {
		c.sendErr = errStale
	} else {
		_, c.sendErr = c.net.Write(request)
	}
	return c.sendErr != nil
}

package server

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"net"
	"net/http"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/weir/weir/internal/socket"
)

// A listener is one address and its HTTP server. It knows its open connections,
// those that were upgraded too, which net/http forgets.
type listener struct {
	*net.TCPListener
	name     string
	http     *http.Server
	server   *Server
	accepted atomic.Int64
	// serveOther, if not nil, serves the address in place of http.
	serveOther func() error

	mu    sync.Mutex
	conns map[*conn]struct{}
}

// listen takes the address that a setting names. The caller sets the handler.
func (s *Server) listen(name, setting, addr string) (*listener, error) {
	var config net.ListenConfig
	config.SetMultipathTCP(false) // such a socket takes no filter, which retire needs
	tcp, err := config.Listen(context.Background(), "tcp", addr)
	if err != nil {
		if op, ok := errors.AsType[*net.OpError](err); ok {
			err = op.Err
		}
		return nil, fmt.Errorf("cannot listen on %s (%w): free that address, or choose another with %s", addr, err, setting)
	}
	p := s.policy.Load()
	protocols := new(http.Protocols)
	protocols.SetHTTP1(true)
	protocols.SetHTTP2(true)
	protocols.SetUnencryptedHTTP2(true)
	return &listener{
		TCPListener: tcp.(*net.TCPListener), name: name, server: s, conns: map[*conn]struct{}{},
		http: &http.Server{
			Protocols:         protocols,
			ReadHeaderTimeout: p.Timeouts.Header,
			IdleTimeout:       p.Timeouts.Idle,
			MaxHeaderBytes:    2 * int(p.Sizes.Headers), // guarded has the exact limit, and a clearer refusal
			ErrorLog:          s.errorLog(),
			ConnContext:       withConn,
			ConnState:         noteIdleness,
		},
	}, nil
}

func (l *listener) url() string {
	if l.http.TLSConfig != nil {
		return "https://" + l.Addr().String()
	}
	return "http://" + l.Addr().String()
}

// serve returns nil once the listener is closed.
func (l *listener) serve() (err error) {
	switch {
	case l.serveOther != nil:
		err = l.serveOther()
	case l.http.TLSConfig != nil:
		err = l.http.ServeTLS(l, "", "")
	default:
		err = l.http.Serve(l)
	}
	if errors.Is(err, http.ErrServerClosed) || errors.Is(err, net.ErrClosed) {
		return nil
	}
	return err
}

// Accept implements net.Listener.
func (l *listener) Accept() (net.Conn, error) {
	for {
		tcp, err := l.AcceptTCP()
		if err != nil {
			return nil, err
		}
		l.accepted.Add(1)
		if !l.makeRoom() {
			tcp.Close()
			continue
		}
		c := newConn(socket.New(tcp), l)
		l.mu.Lock()
		l.conns[c] = struct{}{}
		l.mu.Unlock()
		socket.CountCallers(1)
		return c, nil
	}
}

func (l *listener) forget(c *conn) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if _, open := l.conns[c]; open {
		delete(l.conns, c)
		socket.CountCallers(-1)
	}
}

func (l *listener) open() int {
	l.mu.Lock()
	defer l.mu.Unlock()
	return len(l.conns)
}

// retire stops listening. Closing a socket resets the connections that the kernel
// has completed on it, whose callers may have sent a request, so those are accepted first.
func (l *listener) retire() {
	ignoreNewcomers(l.TCPListener)
	for tries, calm := 0, 0; calm < 3 && tries < 25; tries++ {
		before := l.accepted.Load()
		time.Sleep(10 * time.Millisecond)
		if calm++; l.accepted.Load() != before {
			calm = 0
		}
	}
	l.Close()
}

// abort closes the listener and every connection.
func (l *listener) abort() {
	l.Close()
	l.mu.Lock()
	conns := slices.Collect(maps.Keys(l.conns))
	l.mu.Unlock()
	for _, c := range conns {
		_ = c.drop()
	}
}

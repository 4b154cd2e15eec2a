package redisstore

import (
	"bytes"
	"io"
	"net"
	"sync"
	"sync/atomic"
	"testing"
)

// A relay stands between a node and a real server, as a network does.
type relay struct {
	addr string
	// target is where new connections go.
	target atomic.Pointer[string]
	// delay holds back every reply while it is locked.
	delay sync.RWMutex
	// lose cuts the connection in place of the reply to the next command that contains it.
	lose atomic.Pointer[[]byte]
	// swallow cuts it in place of that command.
	swallow atomic.Pointer[[]byte]
}

func startRelay(t *testing.T, target string) *relay {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { listener.Close() })
	r := &relay{addr: listener.Addr().String()}
	r.target.Store(&target)
	go func() {
		for {
			conn, err := listener.Accept()
			if err != nil {
				return
			}
			go r.serve(conn)
		}
	}()
	return r
}

type writer func([]byte) (int, error)

func (w writer) Write(b []byte) (int, error) { return w(b) }

func (r *relay) serve(client net.Conn) {
	defer client.Close()
	server, err := net.Dial("tcp", *r.target.Load())
	if err != nil {
		return
	}
	var cut atomic.Bool
	go func() {
		defer server.Close()
		_, _ = io.Copy(writer(func(b []byte) (int, error) {
			if text := r.lose.Load(); text != nil && bytes.Contains(b, *text) {
				cut.Store(r.lose.CompareAndSwap(text, nil))
			}
			if text := r.swallow.Load(); text != nil && bytes.Contains(b, *text) && r.swallow.CompareAndSwap(text, nil) {
				return 0, io.EOF
			}
			return server.Write(b)
		}), client)
	}()
	_, _ = io.Copy(writer(func(b []byte) (int, error) {
		if cut.Load() {
			return 0, io.EOF
		}
		r.delay.RLock()
		defer r.delay.RUnlock()
		return client.Write(b)
	}), server)
}

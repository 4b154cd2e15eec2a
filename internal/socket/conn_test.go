package socket

import (
	"net"
	"testing"

	"golang.org/x/net/nettest"
)

func TestBehavesAsAConnectionShould(t *testing.T) {
	nettest.TestConn(t, func() (c1, c2 net.Conn, stop func(), err error) {
		l, err := net.Listen("tcp", "127.0.0.1:0")
		if err != nil {
			return nil, nil, nil, err
		}
		defer l.Close()
		if c1, err = net.Dial("tcp", l.Addr().String()); err != nil {
			return nil, nil, nil, err
		}
		if c2, err = l.Accept(); err != nil {
			return nil, nil, nil, err
		}
		return New(c1.(*net.TCPConn)), New(c2.(*net.TCPConn)), func() { c1.Close(); c2.Close() }, nil
	})
}

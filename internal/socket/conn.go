//go:build linux && (amd64 || arm64)

package socket

import (
	"io"
	"net"
	"os"
	"sync"
	"syscall"
	"unsafe"
)

// maxTransfer bounds one system call, during which the garbage collector must wait.
const maxTransfer = 256 << 10

type conn struct {
	net.Conn
	in, out half
}

// A half is one direction of a connection.
type half struct {
	op    string
	trap  uintptr
	await func(func(fd uintptr) bool) error
	onFD  func(fd uintptr) bool // h.try, bound once

	mu    sync.Mutex
	b     []byte
	n     int
	errno syscall.Errno
}

// New returns a connection that behaves as tcp does, CloseWrite included.
func New(tcp *net.TCPConn) net.Conn {
	raw, _ := tcp.SyscallConn() // it fails only for a nil connection
	c := &conn{
		Conn: tcp,
		in:   half{op: "read", trap: syscall.SYS_RECVFROM, await: raw.Read},
		out:  half{op: "write", trap: syscall.SYS_SENDTO, await: raw.Write},
	}
	c.in.onFD, c.out.onFD = c.in.try, c.out.try
	return c
}

func (h *half) try(fd uintptr) (done bool) {
	n, _, errno := syscall.RawSyscall6(h.trap, fd, uintptr(unsafe.Pointer(&h.b[0])), uintptr(len(h.b)), syscall.MSG_NOSIGNAL, 0, 0)
	h.n, h.errno = int(n), errno
	return errno != syscall.EAGAIN
}

// transferLocked moves some of b, which is not empty.
func (h *half) transferLocked(b []byte) (int, error) {
	h.b = b[:min(len(b), maxTransfer)]
	err := h.await(h.onFD)
	for err == nil && h.errno == syscall.EINTR {
		err = h.await(h.onFD)
	}
	h.b = nil
	if err != nil {
		return 0, err
	}
	if h.errno != 0 {
		return 0, &net.OpError{Op: h.op, Net: "tcp", Err: os.NewSyscallError(h.op, h.errno)}
	}
	return h.n, nil
}

func (c *conn) Read(b []byte) (int, error) {
	if len(b) == 0 {
		return 0, nil
	}
	c.in.mu.Lock()
	defer c.in.mu.Unlock()
	n, err := c.in.transferLocked(b)
	if n == 0 && err == nil {
		err = io.EOF
	}
	return n, err
}

func (c *conn) Write(b []byte) (written int, err error) {
	c.out.mu.Lock()
	defer c.out.mu.Unlock()
	for n := 0; written < len(b) && err == nil; written += n {
		n, err = c.out.transferLocked(b[written:])
	}
	return written, err
}

func (c *conn) CloseWrite() error { return c.Conn.(*net.TCPConn).CloseWrite() }

//go:build unix

package proxy

import (
	"errors"
	"syscall"
)

const canAwait = true

// silent reports whether the connection is open with nothing to read. It does not block.
func (c *conn) silent(fd uintptr) bool {
	var b [1]byte
	_, err := syscall.Read(int(fd), b[:])
	return errors.Is(err, syscall.EAGAIN)
}

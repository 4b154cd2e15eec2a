//go:build !unix

package proxy

import (
	"errors"
	"os"
	"time"
)

const canAwait = false

// silent reports whether the connection is open with nothing to read. It takes a moment to tell.
func (c *conn) silent(uintptr) bool {
	defer c.watch()
	_ = c.tcp.SetReadDeadline(time.Now().Add(100 * time.Microsecond))
	_, err := c.tcp.Read(make([]byte, 1))
	return errors.Is(err, os.ErrDeadlineExceeded)
}

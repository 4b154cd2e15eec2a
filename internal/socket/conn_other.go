//go:build !linux || !(amd64 || arm64)

package socket

import "net"

// New returns tcp as it is.
func New(tcp *net.TCPConn) net.Conn { return tcp }

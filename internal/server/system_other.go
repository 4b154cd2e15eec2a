//go:build !linux

package server

import (
	"math"
	"net"
)

func ignoreNewcomers(*net.TCPListener) {}

func openForWriting(string) bool { return false }

func maxOpenFiles() int64 { return math.MaxInt32 }

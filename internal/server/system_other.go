//go:build !linux

package server

import "net"

func ignoreNewcomers(*net.TCPListener) {}

func openForWriting(string) bool { return false }

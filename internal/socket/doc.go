// Package socket makes the reads and writes of a TCP connection cheaper where it can.
//
// Go's sockets never block, yet package net tells the scheduler about each call
// as if it might, and goes through the kernel's file layer. On Linux this
// package calls recvfrom and sendto directly. Waiting and deadlines stay with package net.
package socket

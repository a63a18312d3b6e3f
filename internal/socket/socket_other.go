//go:build !unix

// Package socket makes the reads of many streaming connections cheap.
package socket

import "net"

// ReadBuffer is the buffer that a reader of a connection from [Batched] needs.
const ReadBuffer = 4 << 10

// Batched returns conn.
func Batched(conn *net.TCPConn) net.Conn { return conn }

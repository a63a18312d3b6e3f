//go:build !unix

// Package socket makes the reads of many streaming connections cheap.
package socket

import "net"

// ReadBuffer is the buffer that a reader of a connection from [ReadAhead] needs.
const ReadBuffer = 4 << 10

// ReadAhead returns conn.
func ReadAhead(conn *net.TCPConn) net.Conn { return conn }

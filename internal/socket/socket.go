//go:build unix

// Package socket makes the reads of many streaming connections cheap.
package socket

import (
	"errors"
	"io"
	"net"
	"os"
	"sync"
	"syscall"
)

// ReadBuffer is all the buffer that a reader of a connection from [ReadAhead] needs.
const ReadBuffer = 1 << 10

type buffer [32 << 10]byte

var spareBuffers = sync.Pool{New: func() any { return new(buffer) }}

// ReadAhead returns a connection that takes what has arrived with one system call. It borrows a large
// buffer for that, and has none while it waits. Only one goroutine at a time may read it.
func ReadAhead(conn *net.TCPConn) net.Conn {
	c := &readAhead{Conn: conn}
	c.raw, _ = conn.SyscallConn() // it fails only for a nil conn
	c.fill = c.tryFill
	return c
}

type readAhead struct {
	net.Conn
	raw  syscall.RawConn
	fill func(fd uintptr) bool // tryFill, which is bound once to save an allocation for each read

	buffer *buffer // nil while unread is empty
	unread []byte
	err    error // which has ended the stream
}

func (c *readAhead) Read(p []byte) (int, error) {
	if c.buffer == nil && c.err == nil && len(p) > 0 {
		if err := c.raw.Read(c.fill); err != nil {
			return 0, err
		}
	}
	n := copy(p, c.unread)
	c.keep(c.unread[n:])
	return n, c.err
}

// tryFill reports false if nothing has arrived.
func (c *readAhead) tryFill(fd uintptr) bool {
	c.buffer = spareBuffers.Get().(*buffer)
	n, err := readNow(int(fd), c.buffer[:])
	c.keep(c.buffer[:max(n, 0)])
	switch {
	case errors.Is(err, syscall.EAGAIN):
		return false
	case err != nil:
		c.err = os.NewSyscallError("read", err)
	case n == 0:
		c.err = io.EOF
	}
	return true
}

func (c *readAhead) keep(unread []byte) {
	if c.unread = unread; len(unread) == 0 && c.buffer != nil {
		spareBuffers.Put(c.buffer)
		c.buffer, c.unread = nil, nil
	}
}

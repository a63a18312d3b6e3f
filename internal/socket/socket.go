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
const ReadBuffer = 2 << 10

type buffer [32 << 10]byte

var spareBuffers = sync.Pool{New: func() any { return new(buffer) }}

// ReadAhead returns a connection that borrows a large buffer while more arrives than its reader takes at once,
// to spare system calls. It has none while it waits. Only one goroutine at a time may read it.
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

	into   []byte  // the current read's
	behind bool    // the last system call got at least as much as the reader takes
	buffer *buffer // nil unless unread is in it
	unread []byte
	err    error // which has ended the stream
}

func (c *readAhead) Read(p []byte) (int, error) {
	if len(c.unread) == 0 && c.err == nil && len(p) > 0 {
		c.into = p
		err := c.raw.Read(c.fill)
		if c.into = nil; err != nil {
			return 0, err
		}
	}
	n := copy(p, c.unread) // which does nothing if they were read into p
	c.keep(c.unread[n:])
	return n, c.err
}

// tryFill reports false if nothing has arrived.
func (c *readAhead) tryFill(fd uintptr) bool {
	into := c.into
	if c.behind {
		c.buffer = spareBuffers.Get().(*buffer)
		into = c.buffer[:]
	}
	n, err := readNow(int(fd), into)
	c.behind = n >= len(c.into)
	c.keep(into[:max(n, 0)])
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
	if c.unread = unread; len(unread) > 0 {
		return
	}
	if c.buffer != nil {
		spareBuffers.Put(c.buffer)
	}
	c.buffer, c.unread = nil, nil
}

//go:build unix

// Package socket makes the reads of many streaming connections cheap. A wake-up and a
// system call cost several times as much as parsing the delta that they are for.
package socket

import (
	"errors"
	"io"
	"net"
	"os"
	"sync"
	"sync/atomic"
	"syscall"
	"time"
)

// ReadBuffer is all the buffer that a reader of a connection from [Batched] needs.
const ReadBuffer = 2 << 10

const (
	// pause is how long a busy connection is left unread, and so the most that a reply is delayed.
	pause = time.Millisecond
	// busyAfter is how many quick reads in a row make a connection busy. A short reply needs fewer.
	busyAfter = 6
)

type buffer [32 << 10]byte

var spareBuffers = sync.Pool{New: func() any { return new(buffer) }}

// Batched returns a connection that takes many packets with one system call while they come fast, as from
// a fast model or from many streams on HTTP/2. It borrows a large buffer for that, and has none while it
// waits. Only one goroutine at a time may read it.
func Batched(conn *net.TCPConn) net.Conn {
	c := &batched{Conn: conn}
	c.raw, _ = conn.SyscallConn() // it fails only for a nil conn
	c.tryRead = c.readSocket
	return c
}

type batched struct {
	net.Conn
	raw     syscall.RawConn
	tryRead func(fd uintptr) bool // readSocket, which is bound once to save an allocation for each read

	quickReads atomic.Int32 // in a row since the last write, each of which waited for less than pause

	into    []byte  // the current read's
	behind  bool    // the last system call got at least as much as the reader takes
	drained bool    // it left nothing in the socket
	buffer  *buffer // nil unless unread is in it
	unread  []byte
	err     error // which has ended the stream
}

func (c *batched) Write(p []byte) (int, error) {
	c.quickReads.Store(0)
	return c.Conn.Write(p)
}

func (c *batched) Read(p []byte) (int, error) {
	if len(c.unread) == 0 && c.err == nil && len(p) > 0 {
		if err := c.await(p); err != nil {
			return 0, err
		}
	}
	n := copy(p, c.unread) // which does nothing if they were read into p
	c.keep(c.unread[n:])
	return n, c.err
}

// await sets unread or err. Its own error is that of a deadline, or of Close.
func (c *batched) await(into []byte) error {
	if c.drained && c.quickReads.Load() >= busyAfter {
		time.Sleep(pause)
	}
	began := time.Now()
	c.into = into
	err := c.raw.Read(c.tryRead)
	c.into = nil
	if time.Since(began) < pause {
		c.quickReads.Add(1)
	} else {
		c.quickReads.Store(0)
	}
	return err
}

// readSocket reports false if nothing has arrived.
func (c *batched) readSocket(fd uintptr) bool {
	into := c.into
	if c.behind {
		c.buffer = spareBuffers.Get().(*buffer)
		into = c.buffer[:]
	}
	n, err := readNow(int(fd), into)
	c.behind, c.drained = n >= len(c.into), n < len(into)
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

func (c *batched) keep(unread []byte) {
	if c.unread = unread; len(unread) > 0 {
		return
	}
	if c.buffer != nil {
		spareBuffers.Put(c.buffer)
	}
	c.buffer, c.unread = nil, nil
}

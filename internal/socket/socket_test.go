//go:build unix

package socket_test

import (
	"bytes"
	"errors"
	"io"
	"math/rand/v2"
	"net"
	"os"
	"syscall"
	"testing"
	"testing/iotest"
	"time"

	"github.com/troupe/troupe/internal/must"
	"github.com/troupe/troupe/internal/socket"
)

func connect(t *testing.T) (reader net.Conn, peer *net.TCPConn) {
	t.Helper()
	listener, err := net.ListenTCP("tcp", &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1)})
	must.OK(t, err)
	defer func() { must.OK(t, listener.Close()) }()
	conn, err := net.DialTCP("tcp", nil, listener.Addr().(*net.TCPAddr))
	must.OK(t, err)
	peer, err = listener.AcceptTCP()
	must.OK(t, err)
	t.Cleanup(func() { _, _ = conn.Close(), peer.Close() })
	return socket.Batched(conn), peer
}

func TestEveryByteComesOnceAndInOrder(t *testing.T) {
	reader, peer := connect(t)
	sent := make([]byte, 300_000)
	_, _ = rand.NewChaCha8([32]byte{}).Read(sent)
	written := make(chan error)
	go func() {
		_, err := io.Copy(peer, iotest.HalfReader(bytes.NewReader(sent)))
		written <- errors.Join(err, peer.Close())
	}()
	must.OK(t, iotest.TestReader(reader, sent))
	must.OK(t, <-written)
}

func TestAReadCanGoOnAfterItsDeadline(t *testing.T) {
	reader, peer := connect(t)
	got := make([]byte, 10)
	must.OK(t, reader.SetReadDeadline(time.Now().Add(time.Millisecond)))
	_, err := reader.Read(got)
	must.Is(t, err, os.ErrDeadlineExceeded)

	must.OK(t, reader.SetReadDeadline(time.Time{}))
	_, err = peer.Write([]byte("x"))
	must.OK(t, err)
	n, err := reader.Read(got)
	must.OK(t, err)
	must.Equal(t, string(got[:n]), "x")
}

func TestAResetIsNotTheEndOfTheStream(t *testing.T) {
	reader, peer := connect(t)
	must.OK(t, errors.Join(peer.SetLinger(0), peer.Close()))
	_, err := io.ReadAll(reader)
	must.Is(t, err, syscall.ECONNRESET)
}

func TestCloseEndsARead(t *testing.T) {
	reader, _ := connect(t)
	go func() { _ = reader.Close() }()
	_, err := io.ReadAll(reader)
	must.Is(t, err, net.ErrClosed)
}

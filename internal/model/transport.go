package model

import (
	"context"
	"io"
	"net"
	"net/http"
	"sync"
	"time"

	"github.com/troupe/troupe/internal/socket"
)

// writeBuffer is half the default. Each connection has one, and a large body bypasses it.
const writeBuffer = 2 << 10

// A transport is the default http.RoundTripper. It keeps a list of its connections,
// because net/http does not close an HTTP/2 connection that becomes idle just after
// CloseIdleConnections.
type transport struct {
	http   http.Transport
	dialer net.Dialer

	mu      sync.Mutex
	conns   map[net.Conn]struct{}
	active  int  // requests whose response has not been closed
	closing bool // until the next request
}

func newTransport() *transport {
	t := &transport{dialer: net.Dialer{Timeout: 30 * time.Second}, conns: map[net.Conn]struct{}{}}
	t.http = http.Transport{
		Proxy:               http.ProxyFromEnvironment,
		DialContext:         t.dial,
		ForceAttemptHTTP2:   true,
		TLSHandshakeTimeout: 30 * time.Second,
		IdleConnTimeout:     90 * time.Second,
		MaxIdleConnsPerHost: 16_384,
		DisableCompression:  true, // a server that compresses a stream holds its deltas back
		ReadBufferSize:      socket.ReadBuffer,
		WriteBufferSize:     writeBuffer,
		// Without pings, every attempt would reuse a connection that has silently died.
		HTTP2: &http.HTTP2Config{SendPingTimeout: time.Minute},
	}
	return t
}

func (t *transport) RoundTrip(request *http.Request) (*http.Response, error) {
	t.mu.Lock()
	t.active++
	t.closing = false
	t.mu.Unlock()

	response, err := t.http.RoundTrip(request)
	if err != nil {
		t.requestEnded()
		return nil, err
	}
	response.Body = &trackedBody{ReadCloser: response.Body, transport: t}
	return response, nil
}

func (t *transport) requestEnded() {
	t.mu.Lock()
	t.active--
	closing := t.closing
	t.mu.Unlock()
	if closing {
		t.closeWhenIdle()
	}
}

func (t *transport) closeWhenIdle() {
	t.http.CloseIdleConnections()
	t.mu.Lock()
	defer t.mu.Unlock()
	t.closing = true
	if t.active == 0 {
		for conn := range t.conns {
			_ = conn.Close() // nobody is left to tell
		}
	}
}

func (t *transport) dial(ctx context.Context, network, address string) (net.Conn, error) {
	conn, err := t.dialer.DialContext(ctx, network, address)
	if err != nil {
		return nil, err
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.closing && t.active == 0 {
		_ = conn.Close() // its request has been cancelled
		return nil, net.ErrClosed
	}
	conn = socket.Batched(conn.(*net.TCPConn)) // net/http dials only TCP
	t.conns[conn] = struct{}{}
	return &trackedConn{conn, t}, nil
}

type trackedConn struct {
	net.Conn
	transport *transport
}

func (c *trackedConn) Close() error {
	c.transport.mu.Lock()
	delete(c.transport.conns, c.Conn)
	c.transport.mu.Unlock()
	return c.Conn.Close()
}

type trackedBody struct {
	io.ReadCloser
	transport *transport
	closed    sync.Once
}

func (b *trackedBody) Close() error {
	defer b.closed.Do(b.transport.requestEnded)
	return b.ReadCloser.Close()
}

package postgres

import (
	"bytes"
	"net"
	"net/url"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/troupe/troupe/internal/must"
)

// A proxy stands between one replica and its test's server, and makes the faults of a network.
type proxy struct {
	url   string
	ended <-chan struct{} // closed when the test ends

	flowing sync.RWMutex  // locked while nothing gets through
	loseAck atomic.Bool   // close the connection of the next append, in place of its answer
	delay   atomic.Bool   // close the connection of the next append, and send it to delayed
	delayed chan func()   // each delivers an append, and waits for the server's answer
	cutTail atomic.Int64  // never deliver so many of the next append's last bytes
	cut     chan struct{} // closed when the rest of it has been delivered
	answers atomic.Int64  // one for each round trip
}

var (
	appendMark = []byte("$6 + 1")             // in appendSQL only
	readyMark  = []byte("Z\x00\x00\x00\x05I") // ReadyForQuery, outside a transaction
)

func newProxy(t testing.TB, database string) *proxy {
	listener := must.Get(net.Listen("tcp", "127.0.0.1:0"))
	u := must.Get(url.Parse(database))
	target := u.Host
	u.Host = listener.Addr().String()
	p := &proxy{url: u.String(), ended: t.Context().Done(), delayed: make(chan func(), 1), cut: make(chan struct{})}
	var running sync.WaitGroup
	running.Go(func() {
		for {
			client, err := listener.Accept()
			if err != nil {
				return
			}
			running.Go(func() { p.serve(client, target) })
		}
	})
	t.Cleanup(func() {
		_ = listener.Close()
		running.Wait()
	})
	return p
}

func (p *proxy) serve(client net.Conn, target string) {
	defer func() { _ = client.Close() }()
	server, err := net.Dial("tcp", target)
	if err != nil {
		return
	}
	var losing atomic.Bool
	done := make(chan struct{})
	go func() {
		defer close(done)
		defer func() { _ = client.Close() }()
		p.pump(server, func(data []byte) bool {
			ready := bytes.HasSuffix(data, readyMark)
			if losing.Load() {
				return !ready
			} else if ready {
				p.answers.Add(1)
			}
			_, err := client.Write(data)
			return err == nil
		})
	}()
	p.pump(client, func(data []byte) bool {
		switch {
		case !bytes.Contains(data, appendMark):
		case p.loseAck.CompareAndSwap(true, false):
			losing.Store(true)
		case p.delay.CompareAndSwap(true, false):
			losing.Store(true)
			_ = client.Close()
			deliver := make(chan struct{})
			p.delayed <- func() { close(deliver); <-done }
			<-deliver
			defer func() { <-done }()
		case p.cutTail.Load() > 0:
			data = data[:len(data)-int(p.cutTail.Swap(0))]
			defer func() {
				close(p.cut)
				<-p.ended
			}()
		}
		_, err := server.Write(data)
		return err == nil
	})
	_ = server.Close()
	<-done
}

func (p *proxy) pump(from net.Conn, forward func([]byte) bool) {
	for buffer := make([]byte, 64<<10); ; {
		n, err := from.Read(buffer)
		p.flowing.RLock()
		p.flowing.RUnlock() //nolint:staticcheck // it only waits
		if err != nil || !forward(buffer[:n]) {
			return
		}
	}
}

func (p *proxy) Disconnect() (reconnect func()) {
	p.flowing.Lock()
	return p.flowing.Unlock
}

// Pause looks the same to the server as Disconnect.
func (p *proxy) Pause() (resume func()) { return p.Disconnect() }

func (p *proxy) LoseAck() { p.loseAck.Store(true) }

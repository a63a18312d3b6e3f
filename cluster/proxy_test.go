package cluster_test

import (
	"io"
	"net"
	"strings"
	"sync"

	"github.com/troupe/troupe/internal/must"
)

// A proxy forwards connections to the NATS server, and can break them.
type proxy struct {
	url string

	mu    sync.Mutex
	down  bool
	conns []net.Conn
}

func (tc *testCluster) proxy() *proxy {
	listener := must.Get(net.Listen("tcp", "127.0.0.1:0"))
	p := &proxy{url: "nats://" + listener.Addr().String()}
	var copying sync.WaitGroup
	copying.Go(func() {
		for {
			near, err := listener.Accept()
			if err != nil {
				return
			}
			p.mu.Lock()
			if p.down {
				_ = near.Close()
			} else {
				far := must.Get(net.Dial("tcp", strings.TrimPrefix(tc.url, "nats://")))
				p.conns = append(p.conns, near, far)
				copying.Go(func() { _, _ = io.Copy(near, far); _ = near.Close() })
				copying.Go(func() { _, _ = io.Copy(far, near); _ = far.Close() })
			}
			p.mu.Unlock()
		}
	})
	tc.t.Cleanup(func() {
		_ = listener.Close()
		p.cut()
		copying.Wait()
	})
	return p
}

// cut breaks the connections, losing what is in transit, and refuses new ones until restore.
func (p *proxy) cut() { p.breakConnections(true) }

// restore lets connections through again.
func (p *proxy) restore() { p.breakConnections(false) }

func (p *proxy) breakConnections(stayDown bool) {
	p.mu.Lock()
	defer p.mu.Unlock()
	for _, conn := range p.conns {
		_ = conn.Close()
	}
	p.down, p.conns = stayDown, nil
}

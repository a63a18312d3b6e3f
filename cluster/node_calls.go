package cluster

import (
	"context"
	"crypto/rand"
	"encoding/json"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/nats-io/nats.go"
	"go.opentelemetry.io/otel/propagation"
)

// A call is a node's end of one request.
type call struct {
	id      string
	run     context.Context // ends with the term, or when the client cancels or is gone
	cancel  context.CancelFunc
	stream  *outbox
	heard   time.Time // under Node.mu, as is silence
	silence *time.Timer

	// These belong to Node.receive until written is closed.
	request []byte
	trace   propagation.HeaderCarrier
	written chan struct{}
}

// A slotNeed says how a call comes by its slot.
type slotNeed int

const (
	slotNow   slotNeed = iota // at once, or there is no call
	slotLater                 // when one is free
	slotNever
)

// open makes a call under the lease, or returns nil if the node takes none.
func (n *Node) open(leaseID string, need slotNeed) *call {
	n.mu.Lock()
	defer n.mu.Unlock()
	t := n.term
	if t == nil || t.id != leaseID || t.left() <= 0 || n.intake.Err() != nil {
		return nil
	}
	if need == slotNow {
		select {
		case n.slots <- struct{}{}:
		default:
			return nil
		}
	}
	c := &call{id: rand.Text(), stream: newOutbox(), written: make(chan struct{})}
	c.run, c.cancel = context.WithCancel(t.ctx)
	c.heard = time.Now()
	c.silence = time.AfterFunc(t.timeout, func() { n.forget(c) })
	if len(n.calls) == 0 {
		n.quiet = make(chan struct{})
	}
	n.calls[c.id] = c
	t.work.Go(func() { n.attend(t, c, need) })
	return c
}

// forget cancels a call, and drops what its client has yet to read.
func (n *Node) forget(c *call) {
	n.mu.Lock()
	defer n.mu.Unlock()
	if n.calls[c.id] == nil {
		return
	}
	c.silence.Stop()
	c.cancel()
	c.stream.close()
	if delete(n.calls, c.id); len(n.calls) == 0 {
		close(n.quiet)
	}
}

func (n *Node) forgetAll() {
	n.mu.Lock()
	calls := slices.Collect(maps.Values(n.calls))
	n.mu.Unlock()
	for _, c := range calls {
		n.forget(c)
	}
}

// hear returns the call that a message is for, if its client has not been given up.
func (n *Node) hear(id string) *call {
	n.mu.Lock()
	defer n.mu.Unlock()
	c, now := n.calls[id], time.Now()
	// A node that wakes from a pause may read old messages before its timers fire.
	if c == nil || now.Sub(c.heard) > n.fabric.timeout {
		return nil
	}
	c.heard = now
	c.silence.Reset(n.fabric.timeout)
	return c
}

// receive handles the clients' messages, one at a time. It waits for no run.
func (n *Node) receive(msg *nats.Msg) {
	if msg.Header.Get(headerVersion) != version {
		refuse(msg, refusedVersion)
		return
	}
	var c *call
	op, leaseID := msg.Header.Get(headerOp), strings.TrimPrefix(msg.Subject, n.fabric.nodeSubject(""))
	switch op {
	case opStatus:
		status, _ := json.Marshal(n.status()) // numbers and strings always marshal
		respond(msg, status)
		return
	case opOpen:
		c = n.open(leaseID, slotLater)
	case opOpenIdle:
		c = n.open(leaseID, slotNever)
	default:
		c = n.hear(msg.Header.Get(headerCall))
	}
	switch {
	case c == nil:
		refuse(msg, refusedGone)
	case op == opOpen, op == opOpenIdle:
		respond(msg, nil, headerCall, c.id)
	case op == opWrite:
		c.write(msg)
	case op == opRead:
		go c.read(msg, n.fabric.chunkSize(), n.fabric.beat())
	case op == opCancel:
		c.cancel()
	case op == opEnd:
		n.forget(c)
	}
}

func (c *call) write(msg *nats.Msg) {
	offset, size, have := number(msg, headerOffset), number(msg, headerSize), int64(len(c.request))
	switch {
	case size > maxRequest || offset+int64(len(msg.Data)) > size:
		refuse(msg, refusedSize)
		return
	case offset < 0 || offset > have:
		refuse(msg, refusedGap)
		return
	case offset == have && c.trace == nil:
		if c.request = append(c.request, msg.Data...); int64(len(c.request)) == size {
			c.trace = propagation.HeaderCarrier(msg.Header)
			close(c.written)
		}
	}
	respond(msg, nil)
}

func (c *call) read(msg *nats.Msg, limit int, wait time.Duration) {
	offset := number(msg, headerOffset)
	if chunk, ok := c.stream.read(offset, limit, wait); ok {
		respond(msg, chunk, headerOffset, decimal(offset))
	} else {
		refuse(msg, refusedGap)
	}
}

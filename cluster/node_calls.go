package cluster

import (
	"context"
	"crypto/rand"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/nats-io/nats.go"
)

// A nodeCall is a node's end of a call.
type nodeCall struct {
	id, leaseID string
	ctx         context.Context // ends with the membership, or when the client cancels or is gone
	cancel      context.CancelFunc
	in, out     *stream

	// Guarded by Node.mu:
	lastMessage time.Time   // from the client
	timeout     *time.Timer // ends the call if the client stays silent
}

// A slotNeed says when a call takes its slot.
type slotNeed int

const (
	slotNow   slotNeed = iota // at once, or there is no call
	slotLater                 // when one is free
	slotNever
)

// openCall makes a call under the lease, or returns nil if the node cannot take one.
func (n *Node) openCall(leaseID string, need slotNeed) *nodeCall {
	n.mu.Lock()
	defer n.mu.Unlock()
	m := n.membership
	if m == nil || leaseID != m.id && leaseID != anyLease || !m.isConfirmed() {
		return nil
	}
	// A draining node's runs may wait for a nested run or a request about the store, which need no slot.
	if n.accepting.Err() != nil && (need != slotNever || len(n.slots) == 0 || len(n.calls) == 0) {
		return nil
	}
	if leaseID == anyLease && n.health.problem() != "" && !n.health.alone {
		return nil
	}
	if need == slotNow {
		if !n.hasRoom() { // it may have gone while the node waited for a ticket
			return nil
		}
		select {
		case n.slots <- struct{}{}:
		default:
			return nil
		}
	}
	c := &nodeCall{id: rand.Text(), leaseID: m.id, in: newStream(), out: newStream(), lastMessage: time.Now()}
	if need == slotNow {
		n.health.begin(c.id)
	}
	c.ctx, c.cancel = context.WithCancel(m.ctx)
	c.timeout = time.AfterFunc(m.timeout, func() { n.endCall(c) })
	if len(n.calls) == 0 {
		n.idle = make(chan struct{})
	}
	n.calls[c.id] = c
	m.work.Go(func() { n.serveCall(m, c, need) })
	return c
}

// endCall cancels a call and forgets it, with whatever its client has not read.
func (n *Node) endCall(c *nodeCall) {
	n.mu.Lock()
	defer n.mu.Unlock()
	if n.calls[c.id] == nil {
		return
	}
	c.timeout.Stop()
	c.cancel()
	c.out.close()
	if delete(n.calls, c.id); len(n.calls) == 0 {
		close(n.idle)
	}
}

func (n *Node) endAllCalls() {
	n.mu.Lock()
	calls := slices.Collect(maps.Values(n.calls))
	n.mu.Unlock()
	for _, c := range calls {
		n.endCall(c)
	}
}

// touchCall restarts a call's timeout and returns the call, or nil if it has ended or timed out.
func (n *Node) touchCall(id string) *nodeCall {
	n.mu.Lock()
	defer n.mu.Unlock()
	c, now := n.calls[id], time.Now()
	// A process that was paused may read old messages before its timers fire.
	if c == nil || now.Sub(c.lastMessage) > n.conn.timeout {
		return nil
	}
	c.lastMessage = now
	c.timeout.Reset(n.conn.timeout)
	return c
}

// receive handles all clients' messages, so it must not wait for a run.
func (n *Node) receive(msg *nats.Msg) {
	if msg.Header.Get(headerVersion) != version {
		refuse(msg, refusedVersion)
		return
	}
	var c *nodeCall
	op, leaseID := msg.Header.Get(headerOp), strings.TrimPrefix(msg.Subject, n.conn.nodeSubject(""))
	switch op {
	case opStatus:
		go n.sendStatus(msg)
		return
	case opFindMark:
		go n.findMark(msg)
		return
	case opOpen:
		c = n.openCall(leaseID, slotLater)
	case opOpenNow:
		c = n.openCall(leaseID, slotNow)
	case opOpenNoSlot:
		c = n.openCall(leaseID, slotNever)
	default:
		c = n.touchCall(msg.Header.Get(headerCall))
	}
	switch {
	case c == nil:
		refuse(msg, refusedGone)
	case op == opOpen, op == opOpenNow, op == opOpenNoSlot:
		respond(msg, nil, headerLease, c.leaseID, headerCall, c.id)
	case op == opWrite:
		c.serveWrite(msg)
	case op == opRead:
		go c.serveRead(msg, n.conn.chunkSize(), n.conn.heartbeat())
	case op == opCancel:
		c.cancel()
	case op == opEnd:
		n.endCall(c)
	}
}

func (c *nodeCall) serveWrite(msg *nats.Msg) {
	switch {
	case c.in.buffered() > maxClientRecord+maxChunk: // whole records are taken out at once, so this one is too large
		refuse(msg, refusedSize)
	case !c.in.writeChunk(offsetOf(msg), msg.Data):
		refuse(msg, refusedGap)
	default:
		respond(msg, nil)
	}
}

func (c *nodeCall) serveRead(msg *nats.Msg, limit int, wait time.Duration) {
	ctx, cancel := context.WithTimeout(context.Background(), wait)
	defer cancel()
	offset := offsetOf(msg)
	if chunk, ok := c.out.readChunk(ctx, offset, limit); ok {
		respond(msg, chunk, headerOffset, formatOffset(offset))
	} else {
		refuse(msg, refusedGap)
	}
}

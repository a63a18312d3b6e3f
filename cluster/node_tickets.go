package cluster

import (
	"context"
	"errors"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/troupe/troupe/internal/contexts"
)

// pullTickets takes tickets one at a time, and only while the node has room, so work never queues on a node.
func (n *Node) pullTickets(m *membership) {
	ctx, cancel := contexts.Until(m.ctx, n.accepting)
	defer cancel()
	for n.waitForRoom(ctx) {
		if !m.isConfirmed() {
			sleep(ctx, m.retryDelay())
			continue
		}
		attempt, cancel := context.WithTimeout(ctx, 2*m.heartbeat())
		ticket, err := m.tickets.Next(jetstream.FetchContext(attempt))
		m.repair(attempt, err)
		cancel()
		switch {
		case err == nil:
			n.offerSlot(m, ticket)
		case !errors.Is(err, nats.ErrTimeout):
			sleep(ctx, m.retryDelay())
		}
	}
}

// offerSlot offers a slot to the ticket's client. A ticket that comes twice costs only a second offer.
func (n *Node) offerSlot(m *membership, ticket jetstream.Msg) {
	client, clientVersion := ticket.Headers().Get(headerClient), ticket.Headers().Get(headerVersion)
	if !validName.MatchString(client) {
		_ = ticket.Term()
		return
	}
	if clientVersion != version {
		// That client would wait for ever, and accepts only offers in its own version. So make
		// one with no call behind it: its first read is refused, and its run fails with ErrUnsupported.
		_ = m.nats.PublishMsg(newMsg(m.clientSubject(client), headerVersion, clientVersion, headerLease, m.id))
		_ = ticket.Term()
		return
	}
	c := n.openCall(m.id, slotNow)
	if c == nil {
		_ = ticket.Nak()
		return
	}
	_ = ticket.Ack()
	m.work.Go(func() {
		ctx, cancel := context.WithTimeout(c.ctx, m.timeout)
		defer cancel()
		reply, err := m.nats.RequestMsgWithContext(ctx, newMsg(m.clientSubject(client), headerLease, m.id, headerCall, c.id))
		// After any other failure the client may have accepted. If it has not, the call times out.
		if errors.Is(err, nats.ErrNoResponders) || err == nil && reply.Header.Get(headerRefusal) != "" {
			n.endCall(c)
		}
	})
}

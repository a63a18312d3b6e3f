package cluster

import (
	"context"
	"errors"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
)

// pull takes tickets one at a time, and only with a slot free, so work never queues on a node.
func (n *Node) pull(t *term) {
	ctx, cancel := context.WithCancel(t.ctx)
	defer cancel()
	defer context.AfterFunc(n.intake, cancel)()
	for n.awaitRoom(ctx) {
		attempt, cancel := context.WithTimeout(ctx, 2*t.beat())
		ticket, err := t.tickets.Next(jetstream.FetchContext(attempt))
		cancel()
		switch {
		case err == nil:
			n.redeem(t, ticket)
		case !errors.Is(err, nats.ErrTimeout):
			sleep(ctx, t.pause())
		}
	}
}

// awaitRoom reports whether the node got a free slot before ctx ended. It does
// not keep the slot: a run of one of its own sessions may come first.
func (n *Node) awaitRoom(ctx context.Context) bool {
	for ctx.Err() == nil {
		select {
		case n.slots <- struct{}{}:
			<-n.slots
			if len(n.slots)+n.abandoned() < cap(n.slots) {
				return true
			}
			sleep(ctx, 5*time.Millisecond) // no event tells when an abandoned run ends
		case <-ctx.Done():
		}
	}
	return false
}

// abandoned counts the runs that take up room in the harness though nobody waits
// for them: a runtime that cannot cancel works on.
func (n *Node) abandoned() int {
	stats := n.harness.Stats()
	count := stats.Queued - stats.Unanswered
	for _, runtime := range stats.Runtimes {
		count += runtime.Runs
	}
	return max(0, count)
}

// redeem offers a slot to the ticket's client. A ticket that comes twice costs only a second offer.
func (n *Node) redeem(t *term, ticket jetstream.Msg) {
	client := ticket.Headers().Get(headerClient)
	if ticket.Headers().Get(headerVersion) != version || !validName.MatchString(client) {
		_ = ticket.Term()
		return
	}
	c := n.open(t.id, slotNow)
	if c == nil {
		_ = ticket.Nak()
		return
	}
	_ = ticket.Ack()
	t.work.Go(func() {
		ctx, cancel := context.WithTimeout(c.run, t.timeout)
		defer cancel()
		reply, err := t.conn.RequestMsgWithContext(ctx, newMsg(t.clientSubject(client), headerLease, t.id, headerCall, c.id))
		// After any other failure the client may have accepted. If not, its silence ends the call.
		if errors.Is(err, nats.ErrNoResponders) || err == nil && reply.Header.Get(headerRefusal) != "" {
			n.forget(c)
		}
	})
}

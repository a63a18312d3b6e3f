package cluster

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
	"go.uber.org/zap"

	"github.com/troupe/troupe/harness"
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
			stats := n.harness.Stats()
			if !serving(stats) {
				n.revive(ctx)
			} else if len(n.slots)+abandoned(stats) < cap(n.slots) {
				return true
			}
			sleep(ctx, 5*time.Millisecond) // no event tells when an abandoned run ends
		case <-ctx.Done():
		}
	}
	return false
}

// serving reports whether a runtime is ready for new sessions.
func serving(stats harness.Stats) bool {
	return slices.ContainsFunc(stats.Runtimes, func(r harness.RuntimeStats) bool { return r.State == "ready" })
}

// revive waits for the harness's next attempt to start. A node that took work
// meanwhile would fail it faster than the others do it.
func (n *Node) revive(ctx context.Context) {
	switch err := n.harness.Start(ctx); {
	case errors.Is(err, harness.ErrClosed):
		n.stop(fmt.Errorf("its Harness is %w", harness.ErrClosed))
	case err != nil && ctx.Err() == nil:
		n.log.Warn("node takes no work until its runtime starts", zap.String("cause", harness.ErrorKind(err)))
	}
}

// abandoned counts the runs that take up room in the harness though nobody waits
// for them: a runtime that cannot cancel works on.
func abandoned(stats harness.Stats) int {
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

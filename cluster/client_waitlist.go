package cluster

import (
	"context"
	"crypto/rand"
	"sync"
	"time"

	"github.com/nats-io/nats.go"
)

// maxTickets limits one client's share of the queue, so that a large batch does not shut out other clients.
const maxTickets = 32

// A waitList holds a client's runs that wait for a node. Its tickets name no run: an offer
// goes to the first run in the list. So a ticket that is lost, stale or repeated does no harm.
type waitList struct {
	*connection
	id     string // the client's address
	offers *nats.Subscription
	stop   context.CancelFunc
	done   chan struct{}

	mu          sync.Mutex
	waiting     waitingRuns
	issued      []time.Time // of the tickets that should be in the queue, oldest first
	lastHealthy time.Time   // when the queue was last known to work
}

type waitResult struct {
	call *clientCall
	err  error
}

func newWaitList(conn *connection) (l *waitList, err error) {
	l = &waitList{connection: conn, id: rand.Text(), done: make(chan struct{})}
	if l.offers, err = conn.nats.Subscribe(conn.clientSubject(l.id), l.receiveOffer); err != nil {
		return nil, err
	}
	var ctx context.Context
	ctx, l.stop = context.WithCancel(context.Background())
	go l.maintain(ctx)
	return l, nil
}

func (l *waitList) close() {
	l.stop()
	_ = l.offers.Unsubscribe()
	<-l.done
}

// wait returns a call on a node that has a slot for it. A run that is retrying has waited before, and goes first.
func (l *waitList) wait(ctx context.Context, tenant string, retrying bool) (*clientCall, error) {
	if l.nats.IsClosed() {
		return nil, errConnectionClosed
	}
	l.mu.Lock()
	if l.waiting.count == 0 {
		l.lastHealthy = time.Now()
	}
	run := l.waiting.add(tenant, retrying)
	l.issueTickets()
	l.mu.Unlock()

	select {
	case r := <-run.result:
		return r.call, r.err
	case <-ctx.Done():
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	l.waiting.remove(run)
	if len(run.result) > 0 {
		if r := <-run.result; r.call != nil {
			r.call.notify(opEnd)
		}
	}
	return nil, ctx.Err()
}

// issueTickets keeps a ticket in the queue for each waiting run, up to maxTickets.
// It replaces those that are about to expire. The caller holds mu.
func (l *waitList) issueTickets() {
	for len(l.issued) > 0 && time.Since(l.issued[0]) > l.timeout {
		l.issued = l.issued[1:]
	}
	for len(l.issued) < min(l.waiting.count, maxTickets) {
		_ = l.nats.PublishMsg(newMsg(l.queueSubject(), headerClient, l.id)) // if it is lost, it is replaced later
		l.issued = append(l.issued, time.Now())
	}
}

// receiveOffer gives a node's offer to the first waiting run, or refuses it.
func (l *waitList) receiveOffer(offer *nats.Msg) {
	if offer.Header.Get(headerVersion) != version {
		refuse(offer, refusedVersion)
		return
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	l.lastHealthy, l.issued = time.Now(), l.issued[min(1, len(l.issued)):]
	if l.waiting.count == 0 {
		refuse(offer, refusedGone)
		return
	}
	respond(offer, nil)
	l.waiting.answerFirst(waitResult{call: newClientCall(l.connection, offer.Header.Get(headerLease), offer.Header.Get(headerCall))})
	l.issueTickets()
}

// maintain replaces old tickets. When no offer has come for a while, it checks the
// cluster, and fails the waiting runs if that is out of reach or has another version.
func (l *waitList) maintain(ctx context.Context) {
	defer close(l.done)
	for ; ctx.Err() == nil; sleep(ctx, l.heartbeat()) {
		l.mu.Lock()
		l.issueTickets()
		stalled := l.waiting.count > 0 && (time.Since(l.lastHealthy) > l.timeout || l.nats.IsClosed())
		l.mu.Unlock()
		if !stalled {
			continue
		}
		err := l.retry(ctx, l.checkCluster)
		l.mu.Lock()
		l.lastHealthy = time.Now()
		for err != nil && l.waiting.count > 0 {
			l.waiting.answerFirst(waitResult{err: err})
		}
		l.mu.Unlock()
	}
}

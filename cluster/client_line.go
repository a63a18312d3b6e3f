package cluster

import (
	"container/list"
	"context"
	"crypto/rand"
	"fmt"
	"sync"
	"time"

	"github.com/nats-io/nats.go"
)

// maxTickets bounds one client's share of the queue, so a large batch does not shut out the others.
const maxTickets = 32

// A line is where a client's runs wait for a node. Its tickets name no run: an
// offer goes to the first in line. So a ticket that is lost, stale or doubled does no harm.
type line struct {
	*fabric
	id     string
	offers *nats.Subscription
	stop   context.CancelFunc
	done   chan struct{}

	mu      sync.Mutex
	waiting list.List   // of chan placement
	issued  []time.Time // of the tickets thought to be in the queue, oldest first
	served  time.Time   // when the queue last showed that it works
}

type placement struct {
	call *remoteCall
	err  error
}

func newLine(f *fabric) (l *line, err error) {
	l = &line{fabric: f, id: rand.Text(), done: make(chan struct{})}
	if l.offers, err = f.conn.Subscribe(f.clientSubject(l.id), l.consider); err != nil {
		return nil, err
	}
	var ctx context.Context
	ctx, l.stop = context.WithCancel(context.Background())
	go l.tend(ctx)
	return l, nil
}

func (l *line) close() {
	l.stop()
	_ = l.offers.Unsubscribe()
	<-l.done
}

// wait returns a call on a node that has a slot for it. A run that has waited before goes first.
func (l *line) wait(ctx context.Context, first bool) (*remoteCall, error) {
	if l.conn.IsClosed() {
		return nil, fmt.Errorf("%w: %w", ErrUnavailable, nats.ErrConnectionClosed)
	}
	placed := make(chan placement, 1)
	l.mu.Lock()
	if l.waiting.Len() == 0 {
		l.served = time.Now()
	}
	place := l.waiting.PushBack(placed)
	if first {
		l.waiting.MoveToFront(place)
	}
	l.issue()
	l.mu.Unlock()

	select {
	case p := <-placed:
		return p.call, p.err
	case <-ctx.Done():
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	l.waiting.Remove(place)
	if len(placed) > 0 {
		if p := <-placed; p.call != nil {
			p.call.tell(opEnd)
		}
	}
	return nil, ctx.Err()
}

// issue tops up the tickets, taking those that are about to expire for gone. The caller holds mu.
func (l *line) issue() {
	for len(l.issued) > 0 && time.Since(l.issued[0]) > l.timeout {
		l.issued = l.issued[1:]
	}
	for len(l.issued) < min(l.waiting.Len(), maxTickets) {
		_ = l.conn.PublishMsg(newMsg(l.queueSubject(), headerClient, l.id)) // if it is lost, it is replaced in time
		l.issued = append(l.issued, time.Now())
	}
}

// consider gives a node's offer to the first run in line, or turns it down.
func (l *line) consider(offer *nats.Msg) {
	if offer.Header.Get(headerVersion) != version {
		refuse(offer, refusedVersion)
		return
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	l.served, l.issued = time.Now(), l.issued[min(1, len(l.issued)):]
	if l.waiting.Len() == 0 {
		refuse(offer, refusedGone)
		return
	}
	respond(offer, nil)
	l.next(placement{call: &remoteCall{fabric: l.fabric, lease: offer.Header.Get(headerLease), id: offer.Header.Get(headerCall)}})
	l.issue()
}

func (l *line) next(p placement) {
	l.waiting.Remove(l.waiting.Front()).(chan placement) <- p
}

// tend replaces old tickets, and fails the runs in line if there is no queue to wait in.
func (l *line) tend(ctx context.Context) {
	defer close(l.done)
	for ; ctx.Err() == nil; sleep(ctx, l.beat()) {
		l.mu.Lock()
		l.issue()
		doubt := l.waiting.Len() > 0 && (time.Since(l.served) > l.timeout || l.conn.IsClosed())
		l.mu.Unlock()
		if !doubt {
			continue
		}
		err := l.persist(ctx, func(ctx context.Context) error {
			_, err := l.queue.Info(ctx)
			return err
		})
		l.mu.Lock()
		l.served = time.Now()
		for err != nil && l.waiting.Len() > 0 {
			l.next(placement{err: err})
		}
		l.mu.Unlock()
	}
}

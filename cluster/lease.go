package cluster

import (
	"context"
	"encoding/json"
	"errors"
	"sync"
	"sync/atomic"
	"time"

	"github.com/nats-io/nats.go/jetstream"
)

// A leaseEntry is a value in the bucket of leases, where it expires unless it is renewed.
// Only its holder writes one with a Node. One without is a fence: that lease is over for good.
type leaseEntry struct {
	Node *NodeStatus `json:"node,omitempty"`
}

var fence = []byte("{}")

// A lease is a node's right to work. Its id is used once, and is also the node's address.
type lease struct {
	*fabric
	id       string
	revision uint64                    // of the last write; belongs to whoever renews
	renewed  atomic.Pointer[time.Time] // when that write was sent
	// blank holds the ids of the sessions that began under it, until a prompt of theirs may have run.
	blank sync.Map
}

var errLeaseLost = errors.New("lost its lease")

// left returns how much longer the lease can be relied on. It goes by both
// clocks, since the monotonic one stands still while a machine sleeps.
func (l *lease) left() time.Duration {
	renewed := l.renewed.Load()
	return l.tenure() - max(time.Since(*renewed), time.Since(renewed.Round(0)))
}

// renew takes or extends the lease, unless somebody has written to it since the last time.
func (l *lease) renew(ctx context.Context, status NodeStatus) error {
	value, err := json.Marshal(leaseEntry{&status})
	if err != nil {
		return err
	}
	sent := time.Now()
	revision, err := l.leases.Update(ctx, l.id, value, l.revision)
	if err == nil {
		l.revision = revision
		l.renewed.Store(&sent)
		return nil
	}
	// An earlier write may have landed though its reply did not.
	switch entry, revision, readErr := l.readLease(ctx, l.id); {
	case readErr != nil:
	case entry.Node == nil:
		return errLeaseLost
	default:
		l.revision = max(l.revision, revision)
	}
	return err
}

// keep renews the lease until ctx ends or the lease is lost.
func (l *lease) keep(ctx context.Context, status func() NodeStatus) error {
	for wait := l.renewal(); ; {
		sleep(ctx, min(wait, l.left()))
		switch {
		case ctx.Err() != nil:
			return context.Cause(ctx)
		case l.conn.IsClosed():
			return ErrUnavailable
		case l.left() <= 0:
			return errLeaseLost
		}
		attempt, cancel := context.WithTimeout(ctx, min(2*l.renewal(), l.left()))
		err := l.renew(attempt, status())
		cancel()
		if errors.Is(err, errLeaseLost) {
			return err
		}
		if wait = l.renewal(); err != nil {
			wait /= 10
		}
	}
}

func (f *fabric) readLease(ctx context.Context, id string) (entry leaseEntry, revision uint64, err error) {
	stored, err := f.leases.Get(ctx, id)
	if err != nil {
		return entry, 0, err
	}
	err = json.Unmarshal(stored.Value(), &entry)
	return entry, stored.Revision(), err
}

// isOver reports whether a lease has ended for good. A read may come from a
// replica that lags, so absence proves nothing until a write has confirmed it.
func (f *fabric) isOver(ctx context.Context, leaseID string) (bool, error) {
	entry, _, err := f.readLease(ctx, leaseID)
	if errors.Is(err, jetstream.ErrKeyNotFound) {
		_, err = f.leases.Update(ctx, leaseID, fence, 0)
	}
	return err == nil && entry.Node == nil, err
}

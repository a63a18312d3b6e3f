package cluster

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"sync"
	"sync/atomic"
	"time"

	"github.com/nats-io/nats.go/jetstream"
)

// A leaseEntry is a value in the bucket of leases, where it expires unless it is renewed.
type leaseEntry struct {
	// Node is written only by the lease's holder. Without it, the entry is a fence.
	Node *NodeStatus `json:"node,omitempty"`
	// Version is the holder's protocol version. Version 1 left it out.
	Version string `json:"version,omitempty"`
}

// fence is the entry that ends a lease for good: its holder's next renewal fails.
var fence = []byte("{}")

// A lease is a node's right to work. Its id is used once, and is also the node's address.
type lease struct {
	*connection
	id         string
	revision   uint64                    // of the last write; only the goroutine that renews uses it
	renewed    atomic.Pointer[time.Time] // when that write was sent
	reconnects atomic.Uint64             // how often the connection had reconnected by then
	// neverRan holds the ids of the sessions that were created under this lease, until a prompt of theirs may have run.
	neverRan sync.Map
}

var errLeaseLost = errors.New("lost its lease")

// timeLeft returns how much longer the lease can be relied on. It checks the wall
// clock too, because the monotonic clock stands still while a machine is suspended.
func (l *lease) timeLeft() time.Duration {
	renewed := l.renewed.Load()
	return l.leaseValidity() - max(time.Since(*renewed), time.Since(renewed.Round(0)))
}

// isConfirmed reports whether new work may start. After a reconnection, none may
// until a renewal has shown that NATS still has its data.
func (l *lease) isConfirmed() bool {
	return l.timeLeft() > 0 && l.reconnects.Load() == l.nats.Stats().Reconnects
}

// renew takes or extends the lease, unless another member has written to it since the last renewal.
func (l *lease) renew(ctx context.Context, status NodeStatus) error {
	value, err := json.Marshal(leaseEntry{Node: &status, Version: version})
	if err != nil {
		return err
	}
	sent, reconnects := time.Now(), l.nats.Stats().Reconnects
	revision, err := l.leases.Update(ctx, l.id, value, l.revision)
	if err == nil {
		l.revision = revision
		l.renewed.Store(&sent)
		l.reconnects.Store(reconnects)
		return nil
	}
	// An earlier write may have been stored although its reply was lost.
	switch entry, revision, readErr := l.readLease(ctx, l.id); {
	case errors.Is(readErr, jetstream.ErrKeyNotFound) && isConflict(err) && l.revision != 0:
		return errLeaseLost // NATS has lost its data
	case readErr != nil:
	case entry.Node == nil:
		return errLeaseLost
	default:
		l.revision = max(l.revision, revision)
	}
	return err
}

// keepRenewing renews the lease until ctx ends or the lease is lost, and returns the reason.
func (l *lease) keepRenewing(ctx context.Context, status func() NodeStatus) error {
	for wait := l.renewInterval(); ; {
		sleep(ctx, min(wait, l.timeLeft()))
		switch {
		case ctx.Err() != nil:
			return context.Cause(ctx)
		case l.nats.IsClosed():
			return errConnectionClosed
		case l.timeLeft() <= 0:
			return errLeaseLost
		}
		attempt, cancel := context.WithTimeout(ctx, min(2*l.renewInterval(), l.timeLeft()))
		err := l.renew(attempt, status())
		l.repair(attempt, err)
		cancel()
		if errors.Is(err, errLeaseLost) {
			return err
		}
		if wait = l.renewInterval(); err != nil {
			wait /= 10
		}
	}
}

// giveUp ends the lease at once. No work may be going on under it.
func (l *lease) giveUp() {
	if !l.nats.IsConnected() {
		return
	}
	ctx, cancel := context.WithTimeout(context.Background(), l.timeout)
	defer cancel()
	l.releaseNeverRan(ctx)
	_, _ = l.leases.Put(ctx, l.id, fence) // if this fails, the lease expires
}

func (c *connection) readLease(ctx context.Context, id string) (entry leaseEntry, revision uint64, err error) {
	stored, err := c.leases.Get(ctx, id)
	if err != nil {
		return entry, 0, err
	}
	err = json.Unmarshal(stored.Value(), &entry)
	return entry, stored.Revision(), err
}

// leaseEnded reports whether a lease has ended for good. A read may come from a replica
// that lags, so a missing entry counts only once a fence has been written in its place.
func (c *connection) leaseEnded(ctx context.Context, leaseID string) (bool, error) {
	entry, _, err := c.readLease(ctx, leaseID)
	if errors.Is(err, jetstream.ErrKeyNotFound) {
		_, err = c.leases.Update(ctx, leaseID, fence, 0)
	}
	return err == nil && entry.Node == nil, err
}

// liveLeases is listLeases with retries.
func (c *connection) liveLeases(ctx context.Context) (leases map[string]leaseEntry, err error) {
	err = c.retry(ctx, func(ctx context.Context) (err error) {
		leases, err = c.listLeases(ctx)
		return err
	})
	return leases, err
}

// listLeases returns the live leases by id.
func (c *connection) listLeases(ctx context.Context) (map[string]leaseEntry, error) {
	watcher, err := c.leases.WatchAll(ctx, jetstream.IgnoreDeletes())
	if err != nil {
		return nil, err
	}
	latest := map[string]jetstream.KeyValueEntry{} // a lease may be renewed while we list
	complete := false
	// Read until the channel closes: the watcher blocks on entries that nobody takes.
	for stored := range watcher.Updates() {
		if stored == nil {
			complete = true
			_ = watcher.Stop()
		} else {
			latest[stored.Key()] = stored
		}
	}
	if !complete {
		return nil, cmp.Or(ctx.Err(), ErrUnavailable)
	}
	leases := map[string]leaseEntry{}
	for id, stored := range latest {
		var entry leaseEntry
		if json.Unmarshal(stored.Value(), &entry) == nil && entry.Node != nil {
			entry.Node.Seen = stored.Created()
			leases[id] = entry
		}
	}
	return leases, nil
}

package cluster

import (
	"context"
	"encoding/json"
	"errors"

	"github.com/nats-io/nats.go/jetstream"
)

// An ownership record says which lease owns a session that lives on one node. It stays
// after that lease has ended, so that the next node knows that the session has a history.
// A session in a shared store has none.
type ownership struct {
	Lease string `json:"lease,omitempty"`
	// Inherited means that the session began under another lease, so it must be resumed.
	Inherited bool `json:"inherited,omitempty"`

	revision uint64 // 0 if there is no record
}

func (c *connection) readOwnership(ctx context.Context, sessionID string) (o ownership, err error) {
	stored, err := c.sessions.Get(ctx, sessionKey(sessionID))
	if errors.Is(err, jetstream.ErrKeyNotFound) {
		return o, nil
	} else if err != nil {
		return o, err
	}
	o.revision = stored.Revision()
	err = json.Unmarshal(stored.Value(), &o)
	return o, err
}

// writeOwnership fails if the record has changed since o was read.
func (c *connection) writeOwnership(ctx context.Context, sessionID string, o ownership) (err error) {
	value, _ := json.Marshal(o) // strings and booleans always marshal
	if o.revision == 0 {
		_, err = c.sessions.Create(ctx, sessionKey(sessionID), value) // unlike Update, it succeeds on a key that was deleted
	} else {
		_, err = c.sessions.Update(ctx, sessionKey(sessionID), value, o.revision)
	}
	return err
}

// owner returns the lease that seems to own a session, or "". It is a hint: the node decides.
func (c *connection) owner(ctx context.Context, sessionID string) (leaseID string, err error) {
	err = c.retry(ctx, func(ctx context.Context) error {
		o, err := c.readOwnership(ctx, sessionID)
		if err != nil || o.Lease == "" {
			return err
		}
		entry, _, err := c.readLease(ctx, o.Lease)
		if entry.Node != nil {
			leaseID = o.Lease
		} else if errors.Is(err, jetstream.ErrKeyNotFound) {
			return nil
		}
		return err
	})
	return leaseID, err
}

// recordHistory gives a session a record with no owner, unless it has a record.
func (c *connection) recordHistory(ctx context.Context, sessionID string) error {
	return c.retry(ctx, func(ctx context.Context) error {
		if err := c.writeOwnership(ctx, sessionID, ownership{Inherited: true}); !errors.Is(err, jetstream.ErrKeyExists) {
			return err
		}
		return nil
	})
}

// inherit returns a session's record as l finds it: Inherited, and with no owner, if its
// owner's lease has ended. It fails with errElsewhere if another live lease owns the session.
func (l *lease) inherit(ctx context.Context, sessionID string) (o ownership, err error) {
	err = l.retry(ctx, func(ctx context.Context) (err error) {
		o, err = l.tryInherit(ctx, sessionID)
		return err
	})
	return o, err
}

func (l *lease) tryInherit(ctx context.Context, sessionID string) (ownership, error) {
	o, err := l.readOwnership(ctx, sessionID)
	if err != nil || o.Lease == "" || o.Lease == l.id {
		return o, err
	}
	ended, err := l.leaseEnded(ctx, o.Lease)
	if err == nil && !ended {
		err = permanentError{errElsewhere}
	}
	return ownership{Inherited: ended, revision: o.revision}, err
}

// claim is inherit, and makes l the session's owner.
func (l *lease) claim(ctx context.Context, sessionID string) (o ownership, err error) {
	err = l.retry(ctx, func(ctx context.Context) (err error) {
		if o, err = l.tryInherit(ctx, sessionID); err != nil || o.Lease == l.id {
			return err
		}
		if o.Lease = l.id; !o.Inherited {
			// Mark it first: once the record exists, another run may start and remove the mark.
			l.neverRan.Store(sessionID, nil)
		}
		// If two nodes claim at once, one write fails, and that node's next attempt finds the other.
		if err = l.writeOwnership(ctx, sessionID, o); err != nil {
			l.neverRan.Delete(sessionID)
		}
		return err
	})
	return o, err
}

// deleteOwnership deletes a session's record, unless another live lease owns the session.
func (l *lease) deleteOwnership(ctx context.Context, sessionID string) error {
	return l.retry(ctx, func(ctx context.Context) error {
		o, err := l.tryInherit(ctx, sessionID)
		if err != nil || o.revision == 0 {
			return err
		}
		return l.sessions.Delete(ctx, sessionKey(sessionID), jetstream.LastRevision(o.revision))
	})
}

// releaseNeverRan deletes the records of sessions that never ran, or their next
// owner would look for a log to resume. No work may be going on under l.
func (l *lease) releaseNeverRan(ctx context.Context) {
	for key := range l.neverRan.Range {
		id := key.(string)
		if o, err := l.readOwnership(ctx, id); err == nil && o.Lease == l.id {
			// If this fails, the id gives ErrSessionLost, which is safe.
			_ = l.sessions.Delete(ctx, sessionKey(id), jetstream.LastRevision(o.revision))
		}
	}
}

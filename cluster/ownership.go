package cluster

import (
	"context"
	"encoding/json"
	"errors"

	"github.com/nats-io/nats.go/jetstream"
)

// An ownership record says which lease owns a session. It stays after that lease
// has ended, so that the next owner knows that the session has a history.
type ownership struct {
	Lease string `json:"lease"`
	// Inherited means that the session began under another lease, so it must be resumed.
	Inherited bool `json:"inherited,omitempty"`
}

// readOwnership returns the zero record for a session that never ran.
func (c *connection) readOwnership(ctx context.Context, sessionID string) (o ownership, revision uint64, err error) {
	stored, err := c.sessions.Get(ctx, sessionKey(sessionID))
	if errors.Is(err, jetstream.ErrKeyNotFound) {
		return o, 0, nil
	} else if err != nil {
		return o, 0, err
	}
	err = json.Unmarshal(stored.Value(), &o)
	return o, stored.Revision(), err
}

// owner returns the lease that seems to own a session, or "". It is a hint: [lease.claim] decides.
func (c *connection) owner(ctx context.Context, sessionID string) (leaseID string, err error) {
	err = c.retry(ctx, func(ctx context.Context) error {
		o, _, err := c.readOwnership(ctx, sessionID)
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

// claim makes l the session's owner, or fails with errElsewhere if another live lease owns it.
func (l *lease) claim(ctx context.Context, sessionID string) (o ownership, err error) {
	err = l.retry(ctx, func(ctx context.Context) (err error) {
		var revision uint64
		if o, revision, err = l.readOwnership(ctx, sessionID); err != nil || o.Lease == l.id {
			return err
		}
		if o.Lease != "" {
			if ended, err := l.leaseEnded(ctx, o.Lease); err != nil {
				return err
			} else if !ended {
				return permanentError{errElsewhere}
			}
		}
		o = ownership{Lease: l.id, Inherited: o.Lease != ""}
		value, _ := json.Marshal(o) // strings and booleans always marshal
		// If two nodes claim at once, one write fails, and that node's next attempt finds the other.
		if revision != 0 {
			_, err = l.sessions.Update(ctx, sessionKey(sessionID), value, revision)
			return err
		}
		// Mark it first: once the record exists, another run may start and remove the mark.
		l.neverRan.Store(sessionID, nil)
		// Unlike Update, Create also succeeds on a key that was deleted.
		if _, err = l.sessions.Create(ctx, sessionKey(sessionID), value); err != nil {
			l.neverRan.Delete(sessionID)
		}
		return err
	})
	return o, err
}

// releaseNeverRan deletes the records of sessions that never ran, or their next
// owner would look for a log to resume. No work may be going on under l.
func (l *lease) releaseNeverRan(ctx context.Context) {
	for key := range l.neverRan.Range {
		id := key.(string)
		if o, revision, err := l.readOwnership(ctx, id); err == nil && o.Lease == l.id {
			// If this fails, the id gives ErrSessionLost, which is safe.
			_ = l.sessions.Delete(ctx, sessionKey(id), jetstream.LastRevision(revision))
		}
	}
}

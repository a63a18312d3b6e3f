package cluster

import (
	"context"
	"encoding/base64"
	"encoding/json"
	"errors"

	"github.com/nats-io/nats.go/jetstream"
)

// A deed says who owns a session. It outlives its lease, as the proof that the session has a past.
type deed struct {
	Lease string `json:"lease"`
	// Inherited means that the session began under another lease, so it must be resumed.
	Inherited bool `json:"inherited,omitempty"`
}

// deedKey keeps an id's dots, spaces and wildcards from meaning anything to NATS.
func deedKey(sessionID string) string { return base64.RawURLEncoding.EncodeToString([]byte(sessionID)) }

// readDeed returns the zero deed for a session that never ran.
func (f *fabric) readDeed(ctx context.Context, sessionID string) (d deed, revision uint64, err error) {
	stored, err := f.sessions.Get(ctx, deedKey(sessionID))
	if errors.Is(err, jetstream.ErrKeyNotFound) {
		return d, 0, nil
	} else if err != nil {
		return d, 0, err
	}
	err = json.Unmarshal(stored.Value(), &d)
	return d, stored.Revision(), err
}

// owner returns the lease that seems to own a session, or "". It is a hint: [lease.claim] decides.
func (f *fabric) owner(ctx context.Context, sessionID string) (leaseID string, err error) {
	err = f.persist(ctx, func(ctx context.Context) error {
		d, _, err := f.readDeed(ctx, sessionID)
		if err != nil || d.Lease == "" {
			return err
		}
		entry, _, err := f.readLease(ctx, d.Lease)
		if entry.Node != nil {
			leaseID = d.Lease
		} else if errors.Is(err, jetstream.ErrKeyNotFound) {
			return nil
		}
		return err
	})
	return leaseID, err
}

// claim makes l the session's owner, or fails with errElsewhere if it has a live one.
func (l *lease) claim(ctx context.Context, sessionID string) (d deed, err error) {
	err = l.persist(ctx, func(ctx context.Context) (err error) {
		var revision uint64
		if d, revision, err = l.readDeed(ctx, sessionID); err != nil || d.Lease == l.id {
			return err
		}
		if d.Lease != "" {
			if over, err := l.isOver(ctx, d.Lease); err != nil {
				return err
			} else if !over {
				return final{errElsewhere}
			}
		}
		d = deed{Lease: l.id, Inherited: d.Lease != ""}
		value, _ := json.Marshal(d) // strings and booleans always marshal
		// Of two claimants one fails here, and its next try finds the other.
		if revision == 0 {
			l.blank.Store(sessionID, nil)                                               // before any run can see the deed
			if _, err = l.sessions.Create(ctx, deedKey(sessionID), value); err != nil { // also over a deed that was deleted
				l.blank.Delete(sessionID)
			}
		} else {
			_, err = l.sessions.Update(ctx, deedKey(sessionID), value, revision)
		}
		return err
	})
	return d, err
}

// disown deletes the deeds of sessions that never ran, or their next owner would demand a log.
// No work may be going on under l.
func (l *lease) disown(ctx context.Context) {
	for key := range l.blank.Range {
		id := key.(string)
		if d, revision, err := l.readDeed(ctx, id); err == nil && d.Lease == l.id {
			_ = l.sessions.Delete(ctx, deedKey(id), jetstream.LastRevision(revision)) // if it stays, the id is lost, which is safe
		}
	}
}

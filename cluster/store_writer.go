package cluster

import (
	"bytes"
	"context"
	"crypto/rand"
	"errors"
	"sync"
	"time"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/troupe/troupe/store"
)

// A writer is a [store.Writer] of a Store.
type writer struct {
	store       *Store
	id, name    string
	began       time.Time // when Lock was called
	unlockLocal func()    // nil after Unlock

	state logState // as far as w knows
	// failed is the last Append or Delete, if it returned an error. It may have been stored.
	failed *failedWrite

	unlocked chan struct{} // wakes acquire
	waiters  sync.Map      // another Store's id → waiter
}

type failedWrite struct {
	revision string
	data     []byte
}

// Info implements [store.Writer].
func (w *writer) Info() store.Info { return w.state.info(w.id) }

// Append implements [store.Writer].
func (w *writer) Append(ctx context.Context, entry store.Entry) error {
	switch {
	case len(entry.Data) == 0:
		return errors.New("the entry is empty")
	case w.state.Damaged:
		return store.ErrDamaged
	}
	if failed := w.failed; failed != nil {
		// After one more write, the failed one has either been stored or never will be.
		if err := w.write(ctx, nil, func(*logState) {}); err != nil {
			return err
		}
		if w.failed = nil; w.state.Revision == failed.revision && bytes.Equal(entry.Data, failed.data) {
			return nil
		}
	}
	revision := rand.Text()
	err := w.writeEntry(ctx, entry, revision)
	if err != nil {
		w.failed = &failedWrite{revision, entry.Data}
	}
	return err
}

// writeEntry writes an entry in parts. Only the last one changes the log.
func (w *writer) writeEntry(ctx context.Context, entry store.Entry, revision string) (err error) {
	index := w.state.Index
	if index == 0 {
		if index, err = w.store.addToIndex(ctx, w.id); err != nil {
			return err
		}
	}
	rest, before, total := entry.Data, w.state.Tail, w.state.Bytes+int64(len(entry.Data))
	for size := max(1, w.store.partSize()); len(rest) > size; rest = rest[size:] {
		if err := w.write(ctx, rest[:size], func(next *logState) { next.Before = before }); err != nil {
			return err
		}
		before = extendTail(before, w.state.seq)
	}
	return w.write(ctx, rest, func(next *logState) {
		next.Revision, next.Workspace, next.Updated, next.Bytes = revision, entry.Workspace, entry.Time.UnixMilli(), total
		next.Index, next.Tail, next.Before, next.Final = index, nil, before, true
	})
}

// Delete implements [store.Writer]. The id keeps its Revision for ever, unless the storage is full even without the log.
func (w *writer) Delete(ctx context.Context) error {
	index, revision := w.state.Index, rand.Text()
	empty := func(next *logState) {
		*next = logState{Holder: next.Holder, Writer: next.Writer, Revision: revision, seq: next.seq}
	}
	err := w.write(ctx, nil, empty)
	if errors.Is(err, errFull) {
		if err = w.purge(ctx); err == nil {
			_ = w.write(ctx, nil, empty) // the log is gone in any case
		}
	}
	if err != nil {
		w.failed = &failedWrite{revision: revision}
	} else if index != 0 {
		w.store.removeFromIndex(ctx, index)
	}
	return err
}

// purge removes the conversation's messages, which needs no room. Unlike a write it cannot be conditional, so it
// checks the lock first. A Writer that takes the lock in between keeps its own messages, and finds the log damaged.
func (w *writer) purge(ctx context.Context) error {
	s := w.store
	found, err := s.state(ctx, w.id)
	if err != nil {
		return err
	} else if found.seq != w.state.seq && found.Writer != w.name {
		return store.ErrLockLost
	}
	err = s.conn.retry(ctx, func(ctx context.Context) error {
		return s.stream.Purge(ctx, jetstream.WithPurgeSubject(s.conn.logSubject(sessionKey(w.id))), jetstream.WithPurgeSequence(found.seq+1))
	})
	if err == nil {
		w.state = logState{Holder: s.id, Writer: w.name}
	}
	return err
}

// write stores part, with the state as change leaves it, unless another Writer has had the lock.
func (w *writer) write(ctx context.Context, part []byte, change func(next *logState)) error {
	if w.unlockLocal == nil {
		return store.ErrLockLost
	}
	return w.store.conn.retry(ctx, func(ctx context.Context) error {
		for {
			next := w.state
			change(&next)
			// Deleting, and unlocking without a log, leave no use for earlier messages.
			replace := !next.exists() && part == nil && (next.Writer == "" || next.Revision != w.state.Revision)
			stored, err := w.store.writeState(ctx, w.id, next, part, replace)
			if err == nil {
				w.state = stored
			}
			if !errors.Is(err, errConflict) {
				return err
			}

			found, err := w.store.readState(ctx, w.id)
			switch {
			case err != nil:
				return err
			case found.seq == w.state.seq:
				return errConflict // with a write that is still being replicated
			case found.Writer != w.name:
				return permanentError{store.ErrLockLost}
			}
			// One of w's own writes was stored, although its acknowledgement was lost.
			if w.state = found; next.Final && found.Revision == next.Revision {
				return nil
			}
		}
	})
}

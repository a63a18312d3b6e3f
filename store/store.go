// Package store keeps the logs of conversations, so that a conversation belongs to no process.
//
// [NewFolder] keeps them on disk. Package postgres and package cluster have stores
// for replicas that share no disk, and package storetest checks any other.
package store

import (
	"context"
	"errors"
	"io"
	"time"
)

var (
	// ErrNotFound means that a conversation has no log.
	ErrNotFound = errors.New("no such conversation")
	// ErrDamaged means that a log exists, but will never be read whole. It can still be locked and deleted.
	ErrDamaged = errors.New("the log is damaged")
	// ErrBadCursor means that a cursor did not come from that store's List.
	ErrBadCursor = errors.New("bad cursor")
	// ErrLockLost means that a Writer no longer holds its lock, or that its log has been removed.
	ErrLockLost = errors.New("the lock on the conversation was lost")
)

// A Store has an append-only log of bytes for each conversation. It is safe for
// concurrent use, by any number of programs.
//
// An id is 1 to 240 printable ASCII characters, and case matters. Any error but
// this package's is taken to be temporary. No method waits more than a few seconds
// for a server that does not answer.
type Store interface {
	// Lock waits until nobody holds the conversation, which need not exist, and
	// takes it. Waiters get their turn even if others keep asking. A lock lasts
	// until Unlock, or until a few seconds after its program has died or been paused.
	Lock(ctx context.Context, id string) (Writer, error)

	// Read returns the log. It needs no lock, and shows every append that had
	// returned before it, and no part of an unfinished one. ctx also bounds the reading.
	Read(ctx context.Context, id string) (io.ReadCloser, error)

	// List returns up to limit conversations, in an order of the store's choosing.
	// The first page's cursor is empty, and so is next after the last page. One that
	// exists throughout is on exactly one page, whatever else is written or deleted.
	List(ctx context.Context, cursor string, limit int) (page []Info, next string, err error)
}

// A Writer is the lock on one conversation. It is not safe for concurrent use.
type Writer interface {
	// Info describes the log as it is now. If there is none, its Bytes is zero.
	Info() Info

	// Append adds an entry of any size, whole or not at all, and returns once it
	// is durable. It fails with [ErrLockLost] if another Writer has had the lock
	// since this one took it: the write itself must check that, and not a clock.
	//
	// After any other error the entry may have been stored. The caller then either
	// unlocks, or appends the same entry again, which must not store it twice.
	Append(ctx context.Context, entry Entry) error

	// Delete removes the log, if there is one, and checks the lock as Append does.
	// For at least a day the id keeps a Revision, to tell it from a log that was lost.
	Delete(ctx context.Context) error

	// Unlock frees the conversation. If it fails, the store frees it within seconds
	// of being reachable again. It may be called more than once.
	Unlock(ctx context.Context) error
}

// An Entry is one append to a log.
type Entry struct {
	Data []byte // not empty
	// Time, to the millisecond, and Workspace become the log's Updated and Workspace.
	Time      time.Time
	Workspace string
}

// Info describes a conversation's log.
type Info struct {
	ID        string    `json:"id"`
	Workspace string    `json:"workspace"`
	Updated   time.Time `json:"updated"`
	Bytes     int64     `json:"bytes"`
	// Revision changes with each Append and Delete, and never to an earlier value, not
	// even in a store that was emptied. It is empty if the store knows nothing of the id.
	Revision string `json:"-"`
	// Damaged means that Read is known to give [ErrDamaged]. The other fields may then be zero.
	Damaged bool `json:"damaged,omitempty"`
}

// Exists reports whether there is a log, damaged or not.
func (i Info) Exists() bool { return i.Bytes > 0 || i.Damaged }

// ReadFrom is [Store.Read] without the log's first offset bytes, and fails if it has fewer.
// A Store that can skip those without reading them has a method ReadFrom of the same form.
func ReadFrom(ctx context.Context, s Store, id string, offset int64) (io.ReadCloser, error) {
	if seeker, ok := s.(interface {
		ReadFrom(ctx context.Context, id string, offset int64) (io.ReadCloser, error)
	}); ok {
		return seeker.ReadFrom(ctx, id, offset)
	}
	log, err := s.Read(ctx, id)
	if err != nil {
		return nil, err
	}
	if _, err := io.CopyN(io.Discard, log, offset); err != nil {
		return nil, errors.Join(err, log.Close())
	}
	return log, nil
}

// WithLock calls f while it holds a conversation.
func WithLock(ctx context.Context, s Store, id string, f func(Writer) error) error {
	w, err := s.Lock(ctx, id)
	if err != nil {
		return err
	}
	defer w.Unlock(context.WithoutCancel(ctx)) //nolint:errcheck // the store then frees it by itself
	return f(w)
}

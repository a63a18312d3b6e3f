package sessionlog

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"iter"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/troupe/troupe/internal/guard"
	"github.com/troupe/troupe/messages"
	"github.com/troupe/troupe/store"
	"github.com/troupe/troupe/wire"
)

const (
	maxPage = 10_000
	// BusyAfter is how long deleting idle conversations waits for a lock. It is longer than a dead holder keeps one.
	BusyAfter = 15 * time.Second
	// atOnce is how many conversations are deleted or copied at a time. Each mostly waits for the disk or
	// the network, but a copy holds a whole log in memory.
	atOnce = 8
)

// Serve carries out a request about the conversations in s. Its errors are those of package messages.
func Serve(ctx context.Context, s store.Store, about messages.Prompt, request messages.StoreRequest) (reply messages.StoreReply, err error) {
	if err := Check(about.SessionID, request); err != nil {
		return reply, err
	}
	switch id := about.SessionID; request.Op {
	case messages.OpHistory:
		if reply.History, err = read(ctx, s, id, History); errors.Is(err, store.ErrNotFound) && !about.MustResume {
			err = nil
		}
	case messages.OpFork, messages.OpForkBefore:
		err = fork(ctx, s, id, request)
	case messages.OpImport:
		err = create(ctx, s, id, imported(id, request.History))
	case messages.OpDelete:
		err = store.WithLock(ctx, s, id, func(w store.Writer) error { return w.Delete(ctx) })
	case messages.OpList:
		reply.Page, reply.Next, err = store.ListPrefix(ctx, s, request.Prefix, request.Cursor, request.Limit)
	case messages.OpDeleteIdle:
		reply.Deleted, err = deleteIdle(ctx, s, time.Now().Add(-request.Idle))
	default:
		return reply, fmt.Errorf("%w: the operation %q", errors.ErrUnsupported, request.Op)
	}
	switch {
	case err == nil, errors.Is(err, messages.ErrInvalid):
		return reply, err
	case errors.Is(err, store.ErrBadCursor):
		return reply, fmt.Errorf("%w: %w", messages.ErrInvalid, err)
	}
	return reply, cmp.Or(ctx.Err(), messages.StoreError(err))
}

// Check reports what is wrong with a request about the conversation id.
func Check(id string, request messages.StoreRequest) error {
	if err := check(id, request); err != nil {
		return fmt.Errorf("%w: %w", messages.ErrInvalid, err)
	}
	return nil
}

func check(id string, request messages.StoreRequest) error {
	switch request.Op {
	case messages.OpList:
		if request.Limit < 1 || request.Limit > maxPage {
			return fmt.Errorf("a page has 1 to %d conversations", maxPage)
		}
		return nil
	case messages.OpDeleteIdle:
		if request.Idle <= 0 {
			return errors.New("the idle time is not positive")
		}
		return nil
	case messages.OpImport:
		if messages.IsOneShot(id) {
			return errors.New("the id has the form of a one-shot run's")
		}
		return cmp.Or(wire.CheckSessionID(id), checkImport(request.History))
	case messages.OpFork, messages.OpForkBefore:
		if request.Op == messages.OpForkBefore && request.MessageID == "" {
			return errors.New("the message's ID is empty")
		}
		if messages.IsOneShot(request.ForkID) {
			return errors.New("the new id has the form of a one-shot run's")
		}
		return cmp.Or(wire.CheckSessionID(id), wire.CheckSessionID(request.ForkID))
	default:
		return wire.CheckSessionID(id)
	}
}

func read[T any](ctx context.Context, s store.Store, id string, parse func(io.Reader) (T, error)) (parsed T, err error) {
	log, err := s.Read(ctx, id)
	if err != nil {
		return parsed, fmt.Errorf("%s: %w", id, err)
	}
	defer log.Close() //nolint:errcheck // it was only read
	return parse(log)
}

func fork(ctx context.Context, s store.Store, id string, request messages.StoreRequest) error {
	entry, err := read(ctx, s, id, func(log io.Reader) (store.Entry, error) {
		if request.Op == messages.OpForkBefore {
			return forkBefore(log, request.ForkID, request.MessageID)
		}
		return Fork(log, request.ForkID)
	})
	if err != nil {
		return err
	}
	return create(ctx, s, request.ForkID, entry)
}

// create starts a conversation in one append, so that it is stored whole or not at all.
func create(ctx context.Context, s store.Store, newID string, entry store.Entry) error {
	return store.WithLock(ctx, s, newID, func(w store.Writer) error {
		if w.Info().Exists() {
			return fmt.Errorf("%w: %s: %w", messages.ErrInvalid, newID, store.ErrExists)
		}
		return w.Append(ctx, entry)
	})
}

// Each calls f for several conversations at a time. After an error it starts no more, and lets the others finish.
func Each(ctx context.Context, conversations iter.Seq2[store.Info, error], f func(store.Info) error) error {
	calls, ctx := errgroup.WithContext(ctx)
	calls.SetLimit(atOnce)
	for info, err := range conversations {
		if err := cmp.Or(err, ctx.Err()); err != nil {
			return cmp.Or(calls.Wait(), err)
		}
		calls.Go(func() (err error) {
			defer guard.Recover(&err) // the store may be the user's
			return f(info)
		})
	}
	return calls.Wait()
}

func deleteIdle(ctx context.Context, s store.Store, before time.Time) (int, error) {
	var deleted atomic.Int64
	err := Each(ctx, store.All(ctx, s), func(info store.Info) error {
		gone, err := deleteIfIdle(ctx, s, info, before)
		if gone && err == nil {
			deleted.Add(1)
		}
		return err
	})
	return int(deleted.Load()), err
}

func deleteIfIdle(ctx context.Context, s store.Store, listed store.Info, before time.Time) (deleted bool, err error) {
	if idle, err := isIdle(ctx, s, listed, before); !idle {
		return false, err
	}
	waiting, cancel := context.WithTimeout(ctx, BusyAfter)
	defer cancel()
	err = store.WithLock(waiting, s, listed.ID, func(w store.Writer) error {
		if idle, err := isIdle(ctx, s, w.Info(), before); !idle { // it has been used since it was listed
			return err
		}
		deleted = true
		return w.Delete(ctx)
	})
	if errors.Is(err, context.DeadlineExceeded) && waiting.Err() != nil {
		return false, ctx.Err() // a long turn holds it
	}
	return deleted, err
}

// isIdle reports whether a conversation was last updated before then, and has no submitted run that waits.
func isIdle(ctx context.Context, s store.Store, info store.Info, before time.Time) (bool, error) {
	if info.Updated.IsZero() || !info.Updated.Before(before) {
		return false, nil
	}
	waits, err := store.HasRuns(ctx, s, info.ID)
	return err == nil && !waits, err
}

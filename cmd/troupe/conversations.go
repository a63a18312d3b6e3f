package main

import (
	"context"
	"errors"
	"time"

	"github.com/troupe/troupe/harness"
	"github.com/troupe/troupe/internal/sessionlog"
	"github.com/troupe/troupe/messages"
	"github.com/troupe/troupe/store"
)

const pageSize = 1000

// conversations are the saved ones of a runtime. History and remove give store.ErrNotFound for one that is not there.
type conversations interface {
	page(ctx context.Context, prefix, cursor string) (page []store.Info, next string, err error)
	// has also counts one that is damaged, and does not wait for a turn to end.
	has(ctx context.Context, id string) (bool, error)
	history(ctx context.Context, id string) ([]harness.Message, error)
	remove(ctx context.Context, id string) error
	removeIdle(ctx context.Context, idle time.Duration) (int, error)
}

// inStore are the bundled runtime's conversations.
type inStore struct{ store store.Store }

func (c inStore) page(ctx context.Context, prefix, cursor string) ([]store.Info, string, error) {
	return store.ListPrefix(ctx, c.store, prefix, cursor, pageSize)
}

func (c inStore) has(ctx context.Context, id string) (bool, error) { return has(ctx, c.store, id) }

func (c inStore) history(ctx context.Context, id string) ([]harness.Message, error) {
	reply, err := sessionlog.Serve(ctx, c.store, messages.Prompt{SessionID: id, MustResume: true}, messages.StoreRequest{Op: messages.OpHistory})
	return reply.History, err
}

func (c inStore) remove(ctx context.Context, id string) error {
	return store.WithLock(ctx, boundedLocks{c.store, busyAfter}, id, func(w store.Writer) error {
		if waits, err := store.HasRuns(ctx, c.store, id); err != nil {
			return err
		} else if !waits && !w.Info().Exists() {
			return store.ErrNotFound
		}
		return w.Delete(ctx)
	})
}

func (c inStore) removeIdle(ctx context.Context, idle time.Duration) (int, error) {
	reply, err := sessionlog.Serve(ctx, c.store, messages.Prompt{}, messages.StoreRequest{Op: messages.OpDeleteIdle, Idle: idle})
	return reply.Deleted, err
}

// inRuntime are dsh's conversations, which only dsh can read. It is not safe for concurrent use.
type inRuntime struct {
	runner harness.Runner
	listed map[string]bool // by has, once
}

func (c *inRuntime) page(ctx context.Context, prefix, cursor string) ([]store.Info, string, error) {
	return c.runner.SessionsWithPrefix(ctx, prefix, cursor, pageSize)
}

func (c *inRuntime) has(ctx context.Context, id string) (bool, error) {
	if c.listed == nil {
		all, err := allSessions(ctx, c, "")
		if err != nil {
			return false, err
		}
		c.listed = map[string]bool{}
		for _, info := range all {
			c.listed[info.ID] = true
		}
	}
	return c.listed[id], nil
}

func (c *inRuntime) history(ctx context.Context, id string) ([]harness.Message, error) {
	history, err := c.runner.Session(id).History(ctx)
	if err == nil && len(history) == 0 {
		err = store.ErrNotFound
	}
	return history, err
}

func (c *inRuntime) remove(ctx context.Context, id string) error {
	saved, err := c.has(ctx, id)
	if errors.Is(err, errors.ErrUnsupported) { // several nodes have no one list
		_, err = c.history(ctx, id)
	} else if err == nil && !saved {
		err = store.ErrNotFound
	}
	if err != nil {
		return err
	}
	return c.runner.Session(id).Delete(ctx)
}

func (c *inRuntime) removeIdle(ctx context.Context, idle time.Duration) (int, error) {
	return c.runner.DeleteIdle(ctx, idle)
}

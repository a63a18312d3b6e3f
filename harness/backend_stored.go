package harness

import (
	"context"
	"errors"
	"fmt"
	"math"
	"time"

	"github.com/troupe/troupe/internal/sessionlog"
	"github.com/troupe/troupe/messages"
)

// askStore asks the bundled runtime's store, or else a runtime that stores its conversations itself.
func (b LocalBackend) askStore(ctx context.Context, about messages.Prompt, request messages.StoreRequest) (reply messages.StoreReply, err error) {
	if b.h.tree.life.Err() != nil {
		return reply, ErrClosed
	}
	if b.h.host.Store == nil && !b.h.config.Launch.Plugin {
		return reply, fmt.Errorf("%w: a stock runtime gives no access to its stored conversations", errors.ErrUnsupported)
	}
	if err := sessionlog.Check(about.SessionID, request); err != nil {
		return reply, err
	}
	if request.Op == messages.OpDelete {
		if err := b.closeSession(ctx, about.SessionID); err != nil {
			return reply, err
		}
	}
	switch {
	case b.h.host.Store != nil:
		return sessionlog.Serve(ctx, b.h.host.Store, about, request)
	case request.Op == messages.OpDeleteIdle:
		reply.Deleted, err = b.deleteIdle(ctx, time.Now().Add(-request.Idle))
		return reply, err
	}
	return b.query(ctx, messages.StoreQuery{StoreRequest: request, SessionID: about.SessionID, MustResume: about.MustResume})
}

// query asks any runtime. It needs no room in the pool, since a tool may be waiting for it.
func (b LocalBackend) query(ctx context.Context, query messages.StoreQuery) (messages.StoreReply, error) {
	done, err := ask(ctx, b.h.tree, func(reply chan<- *messages.RunDone) any {
		return &messages.Run{Prompt: messages.Prompt{Nested: true, WaitForRoom: true}, Context: ctx, Query: &query, Reply: reply}
	})
	if err != nil {
		return messages.StoreReply{}, err
	}
	return done.Store, done.Err
}

// deleteIdle deletes the conversations that were last updated before then, but for those that are in use.
func (b LocalBackend) deleteIdle(ctx context.Context, before time.Time) (deleted int, err error) {
	all, err := b.query(ctx, messages.StoreQuery{StoreRequest: messages.StoreRequest{Op: messages.OpList, Limit: math.MaxInt}})
	if err != nil {
		return 0, err
	}
	for _, info := range all.Page {
		if !info.Updated.Before(before) {
			continue
		}
		waiting, cancel := context.WithTimeout(ctx, sessionlog.BusyAfter)
		_ = b.closeSession(waiting, info.ID) // one that stays open is locked
		cancel()
		reply, err := b.query(ctx, messages.StoreQuery{StoreRequest: messages.StoreRequest{Op: messages.OpDelete}, SessionID: info.ID, Before: before})
		if deleted += reply.Deleted; err != nil && !errors.Is(err, ErrSessionLocked) {
			return deleted, err
		}
	}
	return deleted, nil
}

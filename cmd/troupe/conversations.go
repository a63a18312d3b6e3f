package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/troupe/troupe/harness"
	"github.com/troupe/troupe/internal/disk"
	"github.com/troupe/troupe/internal/sessionlog"
	"github.com/troupe/troupe/messages"
	"github.com/troupe/troupe/store"
	"github.com/troupe/troupe/wire"
)

// conversations are the saved ones of a runtime.
type conversations struct {
	harness.Runner
	store store.Store // nil for dsh, whose logs only dsh can read
}

// inStore returns the conversations in s, with no runtime.
func inStore(s store.Store) *conversations {
	return &conversations{harness.NewRunner(storeBackend{s}, 1), s}
}

// A storeBackend serves only the calls that ask about stored conversations.
type storeBackend struct{ store store.Store }

func (b storeBackend) Call(ctx context.Context, call messages.Call) (messages.Outcome, error) {
	reply, err := sessionlog.Serve(ctx, b.store, call.Request.Prompt, *call.Request.Store)
	return messages.Outcome{Store: reply}, err
}

// has reports whether a conversation is saved, even if it is damaged or its first run has yet to begin.
// It does not wait for a turn to end.
func (c *conversations) has(ctx context.Context, id string) (bool, error) {
	if wire.CheckSessionID(id) != nil {
		return false, nil
	}
	if c.store == nil {
		history, err := c.Session(id).History(ctx)
		return len(history) > 0, err
	}
	switch log, err := c.store.Read(ctx, id); {
	case err == nil:
		return true, log.Close()
	case errors.Is(err, store.ErrDamaged):
		return true, nil
	case errors.Is(err, store.ErrNotFound):
		return store.HasRuns(ctx, c.store, id)
	default:
		return false, err
	}
}

// list returns the conversations whose ids begin with prefix, the latest first.
func (c *conversations) list(ctx context.Context, prefix string) (all []store.Info, err error) {
	const pageSize = 1000
	for cursor, more := "", true; more; more = cursor != "" {
		var page []store.Info
		if page, cursor, err = c.SessionsWithPrefix(ctx, prefix, cursor, pageSize); err != nil {
			return nil, err
		}
		all = append(all, page...)
	}
	slices.SortFunc(all, func(a, b store.Info) int { return cmp.Or(b.Updated.Compare(a.Updated), cmp.Compare(a.ID, b.ID)) })
	return all, nil
}

// latest returns the id of the conversation that was last updated, of those that work in dir.
func (c *conversations) latest(ctx context.Context, dir string) (string, error) {
	all, err := c.list(ctx, "")
	if err != nil {
		return "", err
	}
	dir = disk.Real(dir)
	for _, info := range all {
		if info.Workspace != "" && disk.Real(info.Workspace) == dir {
			return info.ID, nil
		}
	}
	return "", fmt.Errorf("no saved conversation works in %s: start one with --session", dir)
}

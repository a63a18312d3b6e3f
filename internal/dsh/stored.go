package dsh

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"strings"
	"time"

	"github.com/troupe/troupe/internal/driver"
	"github.com/troupe/troupe/internal/sessionlog"
	"github.com/troupe/troupe/messages"
	"github.com/troupe/troupe/store"
	"github.com/troupe/troupe/wire"
)

type storeParams struct {
	SessionID string `json:"sessionId,omitempty"`
	ForkID    string `json:"forkId,omitempty"`
	Before    int64  `json:"before,omitempty"`
}

// Stored implements [driver.Runtime], on the logs in dsh's home.
func (r *Runtime) Stored(ctx context.Context, query messages.StoreQuery) (reply messages.StoreReply, err error) {
	params := storeParams{SessionID: query.SessionID, ForkID: query.ForkID}
	if !query.Before.IsZero() {
		params.Before = query.Before.UnixMilli()
	}
	var result struct {
		Events   []wire.Event `json:"events"`
		Sessions []listed     `json:"sessions"`
		Deleted  bool         `json:"deleted"`
	}
	err = r.ask(ctx, "store/"+string(query.Op), params, &result)
	switch {
	case errors.Is(err, store.ErrNotFound) && query.Op == messages.OpHistory && !query.MustResume:
		return reply, nil
	case err != nil:
		return reply, cmp.Or(driver.UnsentCause(err), err)
	case query.Op == messages.OpList:
		reply.Page, reply.Next = page(result.Sessions, query.Cursor, query.Limit)
	case result.Deleted:
		reply.Deleted = 1
	}
	reply.History, err = sessionlog.Messages(result.Events)
	return reply, err
}

type listed struct {
	ID      string `json:"id"`
	Dir     string `json:"cwd"`
	Updated int64  `json:"updated"`
	Bytes   int64  `json:"bytes"`
}

// page returns the conversations whose ids follow the cursor.
func page(all []listed, cursor string, limit int) (page []store.Info, next string) {
	all = slices.DeleteFunc(all, func(s listed) bool { return s.ID <= cursor })
	slices.SortFunc(all, func(a, b listed) int { return strings.Compare(a.ID, b.ID) })
	if len(all) > limit {
		all, next = all[:limit], all[limit-1].ID
	}
	for _, s := range all {
		page = append(page, store.Info{ID: s.ID, Workspace: s.Dir, Updated: time.UnixMilli(s.Updated), Bytes: s.Bytes})
	}
	return page, next
}

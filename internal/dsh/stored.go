package dsh

import (
	"cmp"
	"context"
	"encoding/hex"
	"errors"
	"fmt"
	"math"
	"os"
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
	// From and To bound the events of the history that store/read gives.
	From int `json:"from"`
	To   int `json:"to"`
}

// historyPage is how many events are asked for at once.
const historyPage = 100

// Stored implements [driver.Runtime], on the logs in dsh's home.
func (r *Runtime) Stored(ctx context.Context, query messages.StoreQuery) (reply messages.StoreReply, err error) {
	switch query.Op {
	case messages.OpHistory:
		if reply.History, err = r.history(ctx, query.SessionID); errors.Is(err, store.ErrNotFound) && !query.MustResume {
			err = nil
		}
	case messages.OpList:
		reply.Page, reply.Next, err = r.list(ctx, query.Prefix, query.Cursor, query.Limit)
	case messages.OpForkBefore:
		return reply, driver.Unsupported("a fork before a message")
	case messages.OpImport:
		return reply, driver.Unsupported("an import")
	default:
		params := storeParams{SessionID: query.SessionID, ForkID: query.ForkID}
		if !query.Before.IsZero() {
			params.Before = query.Before.UnixMilli()
		}
		var result struct {
			Deleted bool `json:"deleted"`
		}
		if err = r.ask(ctx, "store/"+string(query.Op), params, &result); result.Deleted {
			reply.Deleted = 1
		}
	}
	return reply, cmp.Or(driver.UnsentCause(err), err)
}

// history asks for a page at a time, since one frame could pass the limit on its size, and so end the runtime.
func (r *Runtime) history(ctx context.Context, id string) ([]messages.Message, error) {
	var events []wire.Event
	for {
		var page struct {
			Events []wire.Event `json:"events"`
		}
		if err := r.ask(ctx, "store/read", storeParams{SessionID: id, From: len(events), To: len(events) + historyPage}, &page); err != nil {
			return nil, err
		}
		if events = append(events, page.Events...); len(page.Events) < historyPage {
			return sessionlog.Messages(events)
		}
	}
}

type listed struct {
	ID      string `json:"id"`
	Created int64  `json:"createdAt"`
	Bytes   int64  `json:"sizeBytes"`
	Path    string `json:"path"`
}

func (l listed) updated() time.Time {
	if info, err := os.Stat(l.Path); err == nil {
		return info.ModTime().Truncate(time.Millisecond)
	}
	return time.UnixMilli(l.Created) // a log in an older format has another name
}

// list returns a page of the conversations, in the order of their ids. A cursor is an id in hexadecimal.
func (r *Runtime) list(ctx context.Context, prefix, cursor string, limit int) (page []store.Info, next string, err error) {
	after, err := hex.DecodeString(cursor)
	if err != nil {
		return nil, "", fmt.Errorf("%w: the cursor is not one that a page gave", messages.ErrInvalid)
	}
	var all []listed
	if err := r.ask(ctx, "store/list", storeParams{}, &all); err != nil {
		return nil, "", err
	}
	all = slices.DeleteFunc(all, func(s listed) bool { return s.ID <= string(after) || !strings.HasPrefix(s.ID, prefix) })
	slices.SortFunc(all, func(a, b listed) int { return strings.Compare(a.ID, b.ID) })
	if len(all) > limit {
		all, next = all[:limit], hex.EncodeToString([]byte(all[limit-1].ID))
	}
	for _, s := range all {
		// Only the whole log says where a session has moved to. DeleteIdle, which asks for all, has no need of that.
		var recorded record
		if limit != math.MaxInt {
			if err := r.ask(ctx, "store/read", storeParams{SessionID: s.ID}, &recorded); err != nil && !errors.Is(err, messages.ErrSessionLost) {
				return nil, "", err
			}
		}
		page = append(page, store.Info{ID: s.ID, Workspace: recorded.Dir, Updated: s.updated(), Bytes: s.Bytes})
	}
	return page, next, nil
}

package storetest

import (
	"context"
	"crypto/rand"
	"errors"
	"maps"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/troupe/troupe/store"
)

type inbox struct {
	data     []byte
	revision string
	due      time.Time
}

func (r *replica) Send(_ context.Context, id string, data []byte) error {
	r.mu.Lock()
	defer r.mu.Unlock()
	if len(data) == 0 {
		return errors.New("empty")
	}
	in, ok := r.inboxes[id]
	if !ok || r.flaw == "sends to the back of the line" {
		in.due = time.Now()
	}
	if r.flaw == "keeps only the last Send" {
		in.data = nil
	}
	in.data, in.revision = append(in.data, data...), rand.Text()
	if r.flaw == "takes an inbox's size for its revision" {
		in.revision = strconv.Itoa(len(in.data))
	}
	r.inboxes[id] = in
	return nil
}

func (r *replica) Inbox(_ context.Context, id string) ([]byte, string, error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.inboxes[id].data, r.inboxes[id].revision, nil
}

func (r *replica) Settle(_ context.Context, id, revision string, state store.State) (bool, error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if in, ok := r.inboxes[id]; !ok || in.revision != revision && r.flaw != "settles any revision" {
		return false, nil
	}
	delete(r.inboxes, id)
	if state == store.Ready {
		r.inboxes[id] = inbox{revision: revision, due: time.Now()}
	}
	r.marked[id] = state == store.Suspended || r.marked[id] && r.flaw == "never removes the mark"
	return true, nil
}

func (r *replica) Claim(_ context.Context, limit int) (ids []string, err error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, id := range slices.SortedFunc(maps.Keys(r.inboxes), func(a, b string) int { return r.inboxes[a].due.Compare(r.inboxes[b].due) }) {
		in := r.inboxes[id]
		if len(ids) == limit || in.due.After(time.Now()) || len(r.queues[id]) > 0 && r.flaw != "claims what is held" {
			continue
		}
		switch in.due = time.Now().Add(2 * time.Second); r.flaw {
		case "forgets a claim":
			in.due = time.Now()
		case "claims for ever":
			in.due = time.Now().Add(time.Hour)
		}
		r.inboxes[id], ids = in, append(ids, id)
	}
	return ids, nil
}

func (r *replica) Stat(_ context.Context, ids []string) (all []store.Status, err error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, id := range ids {
		status := store.Status{Log: r.logs[id].Revision, Inbox: r.inboxes[id].revision, Suspended: r.marked[id]}
		if r.flaw == "gives no status of the log" {
			status.Log = ""
		}
		all = append(all, status)
	}
	return all, nil
}

func (r *replica) Suspended(_ context.Context, cursor string, limit int) (ids []string, next string, err error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	after, ok := strings.CutPrefix(cursor, "after ")
	if cursor != "" && !ok && r.flaw != "takes any cursor" {
		return nil, "", store.ErrBadCursor
	}
	ids = slices.DeleteFunc(slices.Sorted(maps.Keys(r.marked)), func(id string) bool { return id <= after || !r.marked[id] })
	if len(ids) > limit {
		return ids[:limit], "after " + ids[limit-1], nil
	}
	return ids, "", nil
}

// deleteRuns is the Queue's part of Delete.
func (w *writer) deleteRuns() {
	delete(w.marked, w.id)
	if w.hadInbox && w.flaw != "keeps a deleted log's inbox" || w.flaw == "deletes a new inbox" {
		delete(w.inboxes, w.id)
	}
}

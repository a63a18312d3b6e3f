package storetest

import (
	"bytes"
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"maps"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/troupe/troupe/store"
)

var errNoAnswer = errors.New("no answer")

// A memory is a store that keeps the contract but for its flaw, which may be empty.
type memory struct {
	flaw string

	mu      sync.Mutex
	logs    map[string]log
	queues  map[string][]*writer // the first holds the lock
	inboxes map[string]inbox
	marked  map[string]bool
}

type log struct {
	store.Info
	data []byte
}

func newMemory(flaw string) (open func() store.Store) {
	m := &memory{flaw: flaw, logs: map[string]log{}, queues: map[string][]*writer{}, inboxes: map[string]inbox{}, marked: map[string]bool{}}
	return func() store.Store { return &replica{memory: m} }
}

// leave takes w out of its queue, and gives the lock to whoever is then first.
func (m *memory) leave(w *writer) {
	queue := slices.DeleteFunc(m.queues[w.queue], func(other *writer) bool { return other == w })
	if m.queues[w.queue] = queue; len(queue) > 0 {
		queue[0].grant()
	}
}

func (m *memory) key(id string) string {
	if m.flaw == "ignores case" {
		return strings.ToLower(id)
	}
	return id
}

type replica struct {
	*memory
	disconnected, loseAck bool
}

func (r *replica) LoseAck() { r.loseAck = true }

func (r *replica) Disconnect() func() {
	r.disconnected = true
	return func() { r.disconnected = false }
}

func (r *replica) Pause() func() {
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, queue := range r.queues {
		if len(queue) > 0 && queue[0].replica == r && r.flaw != "keeps a dead holder's lock" {
			r.leave(queue[0])
		}
	}
	return func() {}
}

func (r *replica) Lock(ctx context.Context, id string) (store.Writer, error) {
	if r.disconnected {
		if r.flaw == "hangs without a server" {
			<-ctx.Done()
		}
		return nil, errNoAnswer
	}
	granted := make(chan struct{})
	w := &writer{replica: r, id: id, queue: id, grant: sync.OnceFunc(func() { close(granted) })}
	switch r.flaw {
	case "locks only its own replica":
		w.queue = fmt.Sprintf("%p %s", r, id)
	case "has one lock":
		w.queue = ""
	case "unlocks when the context ends":
		context.AfterFunc(ctx, func() { _ = w.Unlock(ctx) })
	case "never renews a lock":
		time.AfterFunc(5*time.Second, func() { _ = w.Unlock(ctx) })
	}
	r.mu.Lock()
	queue := r.queues[w.queue]
	place := len(queue)
	for r.flaw == "prefers the holder's replica" && place > 1 && queue[0].replica == r && queue[place-1].replica != r {
		place--
	}
	r.queues[w.queue] = slices.Insert(queue, place, w)
	r.queues[w.queue][0].grant()
	r.mu.Unlock()
	select {
	case <-granted:
		r.mu.Lock()
		defer r.mu.Unlock()
		_, w.hadInbox = r.inboxes[id]
		return w, nil
	case <-ctx.Done():
		if r.flaw != "waits for a waiter that left" {
			_ = w.Unlock(ctx)
		}
		return nil, ctx.Err()
	}
}

func (r *replica) Read(ctx context.Context, id string) (io.ReadCloser, error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	data := r.logs[r.key(id)].data
	switch {
	case r.disconnected && r.flaw != "takes an outage for a missing log":
		return nil, errNoAnswer
	case r.disconnected, len(data) == 0 && r.flaw != "reads a missing log as empty":
		return nil, store.ErrNotFound
	}
	offset := 0
	return io.NopCloser(readerFunc(func(p []byte) (int, error) {
		r.mu.Lock()
		defer r.mu.Unlock()
		if r.flaw == "reads on into the next log" {
			data = r.logs[id].data
		}
		if ctx.Err() != nil && r.flaw != "reads past its context" {
			return 0, ctx.Err()
		} else if offset >= len(data) {
			return 0, io.EOF
		}
		n := copy(p, data[offset:])
		offset += n
		return n, nil
	})), nil
}

func (r *replica) ReadFrom(ctx context.Context, id string, offset int64) (io.ReadCloser, error) {
	if r.flaw == "rounds an offset down" {
		offset -= offset % 512
	}
	log, err := store.ReadFrom(ctx, struct{ store.Store }{r}, id, offset)
	if errors.Is(err, io.EOF) && r.flaw == "reads from the end for an offset past it" {
		return io.NopCloser(strings.NewReader("")), nil
	}
	return log, err
}

type readerFunc func([]byte) (int, error)

func (f readerFunc) Read(p []byte) (int, error) { return f(p) }

func (r *replica) List(_ context.Context, cursor string, limit int) (page []store.Info, next string, err error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	after, ok := strings.CutPrefix(cursor, "after ")
	if r.disconnected {
		return nil, "", errNoAnswer
	} else if cursor != "" && !ok && r.flaw != "takes any cursor" {
		return nil, "", store.ErrBadCursor
	}
	for i, id := range slices.Sorted(maps.Keys(r.logs)) {
		position := id
		if r.flaw == "pages by offset" {
			position = fmt.Sprintf("%09d", i)
		}
		if position <= after || r.logs[id].Bytes == 0 && r.flaw != "lists deleted logs" {
			continue
		} else if len(page) == limit {
			return page, next, nil
		}
		page, next = append(page, r.logs[id].Info), "after "+position
	}
	return page, "", nil
}

type writer struct {
	*replica
	id, queue string
	grant     func()
	unacked   bool
	hadInbox  bool
}

func (w *writer) Info() store.Info {
	w.mu.Lock()
	defer w.mu.Unlock()
	return cmp.Or(w.logs[w.key(w.id)].Info, store.Info{ID: w.id})
}

func (w *writer) Append(_ context.Context, entry store.Entry) error {
	if w.unacked && w.flaw != "stores a retry twice" {
		w.unacked = false
		return nil
	}
	switch w.flaw {
	case "stores text":
		entry.Data = bytes.ToValidUTF8(entry.Data, []byte("?"))
	case "truncates at 10 MB":
		entry.Data = entry.Data[:min(len(entry.Data), 10e6)]
	case "keeps whole seconds":
		entry.Time = entry.Time.Truncate(time.Second)
	}
	add := func(l *log) {
		if w.flaw != "drops an entry that repeats" || !bytes.HasSuffix(l.data, entry.Data) {
			l.data = append(l.data, entry.Data...)
		}
		l.Updated, l.Workspace = entry.Time, entry.Workspace
	}
	if w.flaw == "appends in two steps" {
		_ = w.change(func(l *log) { l.data, entry.Data = append(l.data, entry.Data[0]), entry.Data[1:] })
		time.Sleep(10 * time.Millisecond)
	}
	if err := w.change(add); err != nil {
		return err
	}
	if w.unacked = w.loseAck; w.unacked {
		w.loseAck = false
		return errNoAnswer
	}
	return nil
}

func (w *writer) Delete(context.Context) error {
	return w.change(func(l *log) {
		w.deleteRuns()
		if l.data = nil; w.flaw != "keeps a deleted log's time" {
			l.Info = store.Info{}
		}
	})
}

func (w *writer) change(f func(*log)) error {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.disconnected {
		return errNoAnswer
	} else if !slices.Contains(w.queues[w.queue], w) && w.flaw != "does not fence" {
		return store.ErrLockLost
	}
	l := w.logs[w.key(w.id)]
	count, _ := strconv.Atoi(l.Revision)
	f(&l)
	l.ID, l.Bytes, l.Revision = w.id, int64(len(l.data)), rand.Text()
	if w.flaw == "counts revisions from one" {
		l.Revision = strconv.Itoa(count + 1)
	}
	w.logs[w.key(w.id)] = l
	return nil
}

func (w *writer) Unlock(context.Context) error {
	w.mu.Lock()
	defer w.mu.Unlock()
	if queue := w.queues[w.queue]; w.flaw == "unlocks whoever holds" && len(queue) > 0 && !slices.Contains(queue, w) {
		w.leave(queue[0])
	}
	w.leave(w)
	return nil
}

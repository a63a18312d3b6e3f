package submitted_test

import (
	"bytes"
	"context"
	"errors"
	"io"
	"maps"
	"slices"
	"strconv"
	"sync"
	"time"

	"github.com/troupe/troupe/store"
)

const (
	lease      = 5 * time.Second // for which a dead replica keeps its locks
	claimLasts = 2 * time.Second
)

// A database holds conversations in memory, so that it runs on a simulated clock.
type database struct {
	mu       sync.Mutex
	rows     map[string]*row
	revision int
}

type row struct {
	store.Info
	log, inbox                []byte
	appends, locks, bytesRead int
	inboxRevision             string
	due                       time.Time // when it may be claimed
	suspended                 bool
	holder                    *writer
}

// with calls f with a conversation's row, while nobody else uses the database.
func (d *database) with(id string, f func(*row)) {
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.rows[id] == nil {
		d.rows[id] = &row{Info: store.Info{ID: id}}
	}
	f(d.rows[id])
}

func (d *database) row(id string) (copied row) {
	d.with(id, func(r *row) { copied = *r })
	return copied
}

func (d *database) nextRevision() string {
	d.revision++
	return strconv.Itoa(d.revision)
}

// A connection is one replica's [store.Queue].
type connection struct {
	*database
	// onAppend, if set, is called in place of each append.
	onAppend func(appendIt func() error) error
	dead     bool // guarded by mu
}

// cut is the replica's death or freeze, as the store sees it.
func (c *connection) cut() {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.dead = true
	for _, r := range c.rows {
		if w := r.holder; w != nil && w.connection == c {
			time.AfterFunc(lease, w.free)
		}
	}
}

func (c *connection) use(id string, f func(*row)) (err error) {
	c.with(id, func(r *row) {
		if c.dead {
			err = store.ErrLockLost
		} else {
			f(r)
		}
	})
	return err
}

func (c *connection) Lock(ctx context.Context, id string) (store.Writer, error) {
	w := &writer{connection: c, id: id, freed: make(chan struct{})}
	for {
		var holder *writer
		err := c.use(id, func(r *row) {
			if holder = r.holder; holder == nil {
				r.holder = w
				r.locks++
			}
		})
		if err != nil || holder == nil {
			return w, err
		}
		select {
		case <-holder.freed:
		case <-ctx.Done():
			return nil, ctx.Err()
		}
	}
}

func (c *connection) Read(ctx context.Context, id string) (io.ReadCloser, error) {
	return c.ReadFrom(ctx, id, 0)
}

func (c *connection) ReadFrom(_ context.Context, id string, offset int64) (io.ReadCloser, error) {
	var log []byte
	err := c.use(id, func(r *row) {
		if offset <= int64(len(r.log)) {
			log = r.log[offset:]
			r.bytesRead += len(log)
		}
	})
	if err == nil && log == nil {
		err = store.ErrNotFound
	}
	return io.NopCloser(bytes.NewReader(log)), err
}

// find returns the ids of the rows that match, in order.
func (c *connection) find(matches func(*row) bool) []string {
	c.mu.Lock()
	defer c.mu.Unlock()
	return slices.DeleteFunc(slices.Sorted(maps.Keys(c.rows)), func(id string) bool { return c.dead || !matches(c.rows[id]) })
}

// List has a single page, and so has Suspended.
func (c *connection) List(context.Context, string, int) (page []store.Info, next string, err error) {
	for _, id := range c.find((*row).Exists) {
		page = append(page, c.row(id).Info)
	}
	return page, "", nil
}

func (c *connection) Suspended(context.Context, string, int) (ids []string, next string, err error) {
	return c.find(func(r *row) bool { return r.suspended }), "", nil
}

func (c *connection) Claim(_ context.Context, limit int) ([]string, error) {
	return c.find(func(r *row) bool {
		if limit == 0 || r.inboxRevision == "" || r.holder != nil || r.due.After(time.Now()) {
			return false
		}
		r.due, limit = time.Now().Add(claimLasts), limit-1
		return true
	}), nil
}

func (c *connection) Send(_ context.Context, id string, data []byte) error {
	return c.use(id, func(r *row) { r.inbox, r.inboxRevision = append(r.inbox, data...), c.nextRevision() })
}

func (c *connection) Inbox(_ context.Context, id string) (data []byte, revision string, err error) {
	err = c.use(id, func(r *row) { data, revision = r.inbox, r.inboxRevision })
	return data, revision, err
}

func (c *connection) Settle(_ context.Context, id, revision string, state store.State) (settled bool, err error) {
	err = c.use(id, func(r *row) {
		if settled = revision != "" && revision == r.inboxRevision; !settled {
			return
		}
		if r.inbox, r.suspended = nil, state == store.Suspended; state != store.Ready {
			r.inboxRevision = ""
		}
	})
	return settled, err
}

func (c *connection) Stat(_ context.Context, ids []string) (all []store.Status, err error) {
	for _, id := range ids {
		err = errors.Join(err, c.use(id, func(r *row) {
			all = append(all, store.Status{Log: r.Revision, Inbox: r.inboxRevision, Suspended: r.suspended})
		}))
	}
	return all, err
}

type writer struct {
	*connection
	id    string
	freed chan struct{}
}

func (w *writer) Info() store.Info { return w.row(w.id).Info }

func (w *writer) Append(_ context.Context, entry store.Entry) error {
	appendIt := func() error {
		return w.use(w.id, func(r *row) {
			r.log, r.appends = append(r.log, entry.Data...), r.appends+1
			r.Info = store.Info{ID: w.id, Workspace: entry.Workspace, Updated: entry.Time, Bytes: int64(len(r.log)), Revision: w.nextRevision()}
		})
	}
	if w.onAppend != nil {
		return w.onAppend(appendIt)
	}
	return appendIt()
}

func (w *writer) Delete(context.Context) error {
	return w.use(w.id, func(r *row) { *r = row{Info: store.Info{ID: w.id, Revision: w.nextRevision()}, holder: w} })
}

func (w *writer) Unlock(context.Context) error {
	err := w.use(w.id, func(*row) {})
	if err == nil {
		w.free()
	}
	return err
}

func (w *writer) free() {
	w.with(w.id, func(r *row) {
		if r.holder == w {
			r.holder = nil
			close(w.freed)
		}
	})
}

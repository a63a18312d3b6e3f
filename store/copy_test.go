package store_test

import (
	"context"
	"errors"
	"fmt"
	"io"
	"strconv"
	"strings"
	"testing"
	"testing/iotest"
	"time"

	"github.com/troupe/troupe/internal/must"
	"github.com/troupe/troupe/store"
)

func TestCopy(t *testing.T) {
	from, to := newSite(t), newSite(t)
	from.write("c", "one\n")
	from.with("c", func(w store.Writer) error {
		return w.Append(from.ctx, store.Entry{Data: []byte("two\n"), Time: time.UnixMilli(1_000_000_000_001), Workspace: "/last"})
	})
	to.with("c", func(w store.Writer) error { return w.Delete(to.ctx) }) // a deleted one is not in the way
	must.OK(t, store.Copy(to.ctx, to, from, "c"))

	must.Equal(t, to.read("c"), "one\ntwo\n")
	must.Equal(t, from.read("c"), "one\ntwo\n")
	got, want := to.info("c"), from.info("c")
	got.Revision = want.Revision
	must.Equal(t, got, want)
}

func TestCopyReplacesNothing(t *testing.T) {
	from, to := newSite(t), newSite(t)
	from.write("c", "from\n")
	must.Is(t, store.Copy(to.ctx, damagedStore{to}, from, "c"), store.ErrExists)
	to.write("c", "to\n")
	must.Is(t, store.Copy(to.ctx, to, from, "c"), store.ErrExists)
	must.Is(t, store.Copy(to.ctx, to, to, "c"), store.ErrExists)
	must.Equal(t, to.read("c"), "to\n")
}

func TestCopyThatFailsWritesNothing(t *testing.T) {
	from, to := newSite(t), newSite(t)
	must.Is(t, store.Copy(to.ctx, to, from, "c"), store.ErrNotFound)

	from.write("c", "one\n")
	must.Is(t, store.Copy(to.ctx, to, damagedStore{from}, "c"), store.ErrDamaged)

	from.lock("c") // a turn is in progress
	ctx, cancel := context.WithTimeout(to.ctx, 50*time.Millisecond)
	defer cancel()
	must.Is(t, store.Copy(ctx, to, from, "c"), context.DeadlineExceeded)
	must.Equal(t, len(to.list()), 0)
}

func TestWithLockUnlocksAfterItsContextEnds(t *testing.T) {
	s := newSite(t)
	ctx, cancel := context.WithCancel(s.ctx)
	defer cancel()
	must.Is(t, store.WithLock(ctx, s, "freed", func(store.Writer) error {
		cancel()
		return ctx.Err()
	}), context.Canceled)
	s.reopen().write("freed", "one\n")
}

func TestAll(t *testing.T) {
	pages := pagedStore{pages: [][]store.Info{{{ID: "a"}, {ID: "b"}}, {}, {{ID: "c"}}}}
	all := func() (seen []string) {
		for info, err := range store.All(t.Context(), pages) {
			seen = append(seen, fmt.Sprintf("%s:%v", info.ID, err))
		}
		return seen
	}
	must.Equal(t, strings.Join(all(), " "), "a:<nil> b:<nil> c:<nil>")
	pages.lastErr = errors.New("down")
	must.Equal(t, strings.Join(all(), " "), "a:<nil> b:<nil> :down")
	for range store.All(t.Context(), pages) {
		break // which panics if All goes on
	}
}

// A pagedStore lists fixed pages.
type pagedStore struct {
	store.Store
	pages   [][]store.Info
	lastErr error
}

func (s pagedStore) List(_ context.Context, cursor string, _ int) ([]store.Info, string, error) {
	n, _ := strconv.Atoi(cursor)
	if n == len(s.pages)-1 {
		return s.pages[n], "", s.lastErr
	}
	return s.pages[n], strconv.Itoa(n + 1), nil
}

// In a damagedStore, reading each log fails partway.
type damagedStore struct{ store.Store }

func (damagedStore) Read(context.Context, string) (io.ReadCloser, error) {
	return io.NopCloser(io.MultiReader(strings.NewReader("on"), iotest.ErrReader(store.ErrDamaged))), nil
}

func (s damagedStore) Lock(ctx context.Context, id string) (store.Writer, error) {
	w, err := s.Store.Lock(ctx, id)
	return damagedWriter{w}, err
}

type damagedWriter struct{ store.Writer }

func (damagedWriter) Info() store.Info { return store.Info{Damaged: true} }

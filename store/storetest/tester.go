package storetest

import (
	"bytes"
	"context"
	"errors"
	"io"
	"math/rand/v2"
	"testing"
	"time"

	"github.com/troupe/troupe/store"
)

const (
	// patience is the contract's "a few seconds", with room for a busy machine.
	patience = 20 * time.Second
	// moment is how long a check watches for something that must not happen.
	moment = 200 * time.Millisecond
	// checkTimeout turns a hang into a failure.
	checkTimeout = 3 * time.Minute
)

// A tester is one check's store and assertions. Only the check's own goroutine may call its methods.
type tester struct {
	testing.TB
	ctx    context.Context
	create func() (open func() store.Store)
	open   func() store.Store
}

func newTester(t testing.TB, create func() func() store.Store) *tester {
	open := create()
	ctx, cancel := context.WithTimeout(t.Context(), checkTimeout)
	t.Cleanup(cancel)
	return &tester{TB: t, ctx: ctx, create: create, open: open}
}

func (t *tester) ok(what string, err error) {
	t.Helper()
	if err != nil {
		t.Fatalf("%s: %v", what, err)
	}
}

func (t *tester) is(what string, err, want error) {
	t.Helper()
	if !errors.Is(err, want) {
		t.Fatalf("%s: got the error %v, want %q", what, err, want)
	}
}

// lock takes a conversation until Unlock or the end of the check.
func (t *tester) lock(s store.Store, id string) store.Writer {
	t.Helper()
	ctx, cancel := context.WithTimeout(t.ctx, patience)
	defer cancel()
	w, err := s.Lock(ctx, id)
	t.ok("Lock of "+id, err)
	t.Cleanup(func() { _ = w.Unlock(context.WithoutCancel(t.ctx)) })
	return w
}

func (t *tester) unlock(w store.Writer) {
	t.Helper()
	t.ok("Unlock", w.Unlock(t.ctx))
}

func (t *tester) append(w store.Writer, data string) {
	t.Helper()
	t.ok("Append", w.Append(t.ctx, entry(data)))
}

// write appends to a conversation that the check does not hold.
func (t *tester) write(s store.Store, id, data string) {
	t.Helper()
	t.ok("writing "+id, store.WithLock(t.ctx, s, id, func(w store.Writer) error { return w.Append(t.ctx, entry(data)) }))
}

// remove deletes a conversation that the check does not hold.
func (t *tester) remove(s store.Store, id string) {
	t.Helper()
	t.ok("deleting "+id, store.WithLock(t.ctx, s, id, func(w store.Writer) error { return w.Delete(t.ctx) }))
}

// info describes a conversation that the check does not hold.
func (t *tester) info(s store.Store, id string) store.Info {
	t.Helper()
	w := t.lock(s, id)
	defer t.unlock(w)
	return w.Info()
}

func (t *tester) list(s store.Store) (all []store.Info) {
	t.Helper()
	for info, err := range store.All(t.ctx, s) {
		t.ok("List", err)
		all = append(all, info)
	}
	return all
}

func (t *tester) wantLog(s store.Store, id, want string) {
	t.Helper()
	got, err := read(t.ctx, s, id)
	t.ok("Read of "+id, err)
	if got != want {
		t.Fatalf("the log of %q is %.80q (%d bytes), want %.80q (%d bytes)", id, got, len(got), want, len(want))
	}
}

// wantEmpty fails if s lists anything, or has a log for id.
func (t *tester) wantEmpty(s store.Store, id string) {
	t.Helper()
	_, err := read(t.ctx, s, id)
	t.is("Read without a log", err, store.ErrNotFound)
	if all := t.list(s); len(all) > 0 {
		t.Fatalf("a store without logs lists %+v", all)
	}
}

func (t *tester) wantInfo(what string, got, want store.Info) {
	t.Helper()
	got.Updated, want.Updated = got.Updated.UTC().Truncate(time.Millisecond), want.Updated.UTC().Truncate(time.Millisecond)
	if got != want {
		t.Fatalf("%s: got %+v, want %+v", what, got, want)
	}
}

// wantHeld fails unless a Lock waits until its context ends.
func (t *tester) wantHeld(s store.Store, id string, wait time.Duration) {
	t.Helper()
	ctx, cancel := context.WithTimeout(t.ctx, wait)
	defer cancel()
	t.is("Lock of a conversation that is held", lockOnce(ctx, s, id), context.DeadlineExceeded)
}

func lockOnce(ctx context.Context, s store.Store, id string) error {
	return store.WithLock(ctx, s, id, func(store.Writer) error { return nil })
}

func read(ctx context.Context, s store.Store, id string) (string, error) {
	log, err := s.Read(ctx, id)
	if err != nil {
		return "", err
	}
	var data bytes.Buffer
	_, err = io.Copy(&data, log)
	return data.String(), errors.Join(err, log.Close())
}

func entry(data string) store.Entry {
	return store.Entry{Data: []byte(data), Time: time.UnixMilli(1_800_000_000_123), Workspace: "/srv/app"}
}

// noise returns bytes that neither repeat nor compress.
func noise(size int) string {
	data := make([]byte, size)
	_, _ = rand.NewChaCha8([32]byte{byte(size), byte(size >> 8), byte(size >> 16)}).Read(data)
	return string(data)
}

// inParallel calls f(0) to f(n-1) at once, and waits for them all.
func inParallel(n int, f func(i int) error) error {
	errs := make(chan error)
	for i := range n {
		go func() { errs <- f(i) }()
	}
	var all error
	for range n {
		all = errors.Join(all, <-errs)
	}
	return all
}

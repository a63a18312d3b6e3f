package storetest

import (
	"context"
	"errors"
	"fmt"
	"reflect"
	"sync"
	"time"

	"github.com/troupe/troupe/store"
)

func lostAck(t *tester) {
	a, b := t.open(), t.open()
	loser := need[AckLoser](t, a)
	w, want := t.lock(a, "c"), ""
	for _, data := range []string{"first", "same", "same", noise(3 << 20)} {
		loser.LoseAck()
		if err := w.Append(t.ctx, entry(data)); err != nil {
			t.ok("Append whose acknowledgement is lost", wantTemporary(err))
			t.retry("the same Append again", func() error { return w.Append(t.ctx, entry(data)) })
		}
		want += data
		t.wantLog(b, "c", want)
	}
	info := w.Info()
	t.unlock(w)
	t.wantInfo("Info after the retries", t.info(b, "c"), info)

	// The caller may also give up, and the next Writer then finds the entry.
	w = t.lock(a, "c")
	loser.LoseAck()
	_ = w.Append(t.ctx, entry("given up"))
	_ = w.Unlock(t.ctx)
	w = t.lock(a, "c")
	if w.Info().Revision == info.Revision {
		t.Fatalf("an Append whose acknowledgement was lost did not change the Revision")
	}
	t.append(w, "next")
	t.wantLog(b, "c", want+"given up"+"next")
}

func fencing(t *tester) {
	a, b := t.open(), t.open()
	pauser := need[Pauser](t, a)
	// Each id says what its next holder does.
	ids := []string{"holds", "writes", "unlocks", "deletes", "finds no log"}
	old := map[string]store.Writer{}
	for _, id := range ids {
		if old[id] = t.lock(a, id); id != "finds no log" {
			t.append(old[id], "old")
		}
	}
	resume := sync.OnceFunc(pauser.Pause())
	defer resume()
	holder := t.lock(b, "holds")
	writer := t.lock(b, "writes")
	t.append(writer, "new")
	t.unlock(writer)
	t.unlock(t.lock(b, "unlocks"))
	t.remove(b, "deletes")
	t.unlock(t.lock(b, "finds no log"))
	resume()

	for _, id := range ids {
		err := t.retryTemporary(func() error { return old[id].Append(t.ctx, entry("late")) })
		t.is("Append by a paused holder, whose successor "+id, err, store.ErrLockLost)
		err = t.retryTemporary(func() error { return old[id].Delete(t.ctx) })
		t.is("Delete by a paused holder, whose successor "+id, err, store.ErrLockLost)
		_ = old[id].Unlock(t.ctx)
	}
	t.wantHeld(a, "holds", moment)
	t.append(holder, "new")
	t.wantLog(b, "holds", "oldnew")
	t.wantLog(b, "writes", "oldnew")
	t.wantLog(b, "unlocks", "old")
	t.wantIDs(t.list(b), ids[:3])
	t.write(a, "writes", "again")
	t.wantLog(b, "writes", "oldnewagain")
}

func outage(t *tester) {
	a, b := t.open(), t.open()
	disconnecter := need[Disconnecter](t, a)
	appending, deleting, unlocking := t.lock(a, "append"), t.lock(a, "delete"), t.lock(a, "unlock")
	t.append(appending, "one")
	reconnect := sync.OnceFunc(disconnecter.Disconnect())
	defer reconnect()

	ctx, cancel := context.WithTimeout(t.ctx, patience)
	defer cancel()
	calls := []struct {
		name string
		call func() error
	}{
		{"Lock", func() error { return wantTemporary(lockOnce(ctx, a, "lock")) }},
		{"Read", func() error { _, err := read(ctx, a, "append"); return wantTemporary(err) }},
		{"List", func() error { _, _, err := a.List(ctx, "", 1); return wantTemporary(err) }},
		{"Append", func() error { return wantTemporary(appending.Append(ctx, entry("two"))) }},
		{"Delete", func() error { return wantTemporary(deleting.Delete(ctx)) }},
		{"Unlock", func() error { _ = unlocking.Unlock(ctx); return nil }},
	}
	t.ok("without a server", inParallel(len(calls), func(i int) error {
		if err := calls[i].call(); ctx.Err() != nil {
			return fmt.Errorf("%s waited for %v", calls[i].name, patience)
		} else if err != nil {
			return fmt.Errorf("%s: %w", calls[i].name, err)
		}
		return nil
	}))
	reconnect()

	t.retry("the same Append again", func() error { return appending.Append(t.ctx, entry("two")) })
	t.wantLog(b, "append", "onetwo")
	t.unlock(t.lock(b, "unlock"))
	t.unlock(t.lock(b, "lock"))
	t.retry("Lock", func() error { return lockOnce(t.ctx, a, "unlock") })
}

// need skips the check unless s is a T.
func need[T any](t *tester, s store.Store) T {
	t.Helper()
	faults, ok := s.(T)
	if !ok {
		t.Skipf("%T is not a %v", s, reflect.TypeFor[T]())
	}
	return faults
}

// isTemporary reports whether err tells its caller to try again.
func isTemporary(err error) bool {
	return err != nil && !errors.Is(err, store.ErrNotFound) && !errors.Is(err, store.ErrDamaged) &&
		!errors.Is(err, store.ErrBadCursor) && !errors.Is(err, store.ErrLockLost)
}

func wantTemporary(err error) error {
	if !isTemporary(err) {
		return fmt.Errorf("got the error %v, want one that is temporary", err) //nolint:errorlint // it may be nil
	}
	return nil
}

// retryTemporary calls f again, for a few seconds, while its error is temporary.
func (t *tester) retryTemporary(f func() error) error {
	for deadline := time.Now().Add(patience); ; time.Sleep(moment) {
		if err := f(); !isTemporary(err) || time.Now().After(deadline) {
			return err
		}
	}
}

func (t *tester) retry(what string, f func() error) {
	t.Helper()
	t.ok(what, t.retryTemporary(f))
}

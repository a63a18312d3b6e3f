package storetest

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/troupe/troupe/store"
)

func mutualExclusion(t *tester) {
	const racers, turns = 6, 10
	replicas := []store.Store{t.open(), t.open(), t.open()}
	line := func(n int64) string { return fmt.Sprintf("%03d\n", n) }
	var holders atomic.Int32
	takeTurn := func(w store.Writer) error {
		defer holders.Add(-1)
		if holders.Add(1) > 1 {
			return errors.New("two Writers hold the lock")
		}
		time.Sleep(time.Millisecond)
		return w.Append(t.ctx, entry(line(w.Info().Bytes/4)))
	}
	t.ok("racing turns", inParallel(racers, func(i int) error {
		for range turns {
			if err := store.WithLock(t.ctx, replicas[i%len(replicas)], "c", takeTurn); err != nil {
				return err
			}
		}
		return nil
	}))
	var want strings.Builder
	for n := range int64(racers * turns) {
		want.WriteString(line(n))
	}
	t.wantLog(replicas[0], "c", want.String())
}

func locksAreIndependent(t *tester) {
	replicas := []store.Store{t.open(), t.open()}
	var writers []store.Writer
	for i := range 50 {
		writers = append(writers, t.lock(replicas[i%2], fmt.Sprint("c", i)), t.lock(replicas[i%2], fmt.Sprint("C", i)))
	}
	for _, w := range writers {
		t.append(w, "one")
	}
}

func waiterContext(t *tester) {
	a, b := t.open(), t.open()
	w := t.lock(a, "c")
	for _, s := range []store.Store{a, b} {
		t.wantHeld(s, "c", moment)
		ctx, cancel := context.WithCancel(t.ctx)
		time.AfterFunc(moment, cancel)
		t.is("Lock that is cancelled", lockOnce(ctx, s, "c"), context.Canceled)
	}
	t.append(w, "still held")
	t.unlock(w)
	// Those that gave up are not waited for.
	for _, s := range []store.Store{t.open(), a, b} {
		t.unlock(t.lock(s, "c"))
	}
}

func lockOutlivesContext(t *tester) {
	ctx, cancel := context.WithCancel(t.ctx)
	w, err := t.open().Lock(ctx, "c")
	cancel()
	t.ok("Lock", err)
	defer t.unlock(w)
	t.wantHeld(t.open(), "c", moment)
	t.append(w, "still held")
}

func noStarvation(t *tester) {
	busy, other := t.open(), t.open()
	for _, loops := range []int{1, 3} {
		withLockLoops(t, busy, loops, func() {
			for _, s := range []store.Store{other, busy, other} {
				t.unlock(t.lock(s, "c"))
			}
		})
	}
}

// withLockLoops calls f while n goroutines keep taking a conversation.
func withLockLoops(t *tester, s store.Store, n int, f func()) {
	var done atomic.Bool
	started := make(chan struct{})
	start := sync.OnceFunc(func() { close(started) })
	result := make(chan error)
	go func() {
		result <- inParallel(n, func(int) (err error) {
			defer start()
			for err == nil && !done.Load() {
				err = store.WithLock(t.ctx, s, "c", func(store.Writer) error {
					start()
					time.Sleep(20 * time.Millisecond)
					return nil
				})
			}
			return err
		})
	}()
	defer func() {
		done.Store(true)
		t.ok("locking in a loop", <-result)
	}()
	<-started
	f()
}

func afterUnlock(t *tester) {
	a, b := t.open(), t.open()
	old := t.lock(a, "c")
	t.append(old, "one")
	t.unlock(old)
	useOld := func() {
		t.is("Append after Unlock", old.Append(t.ctx, entry("late")), store.ErrLockLost)
		t.is("Delete after Unlock", old.Delete(t.ctx), store.ErrLockLost)
		t.unlock(old)
	}
	useOld()
	for _, s := range []store.Store{a, b} {
		w := t.lock(s, "c")
		useOld()
		t.wantHeld(a, "c", moment)
		t.wantHeld(b, "c", moment)
		t.append(w, "+")
		t.unlock(w)
	}
	t.wantLog(b, "c", "one++")
}

// A holder that is alive keeps its lock for longer than a dead one would, though it writes nothing.
func lockLasts(t *tester) {
	w := t.lock(t.open(), "c")
	t.wantHeld(t.open(), "c", 8*time.Second)
	t.append(w, "still held")
}

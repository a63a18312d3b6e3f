package postgres

import (
	"context"
	"errors"
	"testing"
	"time"

	"github.com/troupe/troupe/internal/must"
	"github.com/troupe/troupe/internal/pgtest"
)

func TestServerCrashes(t *testing.T) {
	t.Parallel()
	// With these, a crash loses every commit that did not wait for the disk.
	server := pgtest.Start(t, "synchronous_commit=off", "wal_writer_delay=10s")
	s, idle, ctx := open(t, server.URL()), open(t, server.URL()), must.Context(t)
	crash := func() {
		must.OK(t, server.Kill())
		_, err := s.Lock(ctx, "other")
		must.True(t, err != nil, "Lock fails")
		must.OK(t, server.Start())
	}
	w := lock(t, s, "c")
	crash()
	must.OK(t, w.Append(ctx, entry("one")))
	crash()
	must.Equal(t, read(t, idle, "c"), "one") // whose connections are all dead
	must.OK(t, w.Delete(ctx))
	crash()
	must.OK(t, w.Append(ctx, entry("two")))
	must.OK(t, w.Unlock(ctx))
	crash()
	write(t, idle, "c", "three")
	must.Equal(t, read(t, s, "c"), "twothree")
}

func TestServerIsPaused(t *testing.T) {
	t.Parallel()
	server := pgtest.Start(t)
	s, closing, ctx := open(t, server.URL()), open(t, server.URL()), must.Context(t)
	w := lock(t, s, "c")
	must.OK(t, server.Pause())
	start := time.Now()

	calls := []func() error{
		func() error { return w.Append(ctx, entry("one")) },
		func() error { _, err := Open(ctx, server.URL()); return err },
		func() error { _, err := closing.Read(ctx, "c"); return errors.Join(err, closing.Close()) },
	}
	for range 20 {
		calls = append(calls, func() error { _, err := s.Lock(ctx, "c"); return err })
	}
	failed := make(chan error, len(calls))
	for _, call := range calls {
		go func() { failed <- call() }()
	}
	for range calls {
		err := must.Receive(t, failed)
		must.Is(t, err, errNoAnswer)
		must.True(t, !errors.Is(err, context.DeadlineExceeded), "the caller's context is not blamed")
	}
	must.True(t, time.Since(start) < 2*timeout, "the calls wait together, not for %v", time.Since(start))

	must.OK(t, server.Resume())
	must.OK(t, w.Append(ctx, entry("one")))
	must.Equal(t, read(t, s, "c"), "one")
}

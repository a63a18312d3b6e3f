package postgres

import (
	"context"
	"io"
	"io/fs"
	"strings"
	"testing"

	"github.com/troupe/troupe/internal/must"
	"github.com/troupe/troupe/internal/pgtest"
	"github.com/troupe/troupe/store"
)

// failAppends makes the last step of each append fail, until the returned function is called.
func failAppends(t *testing.T, url string) (restore func()) {
	pgtest.Exec(t, url, `ALTER TABLE troupe_conversations ADD CONSTRAINT failing CHECK (bytes < 100) NOT VALID`)
	return func() { pgtest.Exec(t, url, `ALTER TABLE troupe_conversations DROP CONSTRAINT failing`) }
}

func TestEntryOfOver100MB(t *testing.T) {
	s := open(t, pgtest.Database(t))
	data := strings.Repeat("0123456789a", 10<<20)
	write(t, s, "c", data)
	must.True(t, read(t, s, "c") == data, "the log is the entry")
}

func TestLogOfManyEntries(t *testing.T) {
	url := pgtest.Database(t)
	s := open(t, url)
	write(t, s, "c", "0,")
	want := pgtest.Exec(t, url, `
		INSERT INTO troupe_chunks SELECT 'c', n, (n || ',')::bytea FROM generate_series(1, 4999) n;
		UPDATE troupe_conversations SET chunks = 5000;
		SELECT string_agg(n || ',', '') FROM generate_series(0, 4999) n`)
	must.Equal(t, read(t, s, "c"), want)
}

func TestUnfinishedAppendIsNeverSeen(t *testing.T) {
	url, ctx := pgtest.Database(t), must.Context(t)
	s := open(t, url)
	write(t, s, "old", "one")
	restore := failAppends(t, url)
	for _, id := range []string{"old", "new"} {
		w := lock(t, s, id)
		must.Contain(t, w.Append(ctx, entry(strings.Repeat("x", 3*chunkSize+1))).Error(), "failing")
		must.OK(t, w.Unlock(ctx))
	}
	restore()
	must.Equal(t, rowCounts(t, url), "2 conversations, 7 chunks, 0 locks")
	must.Equal(t, read(t, s, "old"), "one")
	_, err := s.Read(ctx, "new")
	must.Is(t, err, store.ErrNotFound)
	must.Equal(t, lock(t, s, "new").Info(), store.Info{ID: "new"})

	write(t, s, "old", "two")
	must.Equal(t, read(t, s, "old"), "onetwo")
}

func TestAppendThatArrivesLateDoesNothing(t *testing.T) {
	r, ctx := openReplica(t, pgtest.Database(t)), must.Context(t)
	w := lock(t, r, "c")
	r.delay.Store(true)
	must.OK(t, w.Append(ctx, entry("one")))
	must.OK(t, w.Append(ctx, entry("two")))
	must.Receive(t, r.delayed)()
	must.Equal(t, read(t, r, "c"), "onetwo")
	must.OK(t, w.Append(ctx, entry("three")))
}

func TestCallerRepeatsAnAppendThatWasStored(t *testing.T) {
	s, ctx := open(t, pgtest.Database(t)), must.Context(t)
	w := lock(t, s, "c").(*writer)
	var want strings.Builder
	for _, data := range []string{strings.Repeat("x", chunkSize+1), "small"} {
		unacknowledged := *w
		must.OK(t, unacknowledged.Append(ctx, entry(data)))
		must.Is(t, w.Append(ctx, entry("another entry")), store.ErrLockLost)
		must.OK(t, w.Append(ctx, entry(data)))
		want.WriteString(data)
		must.Equal(t, read(t, s, "c"), want.String())
	}
}

func TestHalfSentAppendBlocksNobody(t *testing.T) {
	for name, missing := range map[string]int64{"in its data": 1000, "before its commit": 20} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			url := pgtest.Database(t)
			if missing < 100 && pgtest.Exec(t, url, `SELECT current_setting('transaction_timeout', true)`) == "" {
				t.Skip("needs Postgres 17")
			}
			r, other := openReplica(t, url), open(t, url)
			w := lock(t, r, "c")
			r.cutTail.Store(missing)
			failed := make(chan error)
			go func() { failed <- w.Append(t.Context(), entry(strings.Repeat("x", 2000))) }()
			must.Receive(t, r.cut)
			defer r.Disconnect()()
			must.Is(t, must.Receive(t, failed), errNoAnswer)
			write(t, other, "c", "next")
			must.Equal(t, read(t, other, "c"), "next")
		})
	}
}

func TestRowsRemovedByHand(t *testing.T) {
	url, ctx := pgtest.Database(t), must.Context(t)
	s := open(t, url)
	for _, number := range []string{"0", "1", "2"} {
		for range 3 {
			write(t, s, "c", "entry")
		}
		pgtest.Exec(t, url, `DELETE FROM troupe_chunks WHERE number = `+number)
		_, err := tryRead(ctx, s, "c")
		must.Is(t, err, store.ErrDamaged)
		must.OK(t, store.WithLock(ctx, s, "c", func(w store.Writer) error { return w.Delete(ctx) }))
	}

	w := lock(t, s, "c")
	must.OK(t, w.Append(ctx, entry("one")))
	pgtest.Exec(t, url, `DELETE FROM troupe_conversations`)
	must.Is(t, w.Append(ctx, entry("two")), store.ErrLockLost)
}

func TestOpenReadersKeepNoConnection(t *testing.T) {
	s, ctx := open(t, pgtest.Database(t)+"&pool_max_conns=1"), must.Context(t)
	data := strings.Repeat("x", fetchBytes+1)
	write(t, s, "c", data)
	early, late := must.Get(s.Read(ctx, "c")), must.Get(s.Read(ctx, "c"))
	write(t, s, "c", "after the Read")
	must.Equal(t, string(must.Get(io.ReadAll(early))), data)
	must.OK(t, early.Close())
	_, err := early.Read(nil)
	must.Is(t, err, fs.ErrClosed)

	must.OK(t, store.WithLock(ctx, s, "c", func(w store.Writer) error { return w.Delete(ctx) }))
	write(t, s, "c", data)
	_, err = io.ReadAll(late)
	must.Is(t, err, store.ErrNotFound)
}

func TestSweep(t *testing.T) {
	url, ctx := pgtest.Database(t), must.Context(t)
	s := open(t, url)
	write(t, s, "kept", "one")
	w := lock(t, s, "deleted")
	must.OK(t, w.Delete(ctx))
	pgtest.Exec(t, url, `
		INSERT INTO troupe_conversations (id, emptied) SELECT n, now() FROM generate_series(1, 2500) n;
		INSERT INTO troupe_chunks VALUES ('1', 0, 'of an unfinished append');
		INSERT INTO troupe_locks VALUES ('dead', 'token', now())`)
	sweepAfter := func(hours string) string {
		pgtest.Exec(t, url, `
			UPDATE troupe_conversations SET emptied = emptied - interval '`+hours+` hours';
			UPDATE troupe_locks SET expires = expires - interval '`+hours+` hours' WHERE id = 'dead'`)
		must.OK(t, s.sweep(ctx))
		return rowCounts(t, url)
	}
	must.Equal(t, sweepAfter("23"), "2502 conversations, 2 chunks, 2 locks")
	must.Equal(t, sweepAfter("2"), "1 conversations, 1 chunks, 1 locks")
	must.OK(t, w.Append(ctx, entry("its marker was swept while it was held")))
}

func TestBadArguments(t *testing.T) {
	s, ctx := open(t, pgtest.Database(t)), must.Context(t)
	must.Contain(t, lock(t, s, "c").Append(ctx, store.Entry{}).Error(), "empty")
	_, _, err := s.List(ctx, "", 0)
	must.Contain(t, err.Error(), "limit")
	for _, cursor := range []string{"pg.", "pg.!", "pg.AA", "YQ"} {
		_, _, err = s.List(ctx, cursor, 1)
		must.Is(t, err, store.ErrBadCursor)
	}
	ended, cancel := context.WithCancel(ctx)
	cancel()
	_, err = s.Lock(ended, "free")
	must.Is(t, err, context.Canceled)
}

package postgres

import (
	"context"
	"fmt"
	"sync"
	"testing"
	"time"

	"github.com/troupe/troupe/internal/must"
	"github.com/troupe/troupe/internal/pgtest"
	"github.com/troupe/troupe/store"
)

const (
	expireLocks  = `UPDATE troupe_locks SET expires = now() - interval '1 minute'`
	expireLeases = expireLocks + `; UPDATE troupe_programs SET expires = now() - interval '1 minute'`
)

func TestThousandsOfLocksOnFourConnections(t *testing.T) {
	url, ctx := pgtest.Database(t), must.Context(t)
	s := open(t, url+"&pool_max_conns=4")
	writers := make([]store.Writer, 2000)
	each := func(f func(i int)) {
		var workers sync.WaitGroup
		for first := range 16 {
			workers.Go(func() {
				for i := first; i < len(writers); i += 16 {
					f(i)
				}
			})
		}
		workers.Wait()
	}
	each(func(i int) { writers[i] = must.Get(s.Lock(ctx, fmt.Sprint(i))) })
	pgtest.Exec(t, url, `LOCK troupe_programs, troupe_locks; `+expireLeases)
	const versions = `SELECT md5(string_agg(ctid || ' ' || xmin || ' ' || xmax, ' ' ORDER BY id)) FROM troupe_locks`
	before := pgtest.Exec(t, url, versions)
	must.Eventually(t, func() bool {
		return pgtest.Exec(t, url, `SELECT count(*) FROM troupe_locks l WHERE NOT `+lapsedSQL) == "2000"
	})
	must.Equal(t, pgtest.Exec(t, url, versions), before) // the renewal wrote no lock's row
	must.Equal(t, pgtest.Exec(t, url, `SELECT count(*) FROM troupe_programs`), "1")
	each(func(i int) {
		if err := writers[i].Unlock(ctx); err != nil {
			t.Error(err)
		}
	})
	must.Equal(t, rowCounts(t, url), "0 conversations, 0 chunks, 0 locks")
}

func TestTurnIsFourRoundTrips(t *testing.T) {
	r, ctx := openReplica(t, pgtest.Database(t)+"&pool_max_conns=1"), must.Context(t)
	write(t, r, "c", "one")
	// Upkeep only adds to the count, so one quiet turn is enough.
	must.Eventually(t, func() bool {
		before := r.answers.Load()
		w := lock(t, r, "c")
		must.OK(t, w.Append(ctx, entry("prompt")))
		must.OK(t, w.Append(ctx, entry("answer")))
		must.OK(t, w.Unlock(ctx))
		return r.answers.Load()-before == 4
	})
}

func TestLongestWaiterIsNext(t *testing.T) {
	url, ctx := pgtest.Database(t), must.Context(t)
	s := open(t, url)
	takes := func(token string, waited time.Duration) bool {
		held := must.Get(s.tryLock(ctx, "c", token, waited))
		// So that a slow test does not lose a waiter its place.
		pgtest.Exec(t, url, `UPDATE troupe_locks SET waiter_expires = 'infinity' WHERE waiter <> ''`)
		return len(held) > 0
	}
	w := lock(t, s, "c")
	must.Equal(t, takes("second", time.Hour), false)
	must.Equal(t, takes("first", 2*time.Hour), false)
	must.OK(t, w.Unlock(ctx))
	must.Equal(t, takes("newcomer", 0), false)
	must.Equal(t, takes("second", time.Hour), false)
	must.Equal(t, takes("first", 2*time.Hour), true)

	// A waiter that dies loses its place.
	must.Equal(t, takes("second", time.Hour), false)
	must.OK(t, s.release(ctx, "c", "first"))
	pgtest.Exec(t, url, `UPDATE troupe_locks SET waiter_expires = now()`)
	must.Equal(t, takes("newcomer", 0), true)
}

func TestWaiterThatGivesUpLeavesNothing(t *testing.T) {
	url := pgtest.Database(t)
	s := open(t, url)
	w := lock(t, s, "c")
	ctx, cancel := context.WithCancel(t.Context())
	failed := make(chan error)
	go func() {
		_, err := s.Lock(ctx, "c")
		failed <- err
	}()
	must.Eventually(t, func() bool { return pgtest.Exec(t, url, `SELECT waiter FROM troupe_locks`) != "" })
	cancel()
	must.Is(t, must.Receive(t, failed), context.Canceled)
	must.OK(t, w.Unlock(t.Context()))
	must.Equal(t, waiting(s), 0)
	must.Equal(t, s.holderOf("c"), "")
	// On a busy machine its place may have been left to lapse.
	must.OK(t, lock(t, s, "c").Unlock(t.Context()))
	must.Equal(t, rowCounts(t, url), "0 conversations, 0 chunks, 0 locks")
}

func TestHolderWhoseLeaseLapsedGoesOn(t *testing.T) {
	url, ctx := pgtest.Database(t), must.Context(t)
	s := open(t, url)
	w := lock(t, s, "c")
	pgtest.Exec(t, url, expireLeases)
	must.OK(t, s.sweep(ctx))
	must.Equal(t, len(must.Get(s.tryLock(ctx, "c", "a waiter in the same program", 0))), 0)
	must.OK(t, w.Append(ctx, entry("one")))
}

// A crash of the server may undo an Unlock, and the program's lease goes on for its other locks.
func TestLockThatItsProgramForgotLapses(t *testing.T) {
	url, ctx := pgtest.Database(t), must.Context(t)
	s, other := open(t, url), open(t, url)
	kept, forgotten := lock(t, s, "kept"), lock(t, s, "forgotten").(*writer)
	s.held.CompareAndDelete("forgotten", forgotten.token)
	pgtest.Exec(t, url, `UPDATE troupe_locks SET expires = now() - interval '25 hours'`)
	must.OK(t, s.renew(ctx))
	must.OK(t, other.sweep(ctx))
	must.Equal(t, len(must.Get(other.tryLock(ctx, "forgotten", "token", 0))), 1)
	must.Equal(t, len(must.Get(other.tryLock(ctx, "kept", "token", 0))), 0)
	must.Is(t, forgotten.Append(ctx, entry("late")), store.ErrLockLost)
	must.OK(t, kept.Append(ctx, entry("one")))
}

// waiting returns how many calls of Lock are in progress.
func waiting(s *Store) (n int) {
	s.lines.mu.Lock()
	defer s.lines.mu.Unlock()
	for _, line := range s.lines.byID {
		n += line.size
	}
	return n
}

func rowCounts(t testing.TB, url string) string {
	t.Helper()
	return pgtest.Exec(t, url, `SELECT format('%s conversations, %s chunks, %s locks',
		(SELECT count(*) FROM troupe_conversations), (SELECT count(*) FROM troupe_chunks), (SELECT count(*) FROM troupe_locks))`)
}

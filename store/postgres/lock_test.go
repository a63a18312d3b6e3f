package postgres

import (
	"context"
	"fmt"
	"sync"
	"testing"

	"github.com/troupe/troupe/internal/must"
	"github.com/troupe/troupe/internal/pgtest"
	"github.com/troupe/troupe/store"
)

const expireLeases = `UPDATE troupe_locks SET expires = now() - interval '1 minute'`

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
	pgtest.Exec(t, url, `LOCK troupe_locks; `+expireLeases)
	must.Eventually(t, func() bool {
		return pgtest.Exec(t, url, `SELECT count(*) FROM troupe_locks WHERE expires > now()`) == "2000"
	})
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

func TestWaitersOnOtherReplicasGoInOrder(t *testing.T) {
	url, ctx := pgtest.Database(t), must.Context(t)
	first, second, holder := openReplica(t, url), open(t, url), open(t, url)
	w := lock(t, holder, "c")
	var waiters sync.WaitGroup
	wait := func(s store.Store, name string) {
		waiters.Go(func() {
			if err := store.WithLock(ctx, s, "c", func(w store.Writer) error { return w.Append(ctx, entry(name)) }); err != nil {
				t.Error(err)
			}
		})
	}
	nextWaiter := func(other string) (token string) {
		must.Eventually(t, func() bool {
			token = pgtest.Exec(t, url, `SELECT waiter FROM troupe_locks`)
			return token != other
		})
		return token
	}

	// The first to wait is the last to reach the database.
	reconnect := first.Disconnect()
	wait(first, "first ")
	must.Eventually(t, func() bool { return waiting(first.Store) == 1 })
	wait(second, "second ")
	token := nextWaiter("")
	reconnect()
	nextWaiter(token)
	must.OK(t, w.Unlock(ctx))
	wait(holder, "third")
	waiters.Wait()
	must.Equal(t, read(t, holder, "c"), "first second third")
	must.Equal(t, rowCounts(t, url), "1 conversations, 3 chunks, 0 locks")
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
	must.Equal(t, s.leases.token("c"), "")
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

// waiting returns how many calls of Lock are in progress.
func waiting(s *Store) (n int) {
	s.queues.mu.Lock()
	defer s.queues.mu.Unlock()
	for _, q := range s.queues.byID {
		n += q.size
	}
	return n
}

func rowCounts(t testing.TB, url string) string {
	t.Helper()
	return pgtest.Exec(t, url, `SELECT format('%s conversations, %s chunks, %s locks',
		(SELECT count(*) FROM troupe_conversations), (SELECT count(*) FROM troupe_chunks), (SELECT count(*) FROM troupe_locks))`)
}

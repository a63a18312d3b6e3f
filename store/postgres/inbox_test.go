package postgres

import (
	"fmt"
	"testing"

	"github.com/troupe/troupe/internal/must"
	"github.com/troupe/troupe/internal/pgtest"
	"github.com/troupe/troupe/store"
)

func TestEachCallOfTheQueueIsOneRoundTrip(t *testing.T) {
	r, ctx := openReplica(t, pgtest.Database(t)+"&pool_max_conns=1"), must.Context(t)
	// Upkeep only adds to the count, so one quiet round is enough.
	must.Eventually(t, func() bool {
		before := r.answers.Load()
		must.OK(t, r.Send(ctx, "c", []byte("one")))
		must.Get(r.Claim(ctx, 1))
		must.Get(r.Stat(ctx, []string{"c"}))
		_, revision, err := r.Inbox(ctx, "c")
		must.OK(t, err)
		must.Get(r.Settle(ctx, "c", revision, store.Suspended))
		_, _, err = r.Suspended(ctx, "", 1)
		must.OK(t, err)
		return r.answers.Load()-before == 6
	})
}

func TestClaimSkipsItsOwnLockAfterAnOutage(t *testing.T) {
	url, ctx := pgtest.Database(t), must.Context(t)
	s := open(t, url)
	lock(t, s, "c")
	must.OK(t, s.Send(ctx, "c", []byte("one")))
	pgtest.Exec(t, url, expireLeases)
	must.Equal(t, len(must.Get(s.Claim(ctx, 1))), 0)
}

// BenchmarkQueue measures what a replica polls, beside suspended conversations, while another runs 1,000.
func BenchmarkQueue(b *testing.B) {
	for _, suspended := range []int{0, 100_000} {
		url, ctx := pgtest.Database(b), b.Context()
		s, host := open(b, url), open(b, url)
		pgtest.Exec(b, url, fmt.Sprintf(`
			INSERT INTO troupe_conversations (id, bytes) SELECT n, 1 FROM generate_series(1, %d) n;
			INSERT INTO troupe_suspended SELECT id FROM troupe_conversations`, suspended))
		claim := func(b *testing.B) {
			for b.Loop() {
				must.Get(s.Claim(ctx, 100))
			}
		}
		b.Run(fmt.Sprintf("suspended=%d/ClaimIdle", suspended), claim)
		ids := make([]string, 1000)
		for i := range ids {
			ids[i] = fmt.Sprint("running-", i)
			lock(b, host, ids[i])
			must.OK(b, host.Send(ctx, ids[i], []byte("one")))
		}
		b.Run(fmt.Sprintf("suspended=%d/Claim", suspended), claim)
		b.Run(fmt.Sprintf("suspended=%d/Stat", suspended), func(b *testing.B) {
			for b.Loop() {
				must.Get(s.Stat(ctx, ids))
			}
		})
	}
}

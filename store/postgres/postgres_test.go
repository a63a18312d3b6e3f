package postgres

import (
	"context"
	"io"
	"strings"
	"testing"
	"time"

	"go.uber.org/goleak"

	"github.com/troupe/troupe/internal/must"
	"github.com/troupe/troupe/internal/pgtest"
	"github.com/troupe/troupe/store"
	"github.com/troupe/troupe/store/storetest"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(pgtest.Main(m)) }

// A replica is a Store whose network can fail.
type replica struct {
	*Store
	*proxy
}

func TestConformance(t *testing.T) {
	pgtest.Database(t) // so that a skip is reported once
	storetest.Run(t, func(t *testing.T) func() store.Store {
		// The store must not depend on these defaults.
		url := pgtest.Database(t) + "&default_transaction_isolation=serializable&synchronous_commit=off&DateStyle=German"
		return func() store.Store { return openReplica(t, url) }
	})
}

// The older rows would be missed if they were read.
func TestReadFromReadsNoOlderEntry(t *testing.T) {
	database := pgtest.Database(t)
	s := open(t, database)
	for _, data := range []string{"old", "old", "new", "er"} {
		write(t, s, "c", data)
	}
	pgtest.Exec(t, database, `DELETE FROM troupe_chunks WHERE number < 2`)
	rest := must.Get(store.ReadFrom(must.Context(t), s, "c", int64(len("oldoldn"))))
	must.Equal(t, string(must.Get(io.ReadAll(rest))), "ewer")
	must.OK(t, rest.Close())
	_, err := tryRead(must.Context(t), s, "c")
	must.Is(t, err, store.ErrDamaged)
}

func TestALargeChunkGetsLZ4IfTheServerHasIt(t *testing.T) {
	database := pgtest.Database(t)
	write(t, open(t, database), "c", strings.Repeat("words ", chunkSize/4))
	best := pgtest.Exec(t, database, `SELECT enumvals[cardinality(enumvals)] FROM pg_settings WHERE name = 'default_toast_compression'`)
	must.Equal(t, pgtest.Exec(t, database, `SELECT string_agg(pg_column_compression(data), ' ') FROM troupe_chunks`), best+" "+best)
}

func BenchmarkStore(b *testing.B) {
	storetest.Benchmark(b, func(b *testing.B) store.Store { return open(b, pgtest.Database(b)) })
}

func open(t testing.TB, url string) *Store {
	t.Helper()
	s, err := Open(must.Context(t), url)
	must.OK(t, err)
	t.Cleanup(func() { must.OK(t, s.Close()) })
	return s
}

func openReplica(t testing.TB, url string) replica {
	t.Helper()
	p := newProxy(t, url)
	return replica{open(t, p.url), p}
}

func entry(data string) store.Entry {
	return store.Entry{Data: []byte(data), Time: time.UnixMilli(1_800_000_000_123), Workspace: "/srv/app"}
}

func lock(t testing.TB, s store.Store, id string) store.Writer {
	t.Helper()
	w, err := s.Lock(must.Context(t), id)
	must.OK(t, err)
	return w
}

func write(t testing.TB, s store.Store, id, data string) {
	t.Helper()
	ctx := must.Context(t)
	must.OK(t, store.WithLock(ctx, s, id, func(w store.Writer) error { return w.Append(ctx, entry(data)) }))
}

func tryRead(ctx context.Context, s store.Store, id string) (string, error) {
	log, err := s.Read(ctx, id)
	if err != nil {
		return "", err
	}
	defer log.Close() //nolint:errcheck // it was only read
	data, err := io.ReadAll(log)
	return string(data), err
}

func read(t testing.TB, s store.Store, id string) string {
	t.Helper()
	data, err := tryRead(must.Context(t), s, id)
	must.OK(t, err)
	return data
}

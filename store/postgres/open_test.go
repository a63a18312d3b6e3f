package postgres

import (
	"net/url"
	"os"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/troupe/troupe/internal/must"
	"github.com/troupe/troupe/internal/pgtest"
	"github.com/troupe/troupe/store"
)

func TestReplicasStartAtOnce(t *testing.T) {
	database := pgtest.Database(t) + "&default_transaction_isolation=serializable"
	var replicas sync.WaitGroup
	for range 8 {
		replicas.Go(func() {
			if s, err := Open(t.Context(), database); err != nil {
				t.Error(err)
			} else {
				_ = s.Close()
			}
		})
	}
	replicas.Wait()
}

func TestMigration(t *testing.T) {
	database, ctx := pgtest.Database(t), must.Context(t)
	s := open(t, database)
	write(t, s, "c", "one")
	with := func(next string) []string { return append(slices.Clone(migrations), next) }
	must.Contain(t, migrate(ctx, s.db, with(`CREATE TABLE later (); PERFORM 1/0;`)).Error(), "making version 3", "division by zero")
	must.OK(t, migrate(ctx, s.db, with(`CREATE TABLE later ();`)))
	must.Equal(t, read(t, s, "c"), "one")

	_, err := Open(ctx, database)
	must.Contain(t, err.Error(), "a newer Troupe", "version 3", "only version 2")
}

func TestFormatV1(t *testing.T) {
	database := pgtest.Database(t)
	pgtest.Exec(t, database, string(must.Get(os.ReadFile("../../testdata/postgres-v1/dump.sql"))))
	// The marker of the deleted conversation would be swept by now.
	pgtest.Exec(t, database, `UPDATE troupe_conversations SET emptied = now() WHERE emptied IS NOT NULL`)
	pgtest.Exec(t, database, expireLocks)
	s := open(t, database)

	page, _, err := s.List(t.Context(), "", 10)
	must.OK(t, err)
	must.Equal(t, len(page), 2)
	must.Equal(t, page[1], store.Info{ID: "ticket/42", Workspace: "/srv/app", Updated: entry("").Time, Bytes: 10, Revision: page[1].Revision})
	must.Equal(t, read(t, s, "ticket/42"), "one\ntwo\x00\xff\n")
	write(t, s, "held", " and after")
	must.Equal(t, read(t, s, "held"), "before and after")
	must.True(t, lock(t, s, "deleted").Info().Revision != "", "a deleted conversation has a revision")

	must.OK(t, s.Send(t.Context(), "ticket/42", []byte("three")))
	must.True(t, slices.Equal(must.Get(s.Claim(t.Context(), 10)), []string{"ticket/42"}), "the migrated tables hold an inbox")
	must.Equal(t, pgtest.Exec(t, database, `SELECT max(version) FROM troupe_schema`), "2")
}

func TestSearchPath(t *testing.T) {
	database := pgtest.Database(t)
	pgtest.Exec(t, database, `CREATE SCHEMA a; CREATE SCHEMA b`)
	for _, schema := range []string{"a", "b"} {
		s := open(t, database+"&search_path="+schema)
		write(t, s, "c", schema)
		must.Equal(t, read(t, s, "c"), schema)
	}
	must.Equal(t, pgtest.Exec(t, database, `SELECT count(*) FROM pg_tables WHERE schemaname = 'public'`), "0")
}

func TestRoleThatMayNotCreateTables(t *testing.T) {
	database, ctx := pgtest.Database(t), must.Context(t)
	limited := must.Get(url.Parse(database))
	role := limited.Path[1:] // as unique as the database
	limited.User = url.UserPassword(role, "secret")
	pgtest.Exec(t, database, `CREATE ROLE `+role+` LOGIN PASSWORD 'secret'`)
	_, err := Open(ctx, limited.String())
	must.Contain(t, err.Error(), "making version 1", "permission denied")

	open(t, database)
	pgtest.Exec(t, database, `GRANT SELECT, INSERT, UPDATE, DELETE ON ALL TABLES IN SCHEMA public TO `+role)
	s := open(t, limited.String())
	write(t, s, "c", "one")
	must.OK(t, lock(t, s, "c").Delete(ctx))
	must.OK(t, s.renew(ctx))
	must.OK(t, s.sweep(ctx))
}

func TestHostsPool(t *testing.T) {
	ctx := must.Context(t)
	pool := must.Get(pgxpool.New(ctx, pgtest.Database(t)+"&pool_max_conns=1&synchronous_commit=off&default_query_exec_mode=exec"))
	defer pool.Close()
	sessionState := func() (state string) {
		must.OK(t, pool.QueryRow(ctx, `SELECT concat_ws(' ', pg_backend_pid(),
			(SELECT count(*) FROM pg_prepared_statements), (SELECT count(*) FROM pg_locks WHERE pid = pg_backend_pid() AND locktype = 'advisory'),
			(SELECT md5(string_agg(setting, ' ' ORDER BY name)) FROM pg_settings WHERE name NOT LIKE 'plpgsql.%'))`).Scan(&state))
		return state
	}
	before := sessionState()
	s := must.Get(New(ctx, pool))
	write(t, s, "c", "one")
	w := lock(t, s, "c")
	must.Equal(t, read(t, s, "c"), "one")
	must.Equal(t, sessionState(), before) // as a pooler in transaction mode needs

	failed := make(chan error)
	go func() {
		_, err := s.Lock(ctx, "c")
		failed <- err
	}()
	must.Eventually(t, func() bool { return waiting(s) == 1 })
	must.OK(t, s.Close())
	must.OK(t, s.Close())
	must.Is(t, must.Receive(t, failed), errClosed)
	must.Is(t, w.Append(ctx, entry("two")), errClosed)
	must.OK(t, pool.Ping(ctx))
}

func TestErrorsHaveNoPassword(t *testing.T) {
	host := must.Get(url.Parse(pgtest.Database(t))).Host
	for template, want := range map[string]string{
		"postgres://postgres:hunter2@HOST/postgres":                                            "authentication failed",
		"postgres://postgres@HOST/postgres?password=hunter2":                                   "authentication failed",
		"postgres://postgres:hunter2@HOST/postgres?sslmode=verify-full&sslrootcert=absent.pem": "absent.pem",
		"postgres://postgres:hunter2@HOST/postgres?sslmode=odd":                                "not valid",
		"postgres://postgres:hunter2%@HOST/postgres":                                           "not valid",
		"postgres://postgres:a/hunter2@HOST/postgres":                                          "not valid",
		"postgres:/postgres:hunter2@HOST/postgres":                                             "not valid",
		"host=127.0.0.1 password=a hunter2":                                                    "not valid",
	} {
		_, err := Open(t.Context(), strings.Replace(template, "HOST", host, 1))
		must.Contain(t, err.Error(), want)
		must.NotContain(t, err.Error(), "hunter2")
	}
	// These are only parsed, since they could be read as naming other servers.
	for _, malformed := range []string{"postgres://user:a@hunter2@host/db", "postgres://user:12/hunter2@host/db"} {
		if config, err := parseURL(malformed); err == nil {
			must.NotContain(t, config.ConnConfig.User+config.ConnConfig.Host+config.ConnConfig.Database, "hunter2")
		}
	}
}

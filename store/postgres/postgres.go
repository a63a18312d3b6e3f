// Package postgres keeps conversations in PostgreSQL 15 or newer, for replicas that share no disk.
//
// Its tables, whose names begin with troupe_, are found through the connection's
// search_path, and made in the first schema there if they are missing. Once they are
// up to date, a role needs only SELECT, INSERT, UPDATE and DELETE on them.
//
// It keeps no state in a connection, so it works behind a pooler in transaction
// mode, and neither a lock nor an open reader takes a connection from the pool.
package postgres

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io/fs"
	"strings"
	"sync"
	"time"

	"github.com/jackc/pgx/v5/pgxpool"
)

// A Store is a [store.Queue] in a database.
type Store struct {
	db      *database
	program string   // its id in troupe_programs, whose one lease extends all its locks
	held    sync.Map // conversation id → token, for the locks that it has taken and not released
	lines   waitLines
	upkeep  sync.WaitGroup
}

// Open connects to the database at url, which is anything that [pgxpool.ParseConfig]
// takes, and makes or migrates the tables. ctx bounds only that.
func Open(ctx context.Context, url string) (*Store, error) {
	config, err := parseURL(url)
	if err != nil {
		return nil, err
	}
	config.ConnConfig.ConnectTimeout = cmp.Or(config.ConnConfig.ConnectTimeout, timeout)
	// A request is sent again if its connection has died, so a ping would only add a round trip.
	config.ShouldPing = func(context.Context, pgxpool.ShouldPingParams) bool { return false }
	pool, err := pgxpool.NewWithConfig(context.WithoutCancel(ctx), config)
	if err != nil {
		return nil, fmt.Errorf("postgres: %w", err)
	}
	return start(ctx, newDatabase(pool, true))
}

// New is like [Open], but uses the caller's pool, which Close leaves open.
// If others keep all its connections for five seconds, the Store's locks can be taken from it.
func New(ctx context.Context, pool *pgxpool.Pool) (*Store, error) {
	return start(ctx, newDatabase(pool, false))
}

func start(ctx context.Context, db *database) (*Store, error) {
	if err := migrate(ctx, db, migrations); err != nil {
		db.close()
		return nil, err
	}
	s := &Store{db: db, program: rand.Text()[:16], lines: waitLines{byID: map[string]*waitLine{}}}
	s.repeat(renewEvery, s.renew)
	s.repeat(sweepEvery, s.sweep)
	return s, nil
}

// Close fails the calls in progress, and all later ones. Locks that are still
// held lapse within five seconds. It may be called more than once, and returns nil.
func (s *Store) Close() error {
	s.db.close()
	s.upkeep.Wait()
	return nil
}

// repeat calls f now and at each interval, until Close. The next call makes up for one that fails.
func (s *Store) repeat(interval time.Duration, f func(context.Context) error) {
	s.upkeep.Go(func() {
		for tick := time.Tick(interval); ; {
			_ = f(s.db.open)
			select {
			case <-tick:
			case <-s.db.open.Done():
				return
			}
		}
	})
}

// parseURL never quotes url, since there is no telling which part of a malformed one is the password.
func parseURL(url string) (*pgxpool.Config, error) {
	config, err := pgxpool.ParseConfig(url)
	if missing, ok := errors.AsType[*fs.PathError](err); ok {
		return nil, fmt.Errorf("postgres: %w", missing)
	}
	// The rest of a password with a bare "@" or "/" is taken for a name, which errors would show.
	if err != nil || strings.Contains(config.ConnConfig.Host+config.ConnConfig.Database, "@") {
		return nil, errors.New("postgres: the URL or one of its settings is not valid: " +
			"write postgres://user:password@host:port/database, and percent-encode the password")
	}
	return config, nil
}

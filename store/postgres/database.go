package postgres

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/jackc/pgx/v5/pgxpool"
)

// timeout limits each request, including its wait for a connection.
const timeout = 5 * time.Second

var (
	errNoAnswer = fmt.Errorf("no answer within %v", timeout)
	errClosed   = errors.New("postgres: the store is closed")
)

// A database sends requests: each is one transaction and one round trip.
type database struct {
	pool     *pgxpool.Pool
	ownsPool bool
	// slots has room for a request on each connection. The others queue here and
	// not in the pool, so that an urgent one can pass them.
	slots chan struct{}

	open context.Context // ends at close
	stop context.CancelFunc
}

func newDatabase(pool *pgxpool.Pool, ownsPool bool) *database {
	db := &database{pool: pool, ownsPool: ownsPool, slots: make(chan struct{}, pool.Stat().MaxConns())}
	db.open, db.stop = context.WithCancel(context.Background())
	return db
}

func (db *database) close() {
	db.stop()
	if db.ownsPool {
		db.pool.Close()
	}
}

// do runs statements as one transaction. It may run it twice, so that must be harmless.
func (db *database) do(ctx context.Context, statements ...statement) error {
	return db.withTimeout(ctx, func(ctx context.Context) error {
		select {
		case db.slots <- struct{}{}:
			defer func() { <-db.slots }()
			return db.send(ctx, statements)
		case <-ctx.Done():
			return ctx.Err()
		}
	})
}

// doUrgently is like do, but takes the next connection that is free.
func (db *database) doUrgently(ctx context.Context, statements ...statement) error {
	return db.withTimeout(ctx, func(ctx context.Context) error { return db.send(ctx, statements) })
}

// withTimeout calls f, and says why it failed. Only the caller's own context gives a context's error.
func (db *database) withTimeout(ctx context.Context, f func(context.Context) error) error {
	if db.open.Err() != nil {
		return errClosed
	}
	limited, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	defer context.AfterFunc(db.open, cancel)()
	switch err := f(limited); {
	case err == nil:
		return nil
	case db.open.Err() != nil:
		return errClosed
	case ctx.Err() != nil:
		return ctx.Err()
	case limited.Err() != nil, errors.Is(err, context.DeadlineExceeded):
		return fmt.Errorf("postgres: %w", errNoAnswer)
	default:
		return fmt.Errorf("postgres: %w", err)
	}
}

// send tries again when a connection turns out to be dead, as the whole pool is after a restart.
func (db *database) send(ctx context.Context, statements []statement) error {
	for retries := cap(db.slots); ; retries-- {
		conn, err := db.pool.Acquire(ctx)
		if err != nil {
			return err
		}
		err = transact(ctx, conn.Conn(), statements)
		dead := conn.Conn().IsClosed()
		if dead && db.ownsPool {
			conn.Hijack() // or the pool, and Close, would wait up to 15 s for the server to hang up
		} else {
			conn.Release()
		}
		if err == nil || !dead || retries == 0 || ctx.Err() != nil {
			return err
		}
	}
}

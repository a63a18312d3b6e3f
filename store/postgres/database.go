package postgres

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/pgtype"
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

// A statement is SQL with its arguments, and what to do with its rows.
type statement struct {
	sql  string
	args []any
	read func(pgx.Rows) error // may be nil
}

func sql(text string, args ...any) statement { return statement{sql: text, args: args} }

// into scans the statement's row, if it has one.
func (s statement) into(targets ...any) statement {
	s.read = func(rows pgx.Rows) error {
		_, err := pgx.ForEachRow(rows, targets, func() error { return nil })
		return err
	}
	return s
}

// collect sets *all to the statement's rows.
func collect[T any](s statement, all *[]T, scan pgx.RowToFunc[T]) statement {
	s.read = func(rows pgx.Rows) (err error) {
		*all, err = pgx.CollectRows(rows, scan)
		return err
	}
	return s
}

var (
	// The statements rely on each seeing what was committed before it, whatever the server's default.
	begin  = sql(`BEGIN ISOLATION LEVEL READ COMMITTED`)
	commit = sql(`COMMIT`)

	// limitTime frees a transaction's rows if the network fails just before its COMMIT. It needs Postgres 17.
	limitTime = sql(`SELECT set_config('transaction_timeout', '5s', true) WHERE current_setting('transaction_timeout', true) = '0'`)

	// durable makes the commit wait for the disk. It leaves alone a setting that waits for more.
	durable    = sql(`SELECT set_config('synchronous_commit', 'on', true) WHERE current_setting('synchronous_commit') = 'off'`)
	notDurable = sql(`SELECT set_config('synchronous_commit', 'off', true)`)
)

// transact sends a whole transaction in one write, so that the server does not hold a row
// while it waits for a program that may be paused. It works below pgx's own batches,
// which prepare named statements or take more round trips, as the pool's owner has chosen.
func transact(ctx context.Context, conn *pgx.Conn, statements []statement) error {
	statements = slices.Concat([]statement{begin, limitTime}, statements, []statement{commit})
	binary := []int16{pgtype.BinaryFormatCode}
	var batch pgconn.Batch
	for _, s := range statements {
		values, oids, err := encode(conn.TypeMap(), s.args)
		if err != nil {
			return err
		}
		batch.ExecParams(s.sql, values, oids, slices.Repeat(binary, len(values)), binary)
	}

	results := conn.PgConn().ExecBatch(ctx, &batch)
	for _, s := range statements {
		if !results.NextResult() {
			break
		}
		rows := pgx.RowsFromResultReader(conn.TypeMap(), results.ResultReader())
		var err error
		if s.read != nil {
			err = s.read(rows)
		}
		if rows.Close(); err != nil {
			_ = results.Close()
			return err
		}
	}
	return results.Close()
}

func encode(types *pgtype.Map, args []any) (values [][]byte, oids []uint32, err error) {
	for _, arg := range args {
		t, ok := types.TypeForValue(arg)
		if !ok {
			return nil, nil, fmt.Errorf("the connection has no type for %T", arg)
		}
		value, err := types.Encode(t.OID, pgtype.BinaryFormatCode, arg, []byte{}) // nil would be NULL
		if err != nil {
			return nil, nil, err
		}
		values, oids = append(values, value), append(oids, t.OID)
	}
	return values, oids, nil
}

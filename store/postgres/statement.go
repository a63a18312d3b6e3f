package postgres

import (
	"context"
	"fmt"
	"slices"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/pgtype"
)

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

package postgres

import (
	"context"
	"encoding/base64"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"math"
	"strings"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgtype"

	"github.com/troupe/troupe/store"
)

const (
	// A reader fetches at most this much at a time.
	fetchBytes, fetchChunks = 4 * chunkSize, 2000

	logSQL = `SELECT ` + logColumns + ` FROM troupe_conversations WHERE id = $1 AND bytes > 0`

	// A value's length is known without reading the value.
	chunksSQL = `
		SELECT number, data FROM (
			SELECT number, data, sum(length(data)) OVER (ORDER BY number ROWS UNBOUNDED PRECEDING) AS total
			FROM troupe_chunks WHERE id = $1 AND number >= $2 AND number < $3) AS chunks
		WHERE total <= $4 ORDER BY number`

	// startSQL finds the chunk that has the offset $2, and how many of its bytes lie before that. It counts from the log's end.
	startSQL = `
		SELECT number, total - (c.bytes - $2) FROM troupe_conversations AS c, LATERAL (
			SELECT number, total FROM (
				SELECT number, sum(length(data)) OVER (ORDER BY number DESC ROWS UNBOUNDED PRECEDING) AS total
				FROM troupe_chunks WHERE id = $1 AND number < c.chunks) AS chunks
			WHERE total >= c.bytes - $2 ORDER BY number DESC LIMIT 1) AS first
		WHERE id = $1`
)

// Read implements [store.Store]. It gives the log as it was at the call, and fetches
// it as it is read. If it is deleted before all is fetched, reading fails with [store.ErrNotFound].
func (s *Store) Read(ctx context.Context, id string) (io.ReadCloser, error) {
	r := &reader{ctx: ctx, db: s.db, log: log{Info: store.Info{ID: id}}}
	if err := r.fetch(); err != nil {
		return nil, err
	}
	return r, nil
}

// ReadFrom serves [store.ReadFrom].
func (s *Store) ReadFrom(ctx context.Context, id string, offset int64) (io.ReadCloser, error) {
	type start struct{ Chunk, Skip int64 }
	var logs []log
	var starts []start
	err := s.db.do(ctx, collect(sql(logSQL, id), &logs, scanLog), collect(sql(startSQL, id, offset), &starts, pgx.RowToStructByPos[start]))
	if err != nil {
		return nil, err
	}
	r := &reader{ctx: ctx, db: s.db, log: log{Info: store.Info{ID: id}}}
	// If these disagree, the log changed between the two statements, and it is read from its start.
	if len(logs) > 0 && len(starts) > 0 && starts[0].Chunk < logs[0].chunks {
		r.log, r.fetched, offset = logs[0], starts[0].Chunk, starts[0].Skip
	}
	if err := r.fetch(); err != nil {
		return nil, err
	}
	if _, err := io.CopyN(io.Discard, r, offset); err != nil {
		return nil, err
	}
	return r, nil
}

type reader struct {
	ctx     context.Context
	db      *database
	log     log     // as of the first fetch
	fetched int64   // chunks
	unread  []chunk // of those
	err     error
}

type chunk struct {
	Number int64
	Data   []byte
}

func (r *reader) Read(p []byte) (int, error) {
	switch {
	case r.err != nil:
	case r.ctx.Err() != nil:
		r.err = r.ctx.Err()
	case len(r.unread) > 0:
	case r.fetched == r.log.chunks:
		r.err = io.EOF
	default:
		r.err = r.fetch()
	}
	if r.err != nil {
		return 0, r.err
	}
	first := &r.unread[0]
	n := copy(p, first.Data)
	if first.Data = first.Data[n:]; len(first.Data) == 0 {
		r.unread = r.unread[1:]
	}
	return n, nil
}

func (r *reader) Close() error {
	r.unread, r.err = nil, fs.ErrClosed
	return nil
}

// fetch gets one or more chunks. Those of one generation never change, so they
// belong to the log if it still has that generation afterwards.
func (r *reader) fetch() error {
	var before, after []log
	var chunks []chunk
	err := r.db.do(r.ctx,
		collect(sql(logSQL, r.log.ID), &before, scanLog),
		collect(sql(chunksSQL, r.log.ID, r.fetched, r.fetched+fetchChunks, fetchBytes), &chunks, pgx.RowToStructByPos[chunk]),
		collect(sql(logSQL, r.log.ID), &after, scanLog))
	if err != nil {
		return err
	}
	if r.fetched == 0 && len(before) > 0 {
		r.log = before[0]
	}
	if len(after) == 0 || after[0].generation != r.log.generation {
		return store.ErrNotFound
	}
	chunks = chunks[:min(int64(len(chunks)), r.log.chunks-r.fetched)]
	end := r.fetched + int64(len(chunks))
	if len(chunks) == 0 || chunks[len(chunks)-1].Number != end-1 {
		return fmt.Errorf("%w: rows of troupe_chunks are missing", store.ErrDamaged)
	}
	r.unread, r.fetched = chunks, end
	return nil
}

// A log is a row of troupe_conversations. Without a row, all but its ID is zero.
type log struct {
	store.Info
	generation string
	chunks     int64
}

const logColumns = `id, coalesce(revision, ''), coalesce(generation, ''), coalesce(chunks, 0), coalesce(bytes, 0), updated, workspace`

func scanLog(row pgx.CollectableRow) (l log, err error) {
	err = l.scan(row)
	return l, err
}

// scan reads logColumns, and any columns after them into more.
func (l *log) scan(row pgx.CollectableRow, more ...any) error {
	var updated pgtype.Timestamptz
	var workspace []byte
	err := row.Scan(append([]any{&l.ID, &l.Revision, &l.generation, &l.chunks, &l.Bytes, &updated, &workspace}, more...)...)
	l.Updated, l.Workspace = updated.Time, string(workspace)
	return err
}

// A cursor is this, and then the last id of the page before, in base64.
const cursorPrefix = "pg."

// No id has a byte above 126, so those with the prefix $3 are a range of the index.
const listSQL = `
	SELECT ` + logColumns + ` FROM troupe_conversations
	WHERE id > $1 AND id >= $3 AND id < $3 || chr(127) AND bytes > 0 ORDER BY id LIMIT $2`

var errLimit = errors.New("postgres: the limit is not positive")

// List implements [store.Store]. The order is that of the ids' bytes.
func (s *Store) List(ctx context.Context, cursor string, limit int) ([]store.Info, string, error) {
	return s.ListPrefix(ctx, "", cursor, limit)
}

// ListPrefix is [store.ListPrefix], by the index of the ids.
func (s *Store) ListPrefix(ctx context.Context, prefix, cursor string, limit int) ([]store.Info, string, error) {
	return page(cursor, limit, func(info store.Info) string { return info.ID }, func(after string, rows int) (all []store.Info, err error) {
		if !printable(prefix) {
			return nil, nil
		}
		err = s.db.do(ctx, collect(sql(listSQL, after, rows, prefix), &all, func(row pgx.CollectableRow) (store.Info, error) {
			l, err := scanLog(row)
			return l.Info, err
		}))
		return all, err
	})
}

// page returns one page of the rows that fetch gives in the order of their ids.
func page[T any](cursor string, limit int, id func(T) string, fetch func(after string, rows int) ([]T, error)) (rows []T, next string, err error) {
	after, ok := parseCursor(cursor)
	if !ok {
		return nil, "", store.ErrBadCursor
	} else if limit < 1 {
		return nil, "", errLimit
	}
	// One more row shows whether there is a next page.
	if rows, err = fetch(after, min(limit, math.MaxInt-1)+1); err != nil {
		return nil, "", err
	} else if len(rows) > limit {
		return rows[:limit], cursorPrefix + base64.RawURLEncoding.EncodeToString([]byte(id(rows[limit-1]))), nil
	}
	return rows, "", nil
}

func parseCursor(cursor string) (after string, ok bool) {
	if cursor == "" {
		return "", true
	}
	encoded, ok := strings.CutPrefix(cursor, cursorPrefix)
	id, err := base64.RawURLEncoding.DecodeString(encoded)
	return string(id), ok && err == nil && len(id) > 0 && printable(string(id))
}

func printable(id string) bool {
	return !strings.ContainsFunc(id, func(c rune) bool { return c < ' ' || c > '~' })
}

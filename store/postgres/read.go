package postgres

import (
	"context"
	"fmt"
	"io"
	"io/fs"

	"github.com/jackc/pgx/v5"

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

	// startSQL finds the chunk that has the offset $2, and how many of its bytes lie before that. It steps
	// back from the log's end, because for a window function the planner may sort all the log's chunks.
	startSQL = `
		WITH RECURSIVE back (number, start, goal) AS (
			SELECT chunks, bytes, least($2, bytes - 1) FROM troupe_conversations WHERE id = $1 AND bytes > 0
			UNION ALL
			SELECT number - 1, start - (SELECT length(data) FROM troupe_chunks c WHERE id = $1 AND c.number = back.number - 1), goal
			FROM back WHERE start > goal)
		SELECT number, $2 - start FROM back WHERE start <= goal`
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

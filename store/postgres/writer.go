package postgres

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"hash/crc32"
	"slices"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/troupe/troupe/store"
)

// chunkSize limits a request, so that an entry of any size meets the timeout and shares the pool.
const chunkSize = 1 << 20

// useLZ4 saves most of the server's CPU for a large chunk. For a small one, the statement costs more than it saves.
var useLZ4 = sql(`SELECT set_config(name, 'lz4', true) FROM pg_settings WHERE name = 'default_toast_compression' AND 'lz4' = ANY (enumvals)`)

func isLargeChunk(arg any) bool {
	data, _ := arg.([]byte)
	return len(data) >= 64<<10
}

// Each write is one statement, so the server has all its data before it takes the lock's row.
// $1 is the id, $2 the token, $3 the log's revision and $4 the next one, and $5 the log's size.
const (
	// fenceSQL has a row if the token holds the lock, and the log has not vanished.
	fenceSQL = `
		WITH held AS (
			UPDATE troupe_locks SET expires = ` + leaseEndSQL + `
			WHERE id = $1 AND holder = $2 AND ($5 = 0 OR EXISTS (SELECT FROM troupe_conversations WHERE id = $1))
			RETURNING id)`

	// A write that is repeated sets the same values again. One that arrives after its successor does nothing.
	isCurrentSQL = `c.revision IN ($3, $4)`

	// An append that was given up may have left a chunk of that number.
	putChunkSQL = `
		INSERT INTO troupe_chunks (id, number, data) SELECT id, $6, $7 FROM log
		ON CONFLICT (id, number) DO UPDATE SET data = excluded.data
		RETURNING true`

	// stageSQL stores a chunk beyond the end of the log, where no reader looks.
	stageSQL = fenceSQL + `,
		log AS (
			INSERT INTO troupe_conversations AS c (id, revision, emptied) SELECT id, $3, now() FROM held
			ON CONFLICT (id) DO UPDATE SET emptied = CASE c.bytes WHEN 0 THEN now() END
			WHERE ` + isCurrentSQL + `
			RETURNING id)` + putChunkSQL

	// appendSQL stores an entry's last chunk, and moves the end of the log past it.
	appendSQL = fenceSQL + `,
		log AS (
			INSERT INTO troupe_conversations AS c (id, revision, chunks, generation, bytes, updated, workspace)
			SELECT id, $4, $6 + 1, $8, $9, $10, $11 FROM held
			ON CONFLICT (id) DO UPDATE SET
				revision = $4, chunks = $6 + 1, generation = $8, bytes = $9, updated = $10, workspace = $11, emptied = NULL
			WHERE ` + isCurrentSQL + `
			RETURNING id)` + putChunkSQL

	// $6 says whether there was an inbox when the lock was taken.
	deleteSQL = fenceSQL + `,
		log AS (
			INSERT INTO troupe_conversations AS c (id, revision, emptied) SELECT id, $4, now() FROM held
			ON CONFLICT (id) DO UPDATE SET
				revision = $4, chunks = 0, generation = '', bytes = 0, updated = NULL, workspace = '', emptied = now()
			WHERE ` + isCurrentSQL + `
			RETURNING id),
		removed AS (DELETE FROM troupe_chunks WHERE id = $1 AND EXISTS (SELECT FROM log)),
		unmarked AS (DELETE FROM troupe_suspended WHERE id = $1 AND EXISTS (SELECT FROM log)),
		inbox AS (DELETE FROM troupe_inboxes WHERE id = $1 AND $6 AND EXISTS (SELECT FROM log))
		SELECT true FROM log`
)

type writer struct {
	store    *Store
	token    string
	log      log // as of the last write that was acknowledged
	writes   int // how many were
	hadInbox bool
	unlocked bool
}

func (w *writer) Info() store.Info { return w.log.Info }

func (w *writer) Append(ctx context.Context, entry store.Entry) error {
	if len(entry.Data) == 0 {
		return errors.New("postgres: the entry is empty")
	}
	next := w.log
	next.Revision = w.nextRevision(entry.Data)
	next.generation = cmp.Or(next.generation, next.Revision)
	next.Bytes += int64(len(entry.Data))
	next.Updated, next.Workspace = time.UnixMilli(entry.Time.UnixMilli()), entry.Workspace

	data := entry.Data
	for ; len(data) > chunkSize; data = data[chunkSize:] {
		if err := w.write(ctx, stageSQL, next.Revision, next.chunks, data[:chunkSize]); err != nil {
			return err
		}
		next.chunks++
	}
	err := w.write(ctx, appendSQL, next.Revision, next.chunks, data, next.generation, next.Bytes, next.Updated, []byte(next.Workspace))
	if err != nil {
		return err
	}
	next.chunks++
	w.log, w.writes = next, w.writes+1
	return nil
}

func (w *writer) Delete(ctx context.Context) error {
	next := log{Info: store.Info{ID: w.log.ID, Revision: w.nextRevision(nil)}}
	if err := w.write(ctx, deleteSQL, next.Revision, w.hadInbox); err != nil {
		return err
	}
	w.log, w.writes, w.hadInbox = next, w.writes+1, false
	return nil
}

func (w *writer) Unlock(ctx context.Context) error {
	if w.unlocked {
		return nil
	}
	w.unlocked = true
	return w.store.release(ctx, w.log.ID, w.token)
}

// nextRevision is the same when a write that failed is tried again. The checksum keeps
// another write from being taken for that, and replacing what the first may have stored.
func (w *writer) nextRevision(data []byte) string {
	return fmt.Sprintf("%s-%d-%08x", w.token, w.writes, crc32.ChecksumIEEE(data))
}

func (w *writer) write(ctx context.Context, text, revision string, more ...any) error {
	if w.unlocked {
		return store.ErrLockLost
	}
	args := append([]any{w.log.ID, w.token, w.log.Revision, revision, w.log.Bytes}, more...)
	settings := []statement{durable}
	if slices.ContainsFunc(more, isLargeChunk) {
		settings = append(settings, useLZ4)
	}
	var written []bool
	if err := w.store.db.do(ctx, append(settings, collect(sql(text, args...), &written, pgx.RowTo[bool]))...); err != nil {
		return err
	} else if len(written) == 0 {
		return store.ErrLockLost
	}
	return nil
}

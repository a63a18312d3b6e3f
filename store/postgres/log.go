package postgres

import (
	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgtype"

	"github.com/troupe/troupe/store"
)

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

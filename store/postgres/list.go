package postgres

import (
	"context"
	"encoding/base64"
	"errors"
	"math"
	"strings"

	"github.com/jackc/pgx/v5"

	"github.com/troupe/troupe/store"
)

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

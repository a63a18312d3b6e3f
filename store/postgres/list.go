package postgres

import (
	"context"
	"encoding/base64"
	"errors"
	"math"
	"strings"

	"github.com/troupe/troupe/store"
)

// A cursor is this, and then the last id of the page before, in base64.
const cursorPrefix = "pg."

const listSQL = `SELECT ` + logColumns + ` FROM troupe_conversations WHERE id > $1 AND bytes > 0 ORDER BY id LIMIT $2`

// List implements [store.Store]. The order is that of the ids' bytes.
func (s *Store) List(ctx context.Context, cursor string, limit int) (page []store.Info, next string, err error) {
	after, ok := parseCursor(cursor)
	if !ok {
		return nil, "", store.ErrBadCursor
	} else if limit < 1 {
		return nil, "", errors.New("postgres: the limit is not positive")
	}
	var logs []log
	// One more row shows whether there is a next page.
	if err := s.db.do(ctx, collect(sql(listSQL, after, min(limit, math.MaxInt-1)+1), &logs, scanLog)); err != nil {
		return nil, "", err
	}
	if len(logs) > limit {
		logs = logs[:limit]
		next = cursorPrefix + base64.RawURLEncoding.EncodeToString([]byte(logs[limit-1].ID))
	}
	for _, l := range logs {
		page = append(page, l.Info)
	}
	return page, next, nil
}

func parseCursor(cursor string) (after string, ok bool) {
	if cursor == "" {
		return "", true
	}
	encoded, ok := strings.CutPrefix(cursor, cursorPrefix)
	id, err := base64.RawURLEncoding.DecodeString(encoded)
	unprintable := func(c rune) bool { return c < ' ' || c > '~' }
	return string(id), ok && err == nil && len(id) > 0 && !strings.ContainsFunc(string(id), unprintable)
}

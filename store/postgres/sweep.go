package postgres

import (
	"context"
	"time"
)

const (
	sweepEvery = 10 * time.Minute
	sweepRows  = 1000 // in one request

	// A lock is kept long after it has expired, since its holder may only be cut off.
	sweepSQL = `
		WITH programs AS (
			DELETE FROM troupe_programs WHERE id IN (
				SELECT id FROM troupe_programs WHERE expires < now() - interval '24 hours' FOR UPDATE SKIP LOCKED)),
		locks AS (
			DELETE FROM troupe_locks WHERE id IN (
				SELECT id FROM troupe_locks l WHERE greatest(expires, waiter_expires) < now() - interval '24 hours'
				AND NOT EXISTS (` + programSQL + ` AND p.expires >= now() - interval '24 hours')
				LIMIT $1 FOR UPDATE SKIP LOCKED)
			RETURNING id),
		markers AS (
			DELETE FROM troupe_conversations WHERE id IN (
				SELECT id FROM troupe_conversations WHERE emptied < now() - interval '24 hours'
				LIMIT $1 FOR UPDATE SKIP LOCKED)
			RETURNING id)
		SELECT (SELECT count(*) FROM locks) + (SELECT count(*) FROM markers)`
)

// sweep removes the locks of programs that died, and the rows of conversations without a log, after a day.
func (s *Store) sweep(ctx context.Context) error {
	for {
		var removed int
		if err := s.db.do(ctx, notDurable, sql(sweepSQL, sweepRows).into(&removed)); err != nil || removed < sweepRows {
			return err
		}
	}
}

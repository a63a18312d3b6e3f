package postgres

import (
	"context"
	"time"
)

const (
	// Leases go by the database's clock, so the replicas' clocks don't matter.
	leaseEndSQL = `clock_timestamp() + interval '5 seconds'`
	renewEvery  = time.Second

	// A lock's own lease runs from when it was taken or last written to. Its program's lease extends that.
	programSQL = `SELECT FROM troupe_programs p WHERE p.id = split_part(l.holder, '.', 1)`
	lapsedSQL  = `(l.expires < now() AND NOT EXISTS (` + programSQL + ` AND p.expires >= now()))`

	// One row is written however many locks are held, since old versions of rows pile up during a long pg_dump.
	renewSQL = `
		INSERT INTO troupe_programs VALUES ($1, ` + leaseEndSQL + `)
		ON CONFLICT (id) DO UPDATE SET expires = excluded.expires`

	// The program's lease must not extend a lock that it doesn't know it has, as after an Unlock that failed.
	// One that was taken since $2 was made is safe, because its own lease still runs.
	disownSQL = `
		DELETE FROM troupe_locks WHERE id IN (
			SELECT id FROM troupe_locks WHERE split_part(holder, '.', 1) = $1 AND holder <> ALL ($2) AND expires < now()
			FOR UPDATE SKIP LOCKED)`
)

// renew extends all the Store's leases, even those that have expired, unless they have been taken.
func (s *Store) renew(ctx context.Context) error {
	tokens := s.holders()
	if len(tokens) == 0 {
		return nil
	}
	return s.db.doUrgently(ctx, notDurable, sql(renewSQL, s.program), sql(disownSQL, s.program, tokens))
}

// holderOf returns the token with which this Store holds a conversation, or "".
func (s *Store) holderOf(id string) string {
	found, _ := s.held.Load(id)
	token, _ := found.(string)
	return token
}

// holders returns the tokens of all the Store's locks.
func (s *Store) holders() []string {
	tokens := []string{} // nil would be NULL
	for _, token := range s.held.Range {
		tokens = append(tokens, token.(string))
	}
	return tokens
}

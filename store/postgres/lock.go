package postgres

import (
	"cmp"
	"context"
	"crypto/rand"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/troupe/troupe/store"
)

const (
	// A waiter polls, since LISTEN would need a connection of its own and no pooler.
	firstPoll, slowestPoll = 2 * time.Millisecond, 50 * time.Millisecond
	// grace is how long a Lock whose context has ended may take to leave nothing behind.
	grace = 250 * time.Millisecond
)

// In these statements $1 is the id, $2 the caller's token, and $3 how long it has waited.
const (
	isNextSQL = `(l.waiter = $2 OR l.waiter_expires < now() OR l.waiter_since > now() - $3)`

	// $4 is this Store's own holder, which is alive whatever its lease says.
	takeSQL = `
		INSERT INTO troupe_locks AS l (id, holder, expires) VALUES ($1, $2, ` + leaseEndSQL + `)
		ON CONFLICT (id) DO UPDATE SET holder = $2, expires = ` + leaseEndSQL + `, waiter = '', waiter_expires = '-infinity'
		WHERE l.holder = $2 OR (l.holder = '' OR ` + lapsedSQL + ` AND l.holder <> $4) AND ` + isNextSQL

	// A lock that is taken must survive a crash of the server, but a place in line need not.
	waitSQL = `
		WITH waiting AS (
			UPDATE troupe_locks l SET waiter = $2, waiter_since = now() - $3, waiter_expires = now() + interval '1 second'
			WHERE id = $1 AND holder <> $2 AND ` + isNextSQL + `)
		SELECT set_config('synchronous_commit', 'off', true) FROM troupe_locks WHERE id = $1 AND holder <> $2`

	// This is a statement of its own, so that it sees an append that takeSQL had to wait for.
	heldSQL = `
		SELECT ` + logColumns + `, EXISTS (SELECT FROM troupe_inboxes WHERE id = $1)
		FROM troupe_locks LEFT JOIN troupe_conversations USING (id) WHERE id = $1 AND holder = $2`

	leaveSQL = `
		UPDATE troupe_locks SET
			holder = CASE holder WHEN $2 THEN '' ELSE holder END,
			waiter_expires = CASE waiter WHEN $2 THEN '-infinity' ELSE waiter_expires END
		WHERE id = $1 AND $2 IN (holder, waiter)`

	dropUnusedSQL = `DELETE FROM troupe_locks WHERE id = $1 AND holder = '' AND waiter_expires < now()`
)

// Lock implements [store.Store]. Of the waiters on all replicas, the one that has waited longest
// is next from its next poll on. The lock of a program that has died or been paused lapses in five seconds.
func (s *Store) Lock(ctx context.Context, id string) (store.Writer, error) {
	since := time.Now()
	line := s.lines.join(id)
	defer s.lines.leave(line)
	select {
	case line.first <- struct{}{}:
		defer func() { <-line.first }()
	case <-line.failed.Done():
	case <-ctx.Done():
	}
	if err := cmp.Or(ctx.Err(), context.Cause(line.failed)); err != nil {
		return nil, err
	}

	// Requests outlast ctx a little: one that is cut short could take the lock without anybody knowing.
	lingering, cancel := context.WithCancel(context.WithoutCancel(ctx))
	defer cancel()
	defer context.AfterFunc(ctx, func() { time.AfterFunc(grace, cancel) })()

	token := s.program + "." + rand.Text()
	for pause := firstPoll; ; pause = min(2*pause, slowestPoll) {
		switch held, err := s.tryLock(lingering, id, token, time.Since(since)); {
		case err != nil && ctx.Err() != nil:
			return nil, ctx.Err()
		case err != nil:
			line.fail(err)
			return nil, err
		case len(held) > 0:
			s.held.Store(id, token)
			return held[0], nil
		}
		select {
		case <-line.unlocked:
		case <-time.After(pause):
		case <-ctx.Done():
			_ = s.release(lingering, id, token) // or its place lapses
			return nil, ctx.Err()
		}
	}
}

// tryLock takes the lock and returns its one writer, or else asks to be next.
func (s *Store) tryLock(ctx context.Context, id, token string, waited time.Duration) (held []*writer, err error) {
	err = s.db.do(ctx,
		durable,
		sql(takeSQL, id, token, waited, s.holderOf(id)),
		sql(waitSQL, id, token, waited),
		collect(sql(heldSQL, id, token), &held, func(row pgx.CollectableRow) (*writer, error) {
			w := &writer{store: s, token: token}
			return w, w.log.scan(row, &w.hadInbox)
		}))
	return held, err
}

// release gives up token's lock, or its place in line. If a crash of the server undoes that, the lease lapses.
func (s *Store) release(ctx context.Context, id, token string) error {
	s.held.CompareAndDelete(id, token)
	defer s.lines.wake(id)
	return s.db.do(ctx, notDurable, sql(leaveSQL, id, token), sql(dropUnusedSQL, id))
}

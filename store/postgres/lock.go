package postgres

import (
	"cmp"
	"context"
	"crypto/rand"
	"maps"
	"slices"
	"sync"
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
	q := s.queues.join(id)
	defer s.queues.leave(q)
	select {
	case q.first <- struct{}{}:
		defer func() { <-q.first }()
	case <-q.failed.Done():
	case <-ctx.Done():
	}
	if err := cmp.Or(ctx.Err(), context.Cause(q.failed)); err != nil {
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
			q.fail(err)
			return nil, err
		case len(held) > 0:
			s.leases.add(id, token)
			return held[0], nil
		}
		select {
		case <-q.unlocked:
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
		sql(takeSQL, id, token, waited, s.leases.token(id)),
		sql(waitSQL, id, token, waited),
		collect(sql(heldSQL, id, token), &held, func(row pgx.CollectableRow) (*writer, error) {
			w := &writer{store: s, token: token}
			return w, w.log.scan(row, &w.hadInbox)
		}))
	return held, err
}

// release gives up token's lock, or its place in line. If a crash of the server undoes that, the lease lapses.
func (s *Store) release(ctx context.Context, id, token string) error {
	s.leases.remove(id, token)
	defer s.queues.wake(id)
	return s.db.do(ctx, notDurable, sql(leaveSQL, id, token), sql(dropUnusedSQL, id))
}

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
	tokens := s.leases.all()
	if len(tokens) == 0 {
		return nil
	}
	return s.db.doUrgently(ctx, notDurable, sql(renewSQL, s.program), sql(disownSQL, s.program, tokens))
}

// leases are the locks that a Store has taken and not released.
type leases struct {
	mu     sync.Mutex
	tokens map[string]string // by id
}

func (l *leases) add(id, token string) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.tokens[id] = token
}

func (l *leases) remove(id, token string) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.tokens[id] == token {
		delete(l.tokens, id)
	}
}

func (l *leases) token(id string) string {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.tokens[id]
}

func (l *leases) all() []string {
	l.mu.Lock()
	defer l.mu.Unlock()
	return slices.AppendSeq([]string{}, maps.Values(l.tokens)) // nil would be NULL
}

// A queue is a Store's waiters for one conversation. Only the first of them polls the database.
type queue struct {
	id       string
	size     int           // guarded by queues.mu
	first    chan struct{} // full while a waiter is first; senders get in by order of arrival
	unlocked chan struct{} // tells the first waiter to poll at once

	// failed ends with the first waiter's error, so that the others don't each wait for their own.
	failed context.Context
	fail   context.CancelCauseFunc
}

// queues has a queue for each conversation that has waiters.
type queues struct {
	mu   sync.Mutex
	byID map[string]*queue
}

func (qs *queues) join(id string) *queue {
	qs.mu.Lock()
	defer qs.mu.Unlock()
	q := qs.byID[id]
	if q == nil || q.failed.Err() != nil {
		q = &queue{id: id, first: make(chan struct{}, 1), unlocked: make(chan struct{}, 1)}
		q.failed, q.fail = context.WithCancelCause(context.Background())
		qs.byID[id] = q
	}
	q.size++
	return q
}

func (qs *queues) leave(q *queue) {
	qs.mu.Lock()
	defer qs.mu.Unlock()
	if q.size--; q.size == 0 && qs.byID[q.id] == q {
		delete(qs.byID, q.id)
	}
}

func (qs *queues) wake(id string) {
	qs.mu.Lock()
	defer qs.mu.Unlock()
	if q := qs.byID[id]; q != nil {
		select {
		case q.unlocked <- struct{}{}:
		default:
		}
	}
}

package postgres

import (
	"context"
	"sync"
	"time"
)

const (
	// Leases go by the database's clock, so the replicas' clocks don't matter.
	leaseEndSQL = `clock_timestamp() + interval '5 seconds'`
	renewEvery  = time.Second

	// One busy row must not hold up the others. It is renewed next time.
	renewSQL = `
		UPDATE troupe_locks SET expires = ` + leaseEndSQL + ` WHERE id IN (
			SELECT id FROM troupe_locks JOIN unnest($1, $2) AS held (id, holder) USING (id, holder)
			FOR UPDATE OF troupe_locks SKIP LOCKED)`
)

// renew extends all the Store's leases, even those that have expired, unless they have been taken.
func (s *Store) renew(ctx context.Context) error {
	ids, tokens := s.leases.all()
	if len(ids) == 0 {
		return nil
	}
	return s.db.doUrgently(ctx, notDurable, sql(renewSQL, ids, tokens))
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

func (l *leases) all() (ids, tokens []string) {
	l.mu.Lock()
	defer l.mu.Unlock()
	for id, token := range l.tokens {
		ids, tokens = append(ids, id), append(tokens, token)
	}
	return ids, tokens
}

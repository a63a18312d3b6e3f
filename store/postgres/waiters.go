package postgres

import (
	"context"
	"sync"
)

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

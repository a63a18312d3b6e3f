package postgres

import (
	"context"
	"sync"
)

// A waitLine is a Store's waiters for one conversation. Only the first of them polls the database.
type waitLine struct {
	id       string
	size     int           // guarded by waitLines.mu
	first    chan struct{} // full while a waiter is first; senders get in by order of arrival
	unlocked chan struct{} // tells the first waiter to poll at once

	// failed ends with the first waiter's error, so that the others don't each wait for their own.
	failed context.Context
	fail   context.CancelCauseFunc
}

// waitLines has a waitLine for each conversation that has waiters.
type waitLines struct {
	mu   sync.Mutex
	byID map[string]*waitLine
}

func (all *waitLines) join(id string) *waitLine {
	all.mu.Lock()
	defer all.mu.Unlock()
	line := all.byID[id]
	if line == nil || line.failed.Err() != nil {
		line = &waitLine{id: id, first: make(chan struct{}, 1), unlocked: make(chan struct{}, 1)}
		line.failed, line.fail = context.WithCancelCause(context.Background())
		all.byID[id] = line
	}
	line.size++
	return line
}

func (all *waitLines) leave(line *waitLine) {
	all.mu.Lock()
	defer all.mu.Unlock()
	if line.size--; line.size == 0 && all.byID[line.id] == line {
		delete(all.byID, line.id)
	}
}

func (all *waitLines) wake(id string) {
	all.mu.Lock()
	defer all.mu.Unlock()
	if line := all.byID[id]; line != nil {
		select {
		case line.unlocked <- struct{}{}:
		default:
		}
	}
}

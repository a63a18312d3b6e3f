// Package keyed has a lock for each of any number of keys.
package keyed

import (
	"context"
	"sync"
)

// Locks has a lock for each key, which callers get in the order of their calls. The zero value is ready for use.
type Locks struct {
	mu    sync.Mutex
	locks map[string]*lock // those that are in use
}

type lock struct {
	held  chan struct{} // a channel, because it serves its blocked senders in order
	users int           // the holder and those that wait
}

// Lock waits for key's lock, or until ctx ends.
func (s *Locks) Lock(ctx context.Context, key string) (unlock func(), err error) {
	s.mu.Lock()
	l := s.locks[key]
	if l == nil {
		if s.locks == nil {
			s.locks = map[string]*lock{}
		}
		l = &lock{held: make(chan struct{}, 1)}
		s.locks[key] = l
	}
	l.users++
	s.mu.Unlock()

	removeUser := func() {
		s.mu.Lock()
		defer s.mu.Unlock()
		if l.users--; l.users == 0 {
			delete(s.locks, key)
		}
	}
	select {
	case l.held <- struct{}{}:
		return func() { <-l.held; removeUser() }, nil
	case <-ctx.Done():
		removeUser()
		return nil, ctx.Err()
	}
}

// Package keyed has a lock or a semaphore for each of any number of keys.
package keyed

import (
	"context"
	"sync"
)

// Locks has a lock for each key. The zero value is ready for use.
type Locks = Semaphores[string]

// Semaphores lets Size callers hold each key at once, in the order of their calls.
type Semaphores[K comparable] struct {
	Size int // 1 if it is zero

	mu    sync.Mutex
	inUse map[K]*semaphore
}

type semaphore struct {
	held  chan struct{} // a channel, because it serves its blocked senders in order
	users int           // the holders and those that wait
}

// Lock waits until the caller holds key, or ctx ends. It takes a free key even if ctx has ended.
func (s *Semaphores[K]) Lock(ctx context.Context, key K) (unlock func(), err error) {
	s.mu.Lock()
	l := s.inUse[key]
	if l == nil {
		if s.inUse == nil {
			s.inUse = map[K]*semaphore{}
		}
		l = &semaphore{held: make(chan struct{}, max(1, s.Size))}
		s.inUse[key] = l
	}
	l.users++
	s.mu.Unlock()

	removeUser := func() {
		s.mu.Lock()
		defer s.mu.Unlock()
		if l.users--; l.users == 0 {
			delete(s.inUse, key)
		}
	}
	unlock = func() { <-l.held; removeUser() }
	select {
	case l.held <- struct{}{}:
		return unlock, nil
	default:
	}
	select {
	case l.held <- struct{}{}:
		return unlock, nil
	case <-ctx.Done():
		removeUser()
		return nil, ctx.Err()
	}
}

// InUse reports whether anybody holds key, or waits for it.
func (s *Semaphores[K]) InUse(key K) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.inUse[key] != nil
}

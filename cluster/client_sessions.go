package cluster

import (
	"context"
	"sync"
)

// sessionLocks has a client's runs on one session go one at a time, in the order of their
// calls. They wait here and not on the node, so that losing the node does not fail them.
type sessionLocks struct {
	mu    sync.Mutex
	locks map[string]*sessionLock
}

type sessionLock struct {
	held  chan struct{} // a channel, because it serves its blocked senders in order
	users int           // the holder and those that wait
}

func (s *sessionLocks) lock(ctx context.Context, sessionID string) (unlock func(), err error) {
	s.mu.Lock()
	l := s.locks[sessionID]
	if l == nil {
		if s.locks == nil {
			s.locks = map[string]*sessionLock{}
		}
		l = &sessionLock{held: make(chan struct{}, 1)}
		s.locks[sessionID] = l
	}
	l.users++
	s.mu.Unlock()

	removeUser := func() {
		s.mu.Lock()
		defer s.mu.Unlock()
		if l.users--; l.users == 0 {
			delete(s.locks, sessionID)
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

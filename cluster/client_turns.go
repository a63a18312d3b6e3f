package cluster

import (
	"context"
	"sync"
)

// turns lets a client's runs on one session go one at a time, in the order of
// their calls. Those that wait have not been sent, so they outlive a node.
type turns struct {
	mu       sync.Mutex
	sessions map[string]*turn
}

type turn struct {
	token chan struct{} // a channel serves its senders in order
	users int
}

func (ts *turns) take(ctx context.Context, sessionID string) (release func(), err error) {
	ts.mu.Lock()
	t := ts.sessions[sessionID]
	if t == nil {
		if ts.sessions == nil {
			ts.sessions = map[string]*turn{}
		}
		t = &turn{token: make(chan struct{}, 1)}
		ts.sessions[sessionID] = t
	}
	t.users++
	ts.mu.Unlock()

	leave := func() {
		ts.mu.Lock()
		defer ts.mu.Unlock()
		if t.users--; t.users == 0 {
			delete(ts.sessions, sessionID)
		}
	}
	select {
	case t.token <- struct{}{}:
		return func() { <-t.token; leave() }, nil
	case <-ctx.Done():
		leave()
		return nil, ctx.Err()
	}
}

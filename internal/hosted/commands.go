package hosted

import (
	"context"

	"github.com/troupe/troupe/internal/keyed"
)

// commandSlots bounds the commands that a Pool's agents run at once. A run that waits for its
// model costs little, but a thousand builds would exhaust the machine. A nil one bounds nothing.
type commandSlots struct {
	taken chan struct{}
	// next lets only one command of each tenant wait on taken, so that tenants take turns.
	next keyed.Locks
}

func newCommandSlots(limit int) *commandSlots {
	if limit == 0 {
		return nil
	}
	return &commandSlots{taken: make(chan struct{}, limit)}
}

// take waits for a slot, or until ctx ends.
func (s *commandSlots) take(ctx context.Context, tenant string) (release func(), err error) {
	if s == nil {
		return func() {}, nil
	}
	unlock, err := s.next.Lock(ctx, tenant)
	if err != nil {
		return nil, err
	}
	defer unlock()
	select {
	case s.taken <- struct{}{}:
		return func() { <-s.taken }, nil
	case <-ctx.Done():
		return nil, ctx.Err()
	}
}

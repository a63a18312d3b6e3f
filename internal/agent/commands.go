package agent

import (
	"context"

	"github.com/troupe/troupe/internal/keyed"
)

// commandSlots bounds the commands that a Pool's agents run at once. A run that waits for its
// model costs little, but a thousand builds would exhaust the machine. A nil one bounds nothing.
type commandSlots struct {
	// No run takes more than a quarter of the slots, and no named tenant more than three quarters.
	runs    keyed.Semaphores[*run]
	tenants keyed.Semaphores[string]
	// next lets only one command of each tenant wait on all, so that tenants take turns.
	next keyed.Locks
	all  keyed.Semaphores[struct{}]
}

func newCommandSlots(limit int) *commandSlots {
	if limit == 0 {
		return nil
	}
	s := new(commandSlots)
	s.runs.Size, s.tenants.Size, s.all.Size = limit/4, limit*3/4, limit
	return s
}

// take waits for a slot, or until ctx ends.
func (s *commandSlots) take(ctx context.Context, tenant string, r *run) (release func(), err error) {
	if s == nil {
		return func() {}, nil
	}
	releaseRun, err := s.runs.Lock(ctx, r)
	if err != nil {
		return nil, err
	}
	releaseTenant := func() {}
	if tenant != "" {
		if releaseTenant, err = s.tenants.Lock(ctx, tenant); err != nil {
			releaseRun()
			return nil, err
		}
	}
	releaseSlot, err := s.takeInTurn(ctx, tenant)
	if err != nil {
		releaseTenant()
		releaseRun()
		return nil, err
	}
	return func() { releaseSlot(); releaseTenant(); releaseRun() }, nil
}

func (s *commandSlots) takeInTurn(ctx context.Context, tenant string) (release func(), err error) {
	unlock, err := s.next.Lock(ctx, tenant)
	if err != nil {
		return nil, err
	}
	defer unlock()
	return s.all.Lock(ctx, struct{}{})
}

package hosted

import (
	"context"
	"fmt"
	"slices"
	"sync"

	"github.com/troupe/troupe/internal/model"
)

// keptMessages holds the messages of the last answered model call of a session and of each of its
// subagents, so that the runtime need send only the new ones. It is safe for concurrent use. A nil one keeps none.
type keptMessages struct {
	mu        sync.Mutex
	bySession map[string][]model.Message
}

// complete puts the first n of the session's kept messages before those of request.
func (k *keptMessages) complete(request *model.Request, n int) error {
	if n == 0 {
		return nil
	}
	var kept []model.Message
	if k != nil {
		k.mu.Lock()
		kept = k.bySession[request.SessionID]
		k.mu.Unlock()
	}
	if n < 0 || n > len(kept) {
		return fmt.Errorf("the request follows %d messages, and the host has kept %d", n, len(kept))
	}
	request.Messages = slices.Concat(kept[:n], request.Messages)
	return nil
}

// keep reports whether it has kept request's messages. It does not once ctx, the request's, has ended,
// since the runtime may by then have made a newer call.
func (k *keptMessages) keep(ctx context.Context, request *model.Request) bool {
	if k == nil {
		return false
	}
	k.mu.Lock()
	defer k.mu.Unlock()
	if ctx.Err() != nil {
		return false
	}
	if k.bySession == nil {
		k.bySession = map[string][]model.Message{}
	}
	k.bySession[request.SessionID] = request.Messages
	return true
}

package runtest

import (
	"context"
	"encoding/json"
	"time"

	"github.com/troupe/troupe/messages"
)

// A LateBackend makes one request of its caller, and succeeds on any answer, as a turn
// goes on from a refusal. It notices the end of a run an hour late, so use it under synctest.
type LateBackend struct{ Method, Params string }

// Call implements harness.Backend.
func (b LateBackend) Call(ctx context.Context, call messages.Call) (messages.Outcome, error) {
	handlerCtx, cancel := context.WithCancel(context.WithoutCancel(ctx))
	defer cancel()
	answered := make(chan struct{})
	go func() {
		defer close(answered)
		_, _ = call.Handle(handlerCtx, b.Method, json.RawMessage(b.Params))
	}()
	<-ctx.Done()
	select {
	case <-answered:
		return messages.Outcome{Result: &messages.Result{FinishReason: "completed"}}, nil
	case <-time.After(time.Hour):
		return messages.Outcome{}, ctx.Err()
	}
}

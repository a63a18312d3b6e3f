package harness

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync/atomic"

	"github.com/troupe/troupe/internal/contexts"
	"github.com/troupe/troupe/messages"
	"github.com/troupe/troupe/wire"
)

// maxNesting bounds the runs that start one another from their tools. Such runs wait for no room.
const maxNesting = 16

// An outerRun is in the context that a run's tools and handlers get, so that a call of theirs is known to come from it.
type outerRun struct {
	runner  *runner
	session string
	outer   *outerRun
	depth   int
}

type outerRunKey struct{}

// checkOuterRuns returns the innermost run that ctx comes from, if any. It refuses
// to wait for a conversation whose own run is waiting for the caller.
func (r *runner) checkOuterRuns(ctx context.Context, session string) (*outerRun, error) {
	innermost, _ := ctx.Value(outerRunKey{}).(*outerRun)
	for run := innermost; run != nil && session != ""; run = run.outer {
		if run.runner == r && run.session == session {
			return nil, fmt.Errorf("%w: a tool or a handler cannot wait for its own conversation, %s", ErrInvalid, session)
		}
	}
	return innermost, nil
}

// call makes one attempt at a run, and serves its tools, handlers and steering meanwhile.
func (r *runner) call(caller context.Context, o *runOptions, request messages.CallRequest) (*Result, error) {
	outer, err := r.checkOuterRuns(caller, request.SessionID)
	if err != nil {
		return nil, messages.NotSent(err)
	}
	self := &outerRun{runner: r, session: request.SessionID, outer: outer}
	if request.Nested = outer != nil; request.Nested {
		if self.depth = outer.depth + 1; self.depth > maxNesting {
			return nil, messages.NotSent(&LimitError{Limit: "the depth of runs within tools", Max: maxNesting})
		}
	}
	ctx, cancel := context.WithCancel(context.WithValue(caller, outerRunKey{}, self))
	defer cancel()

	var value atomic.Pointer[json.RawMessage]
	var panicked atomic.Pointer[PanicError]
	handlers := o.agent.handlers()
	if o.answer != nil {
		handlers[wire.MethodCallerAnswer] = o.answer.handler(func(valid json.RawMessage) { value.Store(&valid) })
	}
	request.Serves = slices.Sorted(maps.Keys(handlers))
	call := messages.Call{Request: request, Observe: toUpdates(o.observers)}
	returned := make(chan struct{})
	defer close(returned)
	call.Handle = func(handlerCtx context.Context, method string, params json.RawMessage) (result any, err error) {
		defer func() {
			// A panic in OnApproval or OnQuestion is only a refusal.
			if fault, ok := errors.AsType[*PanicError](err); ok && (method == wire.MethodCallerTool || method == wire.MethodCallerAnswer) {
				panicked.CompareAndSwap(nil, fault)
				cancel()
			}
			// A handler may learn that the run has ended before the backend does. Its answer
			// then waits for the outcome, so that the model is not told, and does not go on.
			if ctx.Err() != nil || contexts.HasEnded(caller) {
				<-returned
			}
		}()
		defer recovered(&err)
		return handlers[method](handlerCtx, method, params)
	}
	if request.SessionID != "" {
		var done func()
		call.Steering, done = r.steerable.add(request.SessionID)
		defer done()
	}

	outcome, err := r.backend.Call(ctx, call)
	result := (*Result)(outcome.Result)
	switch {
	case panicked.Load() != nil:
		return result, panicked.Load()
	case err != nil || o.answer == nil:
		return result, err
	case value.Load() == nil:
		return result, &TurnError{Kind: "error", Code: messages.CodeInvalidAnswer, Message: "the run ended without a value"}
	}
	result.Value = *value.Load()
	return result, nil
}

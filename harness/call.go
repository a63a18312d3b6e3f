package harness

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"

	"github.com/troupe/troupe/internal/contexts"
	"github.com/troupe/troupe/internal/guard"
	"github.com/troupe/troupe/internal/host"
	"github.com/troupe/troupe/internal/submitted"
	"github.com/troupe/troupe/messages"
	"github.com/troupe/troupe/wire"
)

// call makes one attempt at a run, within the budgets of the runs that it comes from.
func (r *runner) call(ctx context.Context, o *runOptions, request *messages.CallRequest) (*Result, error) {
	if err := r.checkOuterRuns(ctx, request.SessionID); err != nil {
		return nil, messages.NotSent(err)
	}
	self := &outerRun{runner: r, options: o, outer: outerRunOf(ctx)}
	if self.outer == nil {
		self.scope = host.NewScope(request.TokenBudget, nil)
	} else {
		if self.depth = self.outer.depth + 1; self.depth > maxNesting {
			return nil, messages.NotSent(&LimitError{Limit: "the depth of runs within tools", Max: maxNesting})
		}
		self.scope, request.Nested = host.NewScope(request.TokenBudget, self.outer.scope), true
		if request.TokenBudget == nil || *request.TokenBudget > 0 { // any other is refused as it is
			request.TokenBudget = self.scope.Left()
		}
	}

	result, err := r.serve(host.WithScope(context.WithValue(ctx, outerRunKey{}, self), self.scope), o, request)
	if result == nil {
		self.scope.End(self.scope.Total())
		return nil, err
	}
	result.Usage = self.scope.End(result.Usage)
	return result, err
}

// serve sends the request, and serves its tools, handlers and steering meanwhile.
func (r *runner) serve(caller context.Context, o *runOptions, request *messages.CallRequest) (*Result, error) {
	ctx, cancel := caller, func() {}
	if r.local == nil || !r.local.config.Launch.Hosted { // the bundled runtime's loop ends a run itself when its tool panics
		ctx, cancel = context.WithCancel(caller)
		defer cancel()
	}

	value := new(atomic.Pointer[json.RawMessage])
	attempt, isSubmitted := request.Attempt.(*submitted.Attempt)
	if isSubmitted {
		value = &attempt.Value
	}
	var panicked atomic.Pointer[PanicError]
	if request.Serves = o.agent.methods(); o.answer != nil {
		request.Serves = append(request.Serves, wire.MethodCallerAnswer)
	}
	call := messages.Call{Request: *request, Observe: toUpdates(o.observers)}
	returned := make(chan struct{})
	defer close(returned)
	call.Handle = func(handlerCtx context.Context, method string, params json.RawMessage) (result any, err error) {
		defer func() {
			// A panic in OnApproval or OnQuestion is only a refusal.
			if fault, ok := errors.AsType[*PanicError](err); ok && !isSubmitted && (method == wire.MethodCallerTool || method == wire.MethodCallerAnswer) {
				panicked.CompareAndSwap(nil, fault)
				cancel()
			}
			// A handler may learn that the run has ended before the backend does. Its answer
			// then waits for the outcome, so that the model is not told, and does not go on.
			if ctx.Err() != nil || contexts.HasEnded(caller) {
				<-returned
			}
		}()
		defer guard.Recover(&err)
		switch handlerCtx = host.WithScope(handlerCtx, nil); method {
		case wire.MethodCallerTool:
			defer r.tools.add()()
			return o.agent.runTool(handlerCtx, params)
		case wire.MethodApproval:
			return messages.ApprovalHandler(o.agent.OnApproval)(context.WithValue(handlerCtx, approvingKey{}, outerRunOf(caller)), method, params)
		case wire.MethodQuestion:
			return messages.QuestionHandler(o.agent.OnQuestion)(handlerCtx, method, params)
		case wire.MethodCallerAnswer:
			return o.answer.accept(params, value)
		}
		return nil, fmt.Errorf("the run does not serve %s", method)
	}
	if request.SessionID != "" && !isSubmitted {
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

// runningTools counts the calls of Go tools that have not returned. Their runs may have ended long ago.
type runningTools struct {
	mu    sync.Mutex
	count int
	none  chan struct{} // closed when count next falls to zero
}

func (r *runningTools) add() (done func()) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.count++; r.count == 1 {
		r.none = make(chan struct{})
	}
	return func() {
		r.mu.Lock()
		defer r.mu.Unlock()
		if r.count--; r.count == 0 {
			close(r.none)
		}
	}
}

// wait returns once no tool is running, or with an error when ctx ends.
func (r *runningTools) wait(ctx context.Context) error {
	r.mu.Lock()
	count, none := r.count, r.none
	r.mu.Unlock()
	if count == 0 {
		return nil
	}
	select {
	case <-none:
		return nil
	case <-ctx.Done():
		return fmt.Errorf("a Go tool is still running: %w", ctx.Err())
	}
}

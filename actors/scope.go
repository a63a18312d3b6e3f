package actors

import (
	"context"
	"encoding/json"
	"errors"

	"github.com/troupe/troupe/internal/contexts"
	"github.com/troupe/troupe/messages"
)

// A scope is what a Session gives to the handler of one request about it.
type scope struct {
	// ctx ends when the answer is no longer wanted. During a run it has the values of the run's context.
	ctx      context.Context
	session  string                      // the root session; empty if the request is about none that is open
	handlers map[string]messages.Handler // the latest run's, which refuse once it has ended

	// These are the run's, and nil between runs.
	caller   context.Context
	answered <-chan struct{}
}

// awaitCancel waits until the run has its error, if its context has ended. A handler may notice
// that first, and its failure must not reach the runtime as a refusal from which the turn goes on to succeed.
func (s scope) awaitCancel() {
	if s.caller != nil && contexts.HasEnded(s.caller) {
		<-s.answered
	}
}

// refuseAll returns handlers for the same methods that refuse, for the subagents that outlive a run.
func refuseAll(handlers map[string]messages.Handler) map[string]messages.Handler {
	refusing := make(map[string]messages.Handler, len(handlers))
	for method := range handlers {
		refusing[method] = func(context.Context, string, json.RawMessage) (any, error) {
			return nil, errors.New("the run that could answer this has ended")
		}
	}
	return refusing
}

// withValuesOf returns a context that ends with ctx, and also has the values of another.
func withValuesOf(ctx, values context.Context) context.Context { return valuesContext{ctx, values} }

type valuesContext struct {
	context.Context
	values context.Context
}

func (c valuesContext) Value(key any) any {
	if value := c.Context.Value(key); value != nil { // package context finds a parent's cancellation this way
		return value
	}
	return c.values.Value(key)
}

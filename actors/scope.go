package actors

import (
	"context"
	"time"

	"github.com/troupe/troupe/messages"
)

// A scope is what a Session gives to the handler of one request about it.
type scope struct {
	// ctx ends when the answer is no longer wanted. During a run it has the values of the run's context.
	ctx      context.Context
	session  string                      // the root session; empty if the request is about none that is open
	agent    *agent                      // the latest run's
	deadline time.Time                   // the run's; zero between runs
	handlers map[string]messages.Handler // the latest run's, which refuse once it has ended
	kept     *keptMessages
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

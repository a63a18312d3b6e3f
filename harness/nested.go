package harness

import (
	"cmp"
	"context"
	"fmt"
	"reflect"
	"slices"
	"strings"

	"github.com/troupe/troupe/internal/host"
	"github.com/troupe/troupe/internal/sandbox"
	"github.com/troupe/troupe/wire"
)

// maxNesting bounds the runs that start one another from their tools. Such runs wait for no room.
const maxNesting = 16

// An outerRun is in the context that a run's tools and handlers get, so that a call of theirs is known to come from it.
type outerRun struct {
	runner  *runner
	options *runOptions
	scope   *host.Scope
	outer   *outerRun
	depth   int
}

type (
	outerRunKey  struct{}
	approvingKey struct{} // for the outerRun whose OnApproval has the context
)

// outerRunOf returns the innermost run that ctx comes from, or nil.
func outerRunOf(ctx context.Context) *outerRun {
	run, _ := ctx.Value(outerRunKey{}).(*outerRun)
	return run
}

// checkOuterRuns refuses to wait for a conversation whose own run is waiting for the caller.
func (r *runner) checkOuterRuns(ctx context.Context, session string) error {
	for run := outerRunOf(ctx); run != nil && session != ""; run = run.outer {
		if run.runner == r && run.options.SessionID == session {
			return fmt.Errorf("%w: a tool or a handler cannot wait for its own conversation, %s", ErrInvalid, session)
		}
	}
	return nil
}

// inherit fills in what o leaves unsaid from the run that ctx comes from, if any.
func (r *runner) inherit(ctx context.Context, o *runOptions) {
	outer := outerRunOf(ctx)
	if outer == nil {
		return
	}
	o.Tenant, o.Dir = cmp.Or(o.Tenant, outer.options.Tenant), cmp.Or(o.Dir, outer.scope.Dir(), outer.options.Dir)
	if outer.options.agent == nil {
		return
	}
	parent := *outer.options.agent
	if call, ok := ctx.Value(callKey{outer}).(*wire.ToolRequest); ok {
		parent = parent.callerOf(call.Name)
	}
	if outer.runner != r && parent.Endpoint.BaseURL == "" {
		parent.Endpoint = Endpoint{} // its key is for the server in another Config
	}
	if o.agent != nil && ctx.Value(approvingKey{}) == outer {
		parent.OnApproval = nil // an agent that judges calls would have its own judged, without end
	}
	if ctx.Value(modelHookKey{}) == outer {
		parent.AroundModel = nil // likewise
	}
	if ctx.Value(toolHookKey{}) == outer {
		parent.AroundTool = nil
	}
	WithAgent(parent.inner(o.agent))(o)
}

// callerOf returns a, with the tools and the model of the named subagent that has the tool at path, if one does.
func (a Agent) callerOf(path string) Agent {
	name, rest, isWithin := strings.Cut(path, "/")
	if !isWithin {
		return a
	}
	sub := a.subagent(*a.findTool(name).agent)
	a.Tools, a.AgentsMD, a.Endpoint, a.Model = sub.Tools, sub.AgentsMD, sub.Endpoint, sub.Model
	return a.callerOf(rest)
}

// inner returns the agent of a run that one of a's tools has started, with the agent asked or with none.
func (a *Agent) inner(asked *Agent) Agent {
	inner := CodingAgent()
	if asked != nil {
		inner = *asked
	} else {
		inner.AgentsMD = a.AgentsMD
		inner.Tools = slices.DeleteFunc(inner.Tools, func(builtin Tool) bool {
			return !slices.ContainsFunc(a.Tools, func(t Tool) bool { return t.isBuiltin() && t.Name() == builtin.Name() })
		})
	}
	if inner.sharesEndpointOf(a) {
		inner.Endpoint = host.CompleteEndpoint(inner.Endpoint, a.Endpoint)
		if a.Endpoint.BaseURL != "" { // which may not have Config's model
			inner.Model = cmp.Or(inner.Model, a.Model)
		}
	}
	switch {
	case inner.InheritSandbox:
	case reflect.ValueOf(inner.Sandbox).IsZero():
		inner.Sandbox, inner.InheritSandbox = a.Sandbox, a.InheritSandbox
	default:
		inner.Sandbox = sandbox.InheritLimits(inner.Sandbox, a.Sandbox)
		inner.Sandbox.ReadOnly = inner.Sandbox.ReadOnly || a.Sandbox.ReadOnly
	}
	if inner.OnApproval == nil {
		inner.OnApproval = a.OnApproval
	}
	if inner.AroundModel == nil {
		inner.AroundModel = a.AroundModel
	}
	if inner.AroundTool == nil {
		inner.AroundTool = a.AroundTool
	}
	return inner
}

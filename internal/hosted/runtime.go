// Package hosted drives the bundled runtime, whose process leaves its model calls, its tools and its logs to the host.
package hosted

import (
	"context"
	"sync"

	"github.com/troupe/troupe/internal/driver"
	"github.com/troupe/troupe/internal/host"
	"github.com/troupe/troupe/internal/sandbox"
	"github.com/troupe/troupe/internal/stock"
	"github.com/troupe/troupe/messages"
	"github.com/troupe/troupe/wire"
)

// A Runtime is a [driver.Runtime] and a [driver.Server].
type Runtime struct {
	stock.Runtime
	models modelService
	tools  *toolService
	logs   *logService

	sessions sync.Map // by root id
}

// Runtimes returns what makes the runtimes of one Pool. Together they run at most maxCommands at once, unless that is zero.
func Runtimes(h *host.Host, maxCommands int) func() *Runtime {
	commands := newCommandSlots(maxCommands)
	return func() *Runtime {
		return &Runtime{
			Runtime: stock.Runtime{Host: h},
			models:  modelService{client: h.Client}, tools: newToolService(h, commands), logs: newLogService(h.Store),
		}
	}
}

// Start implements [driver.Runtime].
func (r *Runtime) Start(ctx context.Context, conn driver.Conn) error {
	if _, err := r.Initialize(ctx, conn); err != nil || r.Host.Raw {
		return err
	}
	return sandbox.Check(r.Host.Agent(new(messages.Prompt)).Sandbox) // now, so that no token is spent on a run whose commands would be refused
}

// Session implements [driver.Runtime].
func (r *Runtime) Session(id string) driver.Session {
	s := &session{Session: stock.Session{Runtime: &r.Runtime, ID: id}, runtime: r}
	r.sessions.Store(id, s)
	return s
}

// Close implements [driver.Runtime].
func (r *Runtime) Close() {
	r.tools.closeAll()
	r.logs.closeAll() // after the tools, so that none runs beside the conversation's next turn
}

// A scope is what one request of the process is served under.
type scope struct {
	session string // the root session; empty if the request is about none that is open
	agent   *agent // the latest run's; nil if what the session may do is not known
	kept    *keptMessages
}

// Service implements [driver.Server].
func (r *Runtime) Service(root, method string) driver.Service {
	var serve func(context.Context, scope, *driver.Incoming) (any, error)
	switch method {
	case wire.MethodModel:
		serve = r.models.call
	case wire.MethodTools:
		serve = r.tools.list
	case wire.MethodTool:
		serve = r.tools.call
	case wire.MethodLog:
		serve = r.logs.read
	case wire.MethodAppend:
		serve = r.logs.append
	default:
		return nil
	}
	scope := scope{session: root}
	if found, ok := r.sessions.Load(root); ok {
		scope.agent, scope.kept = found.(*session).agent.Load(), &found.(*session).kept
	} else if r.Host.Raw {
		scope.agent = &agent{Agent: r.Host.Agent(new(messages.Prompt))}
	}
	return func(ctx context.Context, in *driver.Incoming) (any, error) { return serve(ctx, scope, in) }
}

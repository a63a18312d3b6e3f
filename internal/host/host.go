// Package host holds what the host does for a run, on dsh and on the bundled runtime
// alike: it completes the run's agent, calls its model, counts its tokens and chooses its sandbox.
package host

import (
	"sync"

	"go.uber.org/zap"

	"github.com/troupe/troupe/internal/model"
	"github.com/troupe/troupe/internal/sandbox"
	"github.com/troupe/troupe/messages"
	"github.com/troupe/troupe/store"
	"github.com/troupe/troupe/wire"
)

// A Host is what all the runtimes of a Pool share. Only Launch is required, and nobody changes it after [Host.Resolve].
type Host struct {
	Launch messages.Launch
	// InitializeParams has the workspace, as Cwd, and the model of a run that names none.
	wire.InitializeParams
	Endpoint messages.Endpoint
	Store    store.Store
	Sandbox  sandbox.Options
	// MaxCommands bounds the commands that the bundled runtime's agents run at once, unless it is zero.
	MaxCommands int
	// Handlers, by method, answer approvals and questions for a run that has no handler of its own. OnRequest answers the rest.
	Handlers  map[string]messages.Handler
	OnRequest messages.Handler
	Logger    *zap.Logger

	// Resolve sets the rest.

	// Client makes the model calls, so its limiters bind all the runtimes together.
	Client *model.Client
	// WorkRoots are the folders that a remote caller's runs may work in, or nil if any will do.
	WorkRoots    []string
	hasWorkspace bool      // the program has named one
	logged       sync.Once // by LogSandbox
}

// Handler returns what answers a runtime's request when its run does not, or nil.
func (h *Host) Handler(method string) messages.Handler {
	if handler := h.Handlers[method]; handler != nil {
		return handler
	}
	return h.OnRequest
}

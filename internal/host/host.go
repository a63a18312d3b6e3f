// Package host holds what the host does for a run, on dsh and on the bundled runtime
// alike: it completes the run's agent, calls its model, counts its tokens and chooses its sandbox.
package host

import (
	"fmt"
	"sync"

	"github.com/troupe/troupe/internal/model"
	"github.com/troupe/troupe/internal/sandbox"
	"github.com/troupe/troupe/messages"
	"github.com/troupe/troupe/wire"
)

const instrumentation = "github.com/troupe/troupe"

// A Host is what all the runtimes of a Pool share. Nobody changes it once they have it.
type Host struct {
	Config
	// Client makes the model calls, so its limiters bind all the runtimes together.
	Client *model.Client
	// WorkRoots are the folders that a remote caller's runs may work in, or nil if any will do.
	WorkRoots []string

	endpoint messages.Endpoint
	sandbox  sandbox.Options
	logged   sync.Once // by LogSandbox
}

// New checks cfg, and returns its Host, in which the defaults are filled in. An error names the field.
func New(cfg Config) (*Host, error) {
	if err := cfg.resolve(); err != nil {
		return nil, err
	}
	var opts model.Options
	if cfg.TracerProvider != nil {
		opts.Tracer = cfg.TracerProvider.Tracer(instrumentation)
	}
	if cfg.MeterProvider != nil && !cfg.isStock() {
		opts.Meter = cfg.MeterProvider.Meter(instrumentation)
	}
	client, err := model.NewClient(opts)
	if err != nil {
		return nil, fmt.Errorf("MeterProvider: %w", err)
	}
	return &Host{Config: cfg, Client: client, endpoint: cfg.endpoint(), sandbox: cfg.sandboxOptions(), WorkRoots: cfg.workRoots()}, nil
}

// Handler returns the Config's handler for a runtime's request, or nil.
func (c *Config) Handler(method string) messages.Handler {
	if handler := c.Person(method); handler != nil {
		return handler
	}
	return c.OnRequest
}

// Person returns the Config's handler for approvals or for questions, or nil.
func (c *Config) Person(method string) messages.Handler {
	switch {
	case method == wire.MethodApproval && c.OnApproval != nil:
		return messages.ApprovalHandler(c.OnApproval)
	case method == wire.MethodQuestion && c.OnQuestion != nil:
		return messages.QuestionHandler(c.OnQuestion)
	}
	return nil
}

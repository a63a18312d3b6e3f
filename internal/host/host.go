// Package host holds what the host does for a run, on dsh and on the bundled runtime
// alike: it completes the run's agent, calls its model, counts its tokens and chooses its sandbox.
package host

import (
	"fmt"

	"github.com/troupe/troupe/internal/model"
	"github.com/troupe/troupe/internal/sandbox"
	"github.com/troupe/troupe/messages"
	"github.com/troupe/troupe/wire"
)

const instrumentation = "github.com/troupe/troupe"

// A Host is what all the runtimes of a Pool share. Nobody changes it once they have it.
type Host struct {
	Config
	// Raw means that a harness.Client sends the requests, the handshake included.
	Raw bool
	// Client makes the model calls, so its limiters bind all the runtimes together.
	Client *model.Client

	endpoint  messages.Endpoint
	sandbox   sandbox.Options
	workRoots []string // for remote callers
}

// New returns the Host of a resolved Config.
func New(cfg Config) (*Host, error) {
	var opts model.Options
	if cfg.TracerProvider != nil {
		opts.Tracer = cfg.TracerProvider.Tracer(instrumentation)
	}
	if cfg.MeterProvider != nil && !cfg.isStock() {
		opts.Meter = cfg.MeterProvider.Meter(instrumentation)
	}
	client, err := model.NewClient(opts)
	if err != nil {
		return nil, fmt.Errorf("bad config: MeterProvider: %w", err)
	}
	return &Host{Config: cfg, Client: client, endpoint: cfg.endpoint(), sandbox: cfg.sandboxOptions(), workRoots: cfg.WorkRoots()}, nil
}

// Handler returns the Config's handler for a runtime's request, or nil.
func (c *Config) Handler(method string) messages.Handler {
	switch {
	case method == wire.MethodApproval && c.OnApproval != nil:
		return messages.ApprovalHandler(c.OnApproval)
	case method == wire.MethodQuestion && c.OnQuestion != nil:
		return messages.QuestionHandler(c.OnQuestion)
	}
	return c.OnRequest
}

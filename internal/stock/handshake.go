package stock

import (
	"context"
	"errors"
	"fmt"

	"github.com/troupe/troupe/internal/driver"
	"github.com/troupe/troupe/messages"
	"github.com/troupe/troupe/wire"
)

// stockName is what upstream's server calls itself.
const stockName = "deepseek-harness-sdk-runtime"

// Start implements [driver.Runtime].
func (r *Runtime) Start(ctx context.Context, conn driver.Conn) error {
	server, err := r.Initialize(ctx, conn)
	switch h, can := r.Host, server.Capabilities; {
	case err != nil || h.Raw:
		return err
	case can.Hosted:
		return fmt.Errorf("%w: this is the bundled runtime, which needs the Launch that bundled.Launch returns", errors.ErrUnsupported)
	case h.OnApproval != nil, h.OnQuestion != nil:
		return r.requireNewer(ctx, "OnApproval and OnQuestion")
	case h.ReasoningEffort != "" && server.Name == stockName:
		return r.requireNewer(ctx, "ReasoningEffort (--reasoning-effort)")
	}
	return nil
}

// Initialize does the handshake, unless that is left to a harness.Client, and learns what the process announces.
func (r *Runtime) Initialize(ctx context.Context, conn driver.Conn) (server wire.InitializeResult, err error) {
	if r.Conn = conn; r.Host.Raw {
		return server, nil
	}
	result, err := conn.Call(ctx, wire.MethodInitialize, r.Host.InitializeParams(), r.Host.InitializeTimeout)
	if err != nil {
		return server, err
	}
	server, err = messages.ParseInitializeResult(result)
	if r.announced = server.Capabilities; r.announced.Resume {
		r.resume.Store(supportPresent)
	}
	return server, err
}

// requireNewer refuses an older runtime, which would silently ignore a setting of the
// handshake. The only sign of one is that it lacks session/wait.
func (r *Runtime) requireNewer(ctx context.Context, setting string) error {
	_, err := r.Conn.Call(ctx, wire.MethodWait, wire.SessionParams{SessionID: messages.NewOneShotID()}, r.Host.InitializeTimeout)
	switch {
	case isUnknownMethod(err):
		return driver.Unsupported(setting)
	case driver.IsRefusal(err): // it has the method, but not this made-up session
		return nil
	}
	return err
}

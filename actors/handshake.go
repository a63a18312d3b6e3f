package actors

import (
	"context"
	"errors"
	"fmt"

	"github.com/troupe/troupe/internal/sandbox"
	"github.com/troupe/troupe/messages"
	"github.com/troupe/troupe/wire"
)

// stockName is what upstream's server calls itself.
const stockName = "deepseek-harness-sdk-runtime"

// handshakeDone is the outcome of handshake.
type handshakeDone struct {
	announced wire.Capabilities
	err       error
}

// handshake initializes a process, and checks that it can serve cfg.
func handshake(ctx context.Context, cfg *settings, conn *rpc) (wire.Capabilities, error) {
	params := cfg.InitializeParams()
	result, err := conn.call(ctx, wire.MethodInitialize, params, cfg.InitializeTimeout)
	if err != nil {
		return wire.Capabilities{}, err
	}
	server, err := messages.ParseInitializeResult(result)
	switch {
	case err != nil, server.Capabilities.Hosted:
	case params.ApprovalRequests, params.Capabilities.UserQuestions:
		err = requireNewer(ctx, cfg, conn, "OnApproval and OnQuestion")
	case params.ReasoningEffort != "" && server.Name == stockName:
		err = requireNewer(ctx, cfg, conn, "ReasoningEffort (--reasoning-effort)")
	}
	if err == nil && server.Capabilities.Hosted && !cfg.Launch.Hosted {
		err = fmt.Errorf("%w: this is the bundled runtime, which needs the Launch that bundled.Launch returns", errors.ErrUnsupported)
	}
	if err == nil && server.Capabilities.Hosted {
		err = sandbox.Check(cfg.sandbox) // now, so that no token is spent on a run whose commands would be refused
	}
	return server.Capabilities, err
}

// requireNewer refuses an older runtime, which would silently ignore a setting of the
// handshake. The only sign of one is that it lacks session/wait.
func requireNewer(ctx context.Context, cfg *settings, conn *rpc, setting string) error {
	_, err := conn.call(ctx, wire.MethodWait, wire.SessionParams{SessionID: messages.NewOneShotID()}, cfg.InitializeTimeout)
	switch {
	case isUnknownMethod(err):
		return unsupported(setting)
	case isRefusal(err): // it has the method, but not this made-up session
		return nil
	}
	return err
}

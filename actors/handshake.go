package actors

import (
	"context"
	"errors"
	"fmt"

	"github.com/troupe/troupe/internal/sandbox"
	"github.com/troupe/troupe/messages"
	"github.com/troupe/troupe/wire"
)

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
	if err == nil && !server.Capabilities.Hosted && (params.ApprovalRequests || params.Capabilities.UserQuestions) {
		err = checkAsksForApproval(ctx, cfg, conn)
	}
	if err == nil && server.Capabilities.Hosted && !cfg.Launch.Hosted {
		err = fmt.Errorf("%w: this is the bundled runtime, which needs the Launch that bundled.Launch returns", errors.ErrUnsupported)
	}
	if err == nil && server.Capabilities.Hosted {
		err = sandbox.Check(cfg.sandbox) // now, so that no token is spent on a run whose commands would be refused
	}
	return server.Capabilities, err
}

// checkAsksForApproval refuses an older runtime, which would ignore the opt-in and
// run its tools unapproved. The only sign of one is that it lacks session/wait.
func checkAsksForApproval(ctx context.Context, cfg *settings, conn *rpc) error {
	_, err := conn.call(ctx, wire.MethodWait, wire.SessionParams{SessionID: messages.NewOneShotID()}, cfg.InitializeTimeout)
	switch {
	case isUnknownMethod(err):
		return unsupported("OnApproval and OnQuestion")
	case isRefusal(err): // it has the method, but not this made-up session
		return nil
	}
	return err
}

package gateway

import (
	"context"
	"errors"
	"io"
	"sync"

	"github.com/troupe/troupe/internal/model"
	"github.com/troupe/troupe/messages"
)

// A Run says how the calls of one run are made.
type Run struct {
	Endpoint messages.Endpoint
	Tenant   string
	// Hooks is called once for each call, and may be nil. A web search has no session id.
	Hooks func(sessionID string) model.Hooks
}

// A Pass lets dsh make the calls of one Run.
type Pass struct {
	// Token is what dsh sends as its API key.
	Token string

	gateway *Gateway
	run     Run
	ctx     context.Context
	cancel  context.CancelFunc
	calls   sync.WaitGroup

	mu       sync.Mutex
	begun    bool             // a call has been answered
	failures map[string]error // of each session's latest call
}

// Failure returns why that session's latest call failed: a [*model.Error], or the
// error of Hooks.Allow. It is nil if the call succeeded or was cancelled.
func (p *Pass) Failure(sessionID string) error {
	p.mu.Lock()
	defer p.mu.Unlock()
	if broken, ok := errors.AsType[*model.BrokenError](p.failures[sessionID]); ok {
		return broken.Cause
	}
	return p.failures[sessionID]
}

// Revoke ends the run's calls, waits for them, and refuses further ones. No hook is called after it.
func (p *Pass) Revoke() {
	p.gateway.mu.Lock()
	delete(p.gateway.passes, p.Token)
	p.gateway.mu.Unlock()

	p.mu.Lock()
	p.cancel()
	p.mu.Unlock()
	p.calls.Wait()
}

// enter counts a call, unless the run has ended.
func (p *Pass) enter() bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.ctx.Err() != nil {
		return false
	}
	p.calls.Add(1)
	return true
}

// relay makes a call, as [model.Client.Relay] does, and records how it ended.
func (p *Pass) relay(ctx context.Context, call *model.Relayed, out io.Writer) (end []byte, err error) {
	p.mu.Lock()
	call.Tenant, call.Begun = p.run.Tenant, p.begun
	if broken, ok := errors.AsType[*model.BrokenError](p.failures[call.SessionID]); ok {
		call.Faults = broken.Faults
	}
	delete(p.failures, call.SessionID)
	p.mu.Unlock()

	var hooks model.Hooks
	if p.run.Hooks != nil {
		hooks = p.run.Hooks(call.SessionID)
	}
	end, err = p.gateway.client.Relay(ctx, p.run.Endpoint, call, out, hooks)
	if err != nil && errors.Is(err, ctx.Err()) {
		return nil, errNoRun
	}
	p.record(call.SessionID, err)
	return end, err
}

func (p *Pass) record(sessionID string, err error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if err != nil {
		p.failures[sessionID] = err
	} else {
		p.begun = true
	}
}

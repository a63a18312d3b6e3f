package stock

import (
	"context"

	"github.com/troupe/troupe/internal/driver"
	"github.com/troupe/troupe/messages"
	"github.com/troupe/troupe/wire"
)

// Start implements [driver.Runtime].
func (r *Runtime) Start(ctx context.Context, conn driver.Conn) error {
	params := r.Host.InitializeParams
	if !r.noHandshake {
		err := CheckEffort(params, func(probe any) ([]byte, error) {
			return conn.Call(ctx, wire.MethodInitialize, probe)
		})
		if err != nil {
			return err
		}
	}
	server, err := r.Initialize(ctx, conn)
	if err != nil || r.noHandshake {
		return err
	}
	return CheckHandlers(params, server.Capabilities)
}

// Initialize does the handshake, unless that is left to a harness.Client, and learns what the process announces.
func (r *Runtime) Initialize(ctx context.Context, conn driver.Conn) (server wire.InitializeResult, err error) {
	if r.Conn = conn; r.noHandshake {
		return server, nil
	}
	result, err := conn.Call(ctx, wire.MethodInitialize, r.Host.InitializeParams)
	if err != nil {
		return server, err
	}
	server, err = messages.ParseInitializeResult(result)
	r.Assume(server.Capabilities)
	return server, err
}

// CheckEffort refuses a stock runtime that would ignore the reasoning effort in params. One that
// reads it shows so by refusing a handshake with an empty effort, which initialize is given to send.
func CheckEffort(params wire.InitializeParams, initialize func(probe any) ([]byte, error)) error {
	if params.ReasoningEffort == "" {
		return nil
	}
	_, err := initialize(struct {
		wire.InitializeParams
		ReasoningEffort string `json:"reasoningEffort"`
	}{InitializeParams: params})
	switch {
	case refusesEffort(err):
		return nil
	case err == nil:
		return driver.Unsupported("ReasoningEffort, as it does not show that it reads it")
	}
	return err
}

// CheckHandlers refuses a runtime that would never call a handler which params offer it.
func CheckHandlers(params wire.InitializeParams, can wire.Capabilities) error {
	switch {
	case params.ApprovalRequests && !can.Approvals:
		return driver.Unsupported("OnApproval, as it does not say that it asks for approvals")
	case params.Capabilities.UserQuestions && !can.Questions:
		return driver.Unsupported("OnQuestion, as it does not say that it asks questions")
	}
	return nil
}

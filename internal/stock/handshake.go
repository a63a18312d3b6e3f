package stock

import (
	"context"

	"github.com/troupe/troupe/internal/driver"
	"github.com/troupe/troupe/messages"
	"github.com/troupe/troupe/wire"
)

// Start implements [driver.Runtime].
func (r *Runtime) Start(ctx context.Context, conn driver.Conn) error {
	if r.Conn = conn; r.noHandshake {
		return nil
	}
	server, err := Handshake(r.Host.InitializeParams, func(params any) ([]byte, error) { return conn.Call(ctx, wire.MethodInitialize, params) })
	r.Assume(server.Capabilities)
	return err
}

// Initialize does the handshake, and checks nothing of what the process announces.
func (r *Runtime) Initialize(ctx context.Context, conn driver.Conn) (wire.InitializeResult, error) {
	r.Conn = conn
	result, err := conn.Call(ctx, wire.MethodInitialize, r.Host.InitializeParams)
	if err != nil {
		return wire.InitializeResult{}, err
	}
	return messages.ParseInitializeResult(result)
}

// Handshake has initialize send params, and refuses a runtime that would ignore one of them.
func Handshake(params wire.InitializeParams, initialize func(params any) ([]byte, error)) (server wire.InitializeResult, err error) {
	if err := checkEffort(params, initialize); err != nil {
		return server, err
	}
	result, err := initialize(params)
	if err != nil {
		return server, err
	}
	if server, err = messages.ParseInitializeResult(result); err != nil {
		return server, err
	}
	return server, CheckHandlers(params, server.Capabilities)
}

// checkEffort refuses a stock runtime that would ignore the reasoning effort in params. One that
// reads it shows so by refusing a handshake with an empty effort, which initialize is given to send.
func checkEffort(params wire.InitializeParams, initialize func(probe any) ([]byte, error)) error {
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

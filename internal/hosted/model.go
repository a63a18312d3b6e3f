package hosted

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"sync/atomic"

	"github.com/troupe/troupe/internal/driver"
	"github.com/troupe/troupe/internal/host"
	"github.com/troupe/troupe/internal/model"
	"github.com/troupe/troupe/wire"
)

// A modelService makes the bundled runtime's model calls.
type modelService struct {
	client    *model.Client
	lastTools atomic.Pointer[decodedTools]
}

type decodedTools struct {
	raw   json.RawMessage
	tools []model.Tool
}

// What a modelService sends to the runtime.
type (
	modelItem struct {
		Kind string      `json:"kind,omitempty"` // of a delta
		Text string      `json:"text,omitempty"`
		Wait *model.Wait `json:"wait,omitempty"`
	}
	// modelResult is empty if the call was cancelled.
	modelResult struct {
		Reply   *model.Reply `json:"reply,omitempty"`
		Failure *model.Error `json:"failure,omitempty"`
		Kept    bool         `json:"kept,omitempty"` // the host has kept the request's messages
	}
)

// call is the service for [wire.MethodModel].
func (s *modelService) call(ctx context.Context, scope scope, in *driver.Incoming) (any, error) {
	var request struct {
		model.Request
		RawTools json.RawMessage `json:"tools"`
		Dir      string          `json:"cwd"`
		Kept     int             `json:"kept"` // how many kept messages come before its own
	}
	agent := scope.agent
	if err := wire.Decode(in.Params, &request); err != nil || agent == nil {
		return modelResult{}, err
	}
	in.Params = nil // a history is large, and the call may wait for minutes
	tools, err := s.decodeTools(request.RawTools)
	if err = cmp.Or(err, scope.kept.complete(&request.Request, request.Kept)); err != nil {
		return nil, err
	}
	request.Tools, request.RawTools = tools, nil
	request.Tenant = agent.Tenant
	request.System += agent.workspaceInstructions(request.Dir)
	if request.Purpose == "" {
		request.ReasoningEffort = agent.Effort
		if agent.meter != nil && agent.steps.Add(1) > int64(agent.MaxSteps) {
			return modelResult{Failure: &model.Error{Code: host.CodeSteps, Message: "the run has made all its model calls"}}, nil
		}
	}
	deltas := &deltaMerger{send: func(item modelItem) { in.Send(item) }, watched: agent.observed || in.Subscribed}
	agent.mergers.Store(deltas, nil)
	defer agent.mergers.Delete(deltas)
	defer deltas.endAttempt()
	var hooks model.Hooks
	if meter := agent.meter; meter != nil {
		request.Begun, hooks = meter.Spent() > 0, meter.Hooks()
	}
	hooks.Delta = deltas.add
	hooks.Wait = func(wait model.Wait) {
		deltas.endAttempt()
		in.Send(modelItem{Wait: &wait})
	}

	reply, err := s.client.Call(ctx, agent.Endpoint, &request.Request, hooks)
	switch failure, failed := errors.AsType[*model.Error](err); {
	case ctx.Err() != nil:
		return modelResult{}, nil
	case failed:
		return modelResult{Failure: failure}, nil
	case err != nil:
		return modelResult{Failure: &model.Error{Code: host.CodeBudget, Message: err.Error()}}, nil
	}
	return modelResult{Reply: reply, Kept: request.Purpose == "" && scope.kept.keep(in.Context, &request.Request)}, nil
}

// decodeTools lets calls share their tools, which are most of a short request and are usually those of the last call.
func (s *modelService) decodeTools(raw json.RawMessage) (tools []model.Tool, err error) {
	if last := s.lastTools.Load(); last != nil && bytes.Equal(last.raw, raw) {
		return last.tools, nil
	}
	if raw != nil {
		err = wire.Decode(raw, &tools)
	}
	if err == nil {
		s.lastTools.Store(&decodedTools{raw, tools})
	}
	return tools, err
}

package actors

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"
	"sync/atomic"

	"github.com/troupe/troupe/internal/environ"
	"github.com/troupe/troupe/internal/model"
	"github.com/troupe/troupe/messages"
	"github.com/troupe/troupe/wire"
)

const (
	// codeBudget ends a turn whose token budget allows no further attempt.
	codeBudget = "TOKEN_BUDGET"
	// codeSteps ends one whose run has made all its model calls.
	codeSteps = "MAX_STEPS"

	instrumentation = "github.com/troupe/troupe"
)

// A modelService makes the bundled runtime's model calls. All the runtimes of a Pool share one, and so its limiters.
type modelService struct {
	client    *model.Client
	endpoint  messages.Endpoint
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

func newModelService(cfg *Config) (*modelService, error) {
	var opts model.Options
	if cfg.TracerProvider != nil {
		opts.Tracer = cfg.TracerProvider.Tracer(instrumentation)
	}
	if cfg.MeterProvider != nil && cfg.Launch.Hosted {
		opts.Meter = cfg.MeterProvider.Meter(instrumentation)
	}
	client, err := model.NewClient(opts)
	if err != nil {
		return nil, fmt.Errorf("bad config: MeterProvider: %w", err)
	}
	return &modelService{client: client, endpoint: cfg.endpoint()}, nil
}

// call is the service for [wire.MethodModel].
func (s *modelService) call(ctx context.Context, scope scope, in *incoming) (any, error) {
	var request struct {
		model.Request
		RawTools json.RawMessage `json:"tools"`
		Dir      string          `json:"cwd"`
		Kept     int             `json:"kept"` // how many kept messages come before its own
	}
	agent := scope.agent
	if err := wire.Decode(in.params, &request); err != nil || agent == nil {
		return modelResult{}, err
	}
	in.params = nil // a history is large, and the call may wait for minutes
	tools, err := s.decodeTools(request.RawTools)
	if err = cmp.Or(err, scope.kept.complete(&request.Request, request.Kept)); err != nil {
		return nil, err
	}
	request.Tools, request.RawTools = tools, nil
	request.Tenant = agent.tenant
	request.System += agent.workspaceInstructions(request.Dir)
	if request.Purpose == "" {
		request.ReasoningEffort = agent.effort
		if agent.meter != nil && !agent.meter.step() {
			return modelResult{Failure: &model.Error{Code: codeSteps, Message: agent.meter.tooManySteps().Error()}}, nil
		}
	}
	deltas := &deltaMerger{send: func(item modelItem) { in.send(item) }, watched: agent.observed || in.subscribed}
	agent.mergers.Store(deltas, nil)
	defer agent.mergers.Delete(deltas)
	defer deltas.endAttempt()
	hooks := model.Hooks{
		Delta: deltas.add,
		Wait: func(wait model.Wait) {
			deltas.endAttempt()
			in.send(modelItem{Wait: &wait})
		},
	}
	if meter := agent.meter; meter != nil {
		request.Begun = meter.spentTokens() > 0
		hooks.Allow = meter.noneLeft
		hooks.Usage = func(usage wire.Usage, final bool) { meter.update(in, usage, final) }
	}

	reply, err := s.client.Call(ctx, agent.endpoint, &request.Request, hooks)
	switch failure, failed := errors.AsType[*model.Error](err); {
	case ctx.Err() != nil:
		return modelResult{}, nil
	case failed:
		return modelResult{Failure: failure}, nil
	case err != nil:
		return modelResult{Failure: &model.Error{Code: codeBudget, Message: err.Error()}}, nil
	}
	return modelResult{Reply: reply, Kept: request.Purpose == "" && scope.kept.keep(in.ctx, &request.Request)}, nil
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

// endpoint returns c.Endpoint, with the URL and the key that the Launch gives if it has none.
func (c *Config) endpoint() messages.Endpoint {
	e := c.Endpoint
	e.BaseURL = cmp.Or(e.BaseURL, c.Launch.variable(environ.BaseURL, c.Launch.BaseURL))
	e.APIKey = cmp.Or(e.APIKey, c.Launch.variable(environ.APIKey, c.Launch.APIKey))
	return e
}

func (c *Config) checkEndpoint() error {
	if !c.Launch.Hosted {
		if c.Endpoint != (messages.Endpoint{}) {
			return fmt.Errorf("%w: Endpoint is for the bundled runtime; any other calls its model itself", errors.ErrUnsupported)
		}
		return nil
	}
	if err := c.endpoint().Check(); err != nil {
		return fmt.Errorf("in Endpoint, or %s and %s: %w", environ.BaseURL, environ.APIKey, err)
	}
	return nil
}

// variable returns the value that a variable would have in the process, with own between Env and AddEnv.
func (l *Launch) variable(name, own string) string {
	env := l.Env
	if env == nil {
		env = []string{name + "=" + os.Getenv(name)}
	}
	if own != "" {
		env = []string{name + "=" + own}
	}
	for _, pair := range slices.Backward(slices.Concat(env, l.AddEnv)) {
		if value, ok := strings.CutPrefix(pair, name+"="); ok {
			return value
		}
	}
	return ""
}

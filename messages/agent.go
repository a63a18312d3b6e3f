package messages

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"math"
	"reflect"
	"slices"
	"strings"
	"unicode/utf8"

	"github.com/troupe/troupe/wire"
)

// An Agent is a harness.Agent without its tools' and handlers' functions, so that it can be sent to another machine.
type Agent struct {
	Instructions    string      `json:"instructions,omitempty"`
	AgentsMD        bool        `json:"agentsMd,omitempty"`
	Model           string      `json:"model,omitempty"`
	ReasoningEffort string      `json:"reasoningEffort,omitempty"`
	MaxTokens       int         `json:"maxTokens,omitempty"`
	MaxSteps        int         `json:"maxSteps,omitempty"`
	Endpoint        Endpoint    `json:"endpoint,omitzero"`
	Tools           []wire.Tool `json:"tools,omitempty"`
	Sandbox         Sandbox     `json:"sandbox,omitzero"`
	InheritSandbox  bool        `json:"inheritSandbox,omitempty"`
	// Subagents has the agent of each of Tools that is one, by the tool's name. Its Sandbox, MaxSteps and hooks are the run's.
	Subagents map[string]*Agent `json:"subagents,omitempty"`

	Temperature *float64                   `json:"temperature,omitempty"`
	TopP        *float64                   `json:"topP,omitempty"`
	Seed        *int64                     `json:"seed,omitempty"`
	ToolChoice  string                     `json:"toolChoice,omitempty"`
	Extra       map[string]json.RawMessage `json:"extra,omitempty"`
	Fallbacks   []Fallback                 `json:"fallbacks,omitempty"`

	// The hooks cannot be sent, so a cluster's client refuses them.
	AroundModel ModelHook `json:"-"`
	AroundTool  ToolHook  `json:"-"`
}

func isToolName(name string) bool {
	const allowed = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789-_"
	return name != "" && len(name) <= 64 && strings.Trim(name, allowed) == ""
}

func (a *Agent) check() error {
	taken := map[string]bool{wire.QuestionTool: true, wire.AnswerTool: true, "run_code": true} // upstream reserves the last
	for _, tool := range a.Tools {
		switch {
		case !isToolName(tool.Name):
			return fmt.Errorf("the name of the tool %q is not 1 to 64 letters, digits, dashes and underscores", tool.Name)
		case taken[tool.Name]:
			return fmt.Errorf("the name of the tool %q is taken", tool.Name)
		}
		taken[tool.Name] = true
	}
	for name, subagent := range a.Subagents {
		if subagent == nil {
			return fmt.Errorf("the subagent %q is missing", name)
		} else if err := subagent.check(); err != nil {
			return fmt.Errorf("the subagent %q: %w", name, err)
		}
	}
	switch {
	case a.MaxTokens < 0 || a.MaxSteps < 0:
		return errors.New("the agent's MaxTokens or MaxSteps is negative")
	case a.InheritSandbox && !reflect.ValueOf(a.Sandbox).IsZero():
		return errors.New("the agent has both a Sandbox and InheritSandbox")
	case !utf8.ValidString(a.Instructions):
		return errors.New("the agent's Instructions are not UTF-8")
	}
	if err := a.Endpoint.Check(); err != nil {
		return fmt.Errorf("the agent's Endpoint: %w", err)
	}
	if err := a.checkFallbacks(); err != nil {
		return err
	}
	return a.checkSettings()
}

// UsesWorkspace reports whether the agent, or a subagent of it, has a tool that needs a working directory and a sandbox.
func (a *Agent) UsesWorkspace() bool {
	for _, subagent := range a.Subagents {
		if subagent.UsesWorkspace() {
			return true
		}
	}
	return slices.ContainsFunc(a.Tools, func(t wire.Tool) bool { return t.Name != "subagent" && t.Parameters == nil })
}

// A Steering is a message for a run that is under way.
type Steering struct {
	Text string
	// Reply has room for one error, and gets it from whoever receives the Steering.
	// It is nil if the run will take the message into account.
	Reply chan<- error
}

// The values of an agent's ToolChoice, beside the name of a tool.
const (
	ToolChoiceAuto     = "auto"
	ToolChoiceNone     = "none"
	ToolChoiceRequired = "required"
)

// ForcesCall reports whether a ToolChoice makes the model call a tool.
func ForcesCall(choice string) bool {
	return choice != "" && choice != ToolChoiceAuto && choice != ToolChoiceNone
}

// reservedFields are those of a request's body that Troupe depends on, or has a setting for.
var reservedFields = strings.Fields(`model messages tools tool_choice functions function_call stream stream_options n
	max_tokens max_completion_tokens reasoning_effort temperature top_p seed`)

// ShapesCalls reports whether the agent has a setting or a hook that needs the bundled runtime.
func (a *Agent) ShapesCalls() bool {
	return a.Temperature != nil || a.TopP != nil || a.Seed != nil || a.ToolChoice != "" ||
		len(a.Extra) > 0 || len(a.Fallbacks) > 0 || a.AroundModel != nil || a.AroundTool != nil
}

func (a *Agent) checkSettings() error {
	for name := range a.Extra {
		// Servers that are written in Go read a name in any case.
		if slices.ContainsFunc(reservedFields, func(field string) bool { return strings.EqualFold(field, name) }) {
			return fmt.Errorf("the agent's Extra has the field %q, which Troupe sets", name)
		}
	}
	isChosen := func(t wire.Tool) bool { return a.ToolChoice == ToolChoiceRequired || a.ToolChoice == t.Name }
	switch {
	case !isWithin(a.Temperature, math.MaxFloat64):
		return errors.New("the agent's Temperature is not a number from 0 up")
	case !isWithin(a.TopP, 1):
		return errors.New("the agent's TopP is not a number from 0 to 1")
	case ForcesCall(a.ToolChoice) && !slices.ContainsFunc(a.Tools, isChosen):
		return fmt.Errorf("the agent has no tool for its ToolChoice %q", a.ToolChoice)
	}
	return nil
}

func isWithin(setting *float64, most float64) bool {
	return setting == nil || 0 <= *setting && *setting <= most
}

// A Fallback is a model that answers when those before it are down or overloaded.
type Fallback struct {
	// Model is empty for the agent's.
	Model string `json:"model,omitempty"`
	// Endpoint is completed from the agent's if it has no BaseURL.
	Endpoint Endpoint `json:"endpoint,omitzero"`
}

func (a *Agent) checkFallbacks() error {
	for i, fallback := range a.Fallbacks {
		e := fallback.Endpoint
		if err := e.Check(); err != nil {
			return fmt.Errorf("the agent's Fallbacks[%d]: %w", i, err)
		}
		// They may be meant for the Config's server, and would go to the agent's.
		if e.BaseURL == "" && a.Endpoint.BaseURL != "" && (e.APIKey != "" || len(e.Headers) > 0) {
			return fmt.Errorf("the agent's Fallbacks[%d] has a key or headers, and no BaseURL to say which server they are for", i)
		}
	}
	return nil
}

// A ModelHook wraps each model call. harness.ModelHook has the rules.
type ModelHook = func(ctx context.Context, call ModelCall, next func(context.Context, ModelCall) (ModelReply, error)) (ModelReply, error)

// A ToolHook wraps each tool call. harness.ToolHook has the rules.
type ToolHook = func(ctx context.Context, call wire.ToolRequest, next func(context.Context) (string, error)) (string, error)

// A ModelCall is what the model is about to be asked. It is the hook's own copy.
type ModelCall struct {
	// Instructions and Messages may be changed, for this call alone. A message's ID is its place in the
	// history, and keeps with it what the hook does not see, such as a provider's signature.
	Instructions string
	Messages     []Message
	// Stream may be set to have the text shown as it comes, before the hook has seen it.
	Stream bool

	// The rest must not be changed.
	SessionID string // the root's or a subagent's
	Model     string
	Tools     []string
	Schema    json.RawMessage // of the run's typed answer
	Summary   bool            // the reply is to replace old messages
}

// A ModelReply is the answer to a [ModelCall].
type ModelReply struct {
	Text, Reasoning string
	ToolCalls       []wire.ToolCall
	// CutOff means that the reply has reached its cap, so that it fails the run.
	CutOff bool

	// Model and Usage say who answered, and at what cost. The run goes by its own record of them.
	Model string
	Usage wire.Usage
}

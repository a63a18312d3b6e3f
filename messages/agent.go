package messages

import (
	"encoding/json"
	"errors"
	"fmt"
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

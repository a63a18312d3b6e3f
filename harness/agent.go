package harness

import (
	"context"
	"errors"
	"slices"

	"github.com/troupe/troupe/internal/sandbox"
	"github.com/troupe/troupe/messages"
	"github.com/troupe/troupe/wire"
)

// An Agent is what answers a run. All of it binds the run's subagents too. The zero
// Agent has no instructions and no tools. A stock runtime refuses one.
type Agent struct {
	// Instructions are the system prompt, exactly as written.
	Instructions string
	// AgentsMD adds the working directory's AGENTS.md to them.
	AgentsMD bool

	// Model, ReasoningEffort and MaxTokens are as in [Config], and come from there if empty.
	Model, ReasoningEffort string
	MaxTokens              int
	// MaxSteps (500) bounds the model calls of a run and its subagents together. One more gives a [*LimitError].
	MaxSteps int
	// Endpoint's empty fields come from Config too, but a BaseURL of its own gets neither Config's key nor its HTTPClient.
	Endpoint Endpoint

	// Tools are all that it has.
	Tools []Tool
	// Sandbox is what its built-in tools may do, in place of Config's. Config's ReadOnly still holds.
	Sandbox Sandbox
	// InheritSandbox gives it Config's Sandbox, which on a cluster is the node's. Its own must then be empty.
	InheritSandbox bool

	// OnApproval and OnQuestion are as in Config, and come from there if nil.
	OnApproval func(ctx context.Context, approval Approval) (allow bool, err error)
	OnQuestion func(ctx context.Context, sessionID string, questions []Question) ([]Answer, error)
}

// CodingAgent returns the agent that a run has without [WithAgent], where it also has Config's Sandbox.
func CodingAgent() Agent {
	return Agent{Instructions: "You are a coding agent.", AgentsMD: true, Tools: []Tool{Bash, Read, Write, Edit, Glob, Grep, Subagent}}
}

// WithAgent has agent answer the run. A conversation's agent may change between
// turns, but once it has had one, a turn without WithAgent gives [ErrInvalid].
func WithAgent(agent Agent) RunOption {
	agent.Tools = slices.Clone(agent.Tools)
	spec, err := agent.spec()
	return func(o *runOptions) {
		o.Agent, o.agent, o.err = spec, &agent, errors.Join(o.err, err)
	}
}

func (a *Agent) spec() (*messages.Agent, error) {
	policy, err := sandbox.Absolute(a.Sandbox)
	spec := &messages.Agent{
		Instructions: a.Instructions, AgentsMD: a.AgentsMD, Model: a.Model, ReasoningEffort: a.ReasoningEffort,
		MaxTokens: a.MaxTokens, MaxSteps: a.MaxSteps, Endpoint: a.Endpoint, Sandbox: policy, InheritSandbox: a.InheritSandbox,
	}
	errs := []error{err}
	for _, tool := range a.Tools {
		spec.Tools, errs = append(spec.Tools, tool.spec), append(errs, tool.err)
	}
	return spec, errors.Join(errs...)
}

// handlers returns what answers the runtime's requests for a, by method.
func (a *Agent) handlers() map[string]messages.Handler {
	handlers := map[string]messages.Handler{}
	if a == nil {
		return handlers
	}
	handlers[wire.MethodCallerTool] = a.runTool
	if a.OnApproval != nil {
		handlers[wire.MethodApproval] = messages.ApprovalHandler(a.OnApproval)
	}
	if a.OnQuestion != nil {
		handlers[wire.MethodQuestion] = messages.QuestionHandler(a.OnQuestion)
	}
	return handlers
}

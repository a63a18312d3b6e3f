package harness

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"reflect"
	"slices"

	"github.com/troupe/troupe/internal/host"
	"github.com/troupe/troupe/internal/sandbox"
	"github.com/troupe/troupe/messages"
	"github.com/troupe/troupe/wire"
)

// An Agent is what answers a run. All of it binds the run's subagents too. The zero
// Agent has no instructions and no tools. A stock runtime refuses one, and dsh the fields from Fallbacks to AroundTool.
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
	// Endpoint's empty fields come from Config too, but a BaseURL of its own gets none of Config's key, Headers and HTTPClient.
	Endpoint Endpoint
	// Fallbacks are tried in order when the model is down or overloaded.
	Fallbacks []Fallback

	// Temperature, TopP and Seed are sent only if they are set.
	Temperature, TopP *float64
	Seed              *int64
	// ToolChoice is "auto", "none", "required" or the name of one of Tools.
	// With "none" no call runs, whatever the server sends. The last two bind only the first reply to its prompt, so that the run can end.
	ToolChoice string
	// Extra has further fields for the body of each request. One that Troupe depends on, or has a setting for, gives [ErrInvalid].
	Extra map[string]any

	// AroundModel and AroundTool wrap each model call and each tool call. A cluster's client refuses them.
	AroundModel ModelHook
	AroundTool  ToolHook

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

// A Fallback is a model that answers in place of an agent's own. It is [messages.Fallback].
//
//	Model    string   // empty for the agent's
//	Endpoint Endpoint // without a BaseURL it is completed from the agent's; with one, it gets none of its secrets
type Fallback = messages.Fallback

// CodingAgent returns the agent that a run has without [WithAgent], where it also has Config's Sandbox.
func CodingAgent() Agent {
	agent := Agent{Instructions: host.CodingAgent.Instructions, AgentsMD: host.CodingAgent.AgentsMD}
	for _, spec := range host.CodingAgent.Tools {
		agent.Tools = append(agent.Tools, Tool{spec: spec})
	}
	return agent
}

// WithAgent has agent answer the run. A conversation's agent may change between
// turns, but once it has had one, a turn without WithAgent gives [ErrInvalid].
func WithAgent(agent Agent) RunOption {
	agent.Tools, agent.Endpoint.Headers = slices.Clone(agent.Tools), maps.Clone(agent.Endpoint.Headers)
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
		Temperature: clone(a.Temperature), TopP: clone(a.TopP), Seed: clone(a.Seed), ToolChoice: a.ToolChoice,
		AroundModel: markModelHook(a.AroundModel), AroundTool: markToolHook(a.AroundTool),
	}
	errs := []error{err}
	for _, fallback := range a.Fallbacks {
		fallback.Endpoint.Headers = maps.Clone(fallback.Endpoint.Headers)
		spec.Fallbacks = append(spec.Fallbacks, fallback)
	}
	if len(a.Extra) > 0 {
		spec.Extra = map[string]json.RawMessage{}
	}
	for name, value := range a.Extra {
		if spec.Extra[name], err = json.Marshal(value); err != nil {
			errs = append(errs, fmt.Errorf("the field %q of the agent's Extra: %w", name, err))
		}
	}
	for _, tool := range a.Tools {
		spec.Tools, errs = append(spec.Tools, tool.spec), append(errs, tool.err)
		if tool.agent == nil {
			continue
		}
		if spec.Subagents == nil {
			spec.Subagents = map[string]*messages.Agent{}
		}
		spec.Subagents[tool.Name()], err = a.subagent(*tool.agent).spec()
		errs = append(errs, err)
	}
	return spec, errors.Join(errs...)
}

// AsTool returns a as a named subagent: a tool that takes a prompt, and returns a's last reply. Its calls may overlap.
//
// It works within the run, as any subagent does: the run's tenant, budget, MaxSteps, Sandbox, handlers and hooks bind it, and one
// of its own gives [ErrInvalid]. Without a BaseURL or key it has its parent's Endpoint, and then its Model and Fallbacks if it names no Model.
// But Headers or an HTTPClient of its own are never used with its parent's BaseURL: it then calls the Config's server. dsh refuses it.
func (a Agent) AsTool(name, description string) Tool {
	a.Tools, a.Endpoint.Headers = slices.Clone(a.Tools), maps.Clone(a.Endpoint.Headers)
	t := Tool{spec: wire.Tool{Name: name, Description: description, Parameters: subagentParameters}, agent: &a}
	if a.MaxSteps != 0 || a.InheritSandbox || !reflect.ValueOf(a.Sandbox).IsZero() ||
		a.OnApproval != nil || a.OnQuestion != nil || a.AroundModel != nil || a.AroundTool != nil {
		t.err = fmt.Errorf("the subagent %q has a MaxSteps, sandbox, handler or hook, and those are the run's", name)
	}
	return t
}

var subagentParameters = json.RawMessage(`{"type":"object","required":["prompt"],"properties":{` +
	`"prompt":{"type":"string","description":"The whole task, with all that it needs to know: it sees none of this conversation."}}}`)

// subagent returns an agent that is one of a's tools, with what it takes from a.
func (a *Agent) subagent(sub Agent) *Agent {
	if sub.sharesEndpointOf(a) {
		if sub.Model == "" && sub.Fallbacks == nil {
			sub.Fallbacks = a.Fallbacks
		}
		sub.Endpoint, sub.Model = host.CompleteEndpoint(sub.Endpoint, a.Endpoint), cmp.Or(sub.Model, a.Model)
	}
	return &sub
}

// sharesEndpointOf reports whether a's Endpoint is completed from its parent's. It is not if a has a server
// or a key of its own, or headers or a client that may hold secrets for the Config's server, and would go to the parent's.
func (a *Agent) sharesEndpointOf(parent *Agent) bool {
	e := a.Endpoint
	return e.BaseURL == "" && !e.HasKey() && (len(e.Headers) == 0 && e.HTTPClient == nil || parent.Endpoint.BaseURL == "")
}

func clone[T any](p *T) *T {
	if p == nil {
		return nil
	}
	return new(*p)
}

// methods returns the runtime's requests that a answers.
func (a *Agent) methods() []string {
	if a == nil {
		return nil
	}
	methods := []string{wire.MethodCallerTool}
	if a.OnApproval != nil {
		methods = append(methods, wire.MethodApproval)
	}
	if a.OnQuestion != nil {
		methods = append(methods, wire.MethodQuestion)
	}
	return methods
}

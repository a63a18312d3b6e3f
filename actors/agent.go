package actors

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"

	"github.com/troupe/troupe/internal/disk"
	"github.com/troupe/troupe/internal/sandbox"
	"github.com/troupe/troupe/internal/tool"
	"github.com/troupe/troupe/messages"
	"github.com/troupe/troupe/wire"
)

// defaultMaxSteps ends a loop, and lies well above what a long coding task takes.
const defaultMaxSteps = 500

// An agent is what one run's session and subagents work under: its messages.Agent,
// if it has one, completed from the Config. It is safe for concurrent use.
type agent struct {
	listed    *messages.Agent // nil for the default agent
	endpoint  messages.Endpoint
	effort    string
	sandbox   sandbox.Options
	tenant    string
	firstIdle bool   // its run may leave subagents working
	observed  bool   // its run has an observer
	meter     *meter // nil for a prompt that the host sent with a request of its own

	mergers sync.Map // of its model calls that are under way, as keys

	readOnce sync.Once
	agentsMD string
}

func (s *settings) defaultAgent() *agent {
	return &agent{endpoint: s.model.endpoint, effort: s.ReasoningEffort, sandbox: s.sandbox}
}

// newAgent returns the agent of a prompt.
func (s *settings) newAgent(prompt *messages.Prompt) *agent {
	a := s.defaultAgent()
	a.tenant, a.firstIdle = prompt.Tenant, prompt.FirstIdle
	a.meter = &meter{budget: prompt.TokenBudget, maxSteps: defaultMaxSteps}
	if prompt.Remote {
		a.sandbox.WorkRoots = s.workRoots
	}
	if a.listed = prompt.Agent; a.listed == nil {
		return a
	}
	a.endpoint, a.effort = completeEndpoint(a.listed.Endpoint, a.endpoint), cmp.Or(a.listed.ReasoningEffort, a.effort)
	a.meter.maxSteps = cmp.Or(a.listed.MaxSteps, defaultMaxSteps)
	if !a.listed.InheritSandbox {
		a.sandbox = withPolicy(a.sandbox, a.listed.Sandbox)
	}
	return a
}

// completeEndpoint fills in what e leaves empty. Another server gets neither
// the default's key, nor its client, which may add a key too, nor its limits.
func completeEndpoint(e, usual messages.Endpoint) messages.Endpoint {
	e.MaxWait = cmp.Or(e.MaxWait, usual.MaxWait)
	if e.BaseURL == "" {
		e.BaseURL, e.APIKey, e.HTTPClient = usual.BaseURL, cmp.Or(e.APIKey, usual.APIKey), cmp.Or(e.HTTPClient, usual.HTTPClient)
		e.ContextWindow, e.MaxCalls = cmp.Or(e.ContextWindow, usual.ContextWindow), cmp.Or(e.MaxCalls, usual.MaxCalls)
		e.RequestsPerMinute, e.TokensPerMinute = cmp.Or(e.RequestsPerMinute, usual.RequestsPerMinute), cmp.Or(e.TokensPerMinute, usual.TokensPerMinute)
	}
	return e
}

// runSettings returns what the runtime is told of a run and its agent.
func (s *settings) runSettings(run *messages.Run, a *agent) *wire.RunSettings {
	settings := &wire.RunSettings{
		Approvals: s.OnApproval != nil || run.Handlers[wire.MethodApproval] != nil,
		Questions: s.OnQuestion != nil || run.Handlers[wire.MethodQuestion] != nil,
		FirstIdle: run.FirstIdle,
		Answer:    run.Answer,
	}
	if listed := a.listed; listed != nil {
		settings.Agent = &wire.AgentSettings{
			Instructions: listed.Instructions, Model: cmp.Or(listed.Model, s.Model), MaxTokens: cmp.Or(listed.MaxTokens, s.MaxTokens),
			ContextWindow: a.endpoint.ContextWindow, Tools: append([]wire.Tool{}, listed.Tools...),
			ReadOnly: a.sandbox.Policy.ReadOnly, NoSandbox: a.sandbox.Unconfined,
		}
	}
	return settings
}

// workspaceInstructions returns what the workspace's AGENTS.md adds to the instructions. It is
// read once for a run, so that the start of the requests stays the same, and the server can cache it.
func (a *agent) workspaceInstructions(dir string) string {
	if a.listed == nil || a.listed.AgentsMD {
		a.readOnce.Do(func() {
			if roots := a.sandbox.WorkRoots; roots == nil || disk.WithinAny(disk.Resolve(dir), roots) {
				a.agentsMD = tool.AgentsMD(dir)
			}
		})
	}
	return a.agentsMD
}

// checkAgent reports why a run's agent cannot be served as it asks. It waits for the disk.
func (s *settings) checkAgent(prompt *messages.Prompt) error {
	listed := prompt.Agent
	switch {
	case listed == nil:
		return nil
	case s.Provider != wire.HostedProvider && (listed.Endpoint != messages.Endpoint{} || listed.ReasoningEffort != "" || listed.MaxSteps > 0):
		return unsupported("an agent's Endpoint, ReasoningEffort or MaxSteps with the provider " + s.Provider)
	case !listed.UsesWorkspace():
		return nil
	}
	if prompt.Remote && !s.NoSandbox && !listed.InheritSandbox {
		if excess := s.excessOf(listed); excess != "" {
			return fmt.Errorf("%w: the agent's Sandbox asks for %s, which this node's does not allow", messages.ErrInvalid, excess)
		}
	}
	err := sandbox.Check(s.newAgent(prompt).sandbox)
	if err != nil && !errors.Is(err, errors.ErrUnsupported) {
		err = fmt.Errorf("%w: %w", messages.ErrInvalid, err)
	}
	return err
}

// excessOf names something that an agent's sandbox allows and the Config's does not, or returns "".
func (s *settings) excessOf(a *messages.Agent) string {
	own, asked := s.Sandbox, a.Sandbox
	if asked.Network && !own.Network {
		return "the network"
	}
	if own.ReadOnly && !asked.ReadOnly {
		return "writing, since it is not ReadOnly"
	}
	for _, path := range asked.ReadPaths {
		if !isWithinAny(path, slices.Concat(own.ReadPaths, own.WritePaths)) {
			return "reading " + path
		}
	}
	for _, path := range asked.WritePaths {
		if !isWithinAny(path, own.WritePaths) {
			return "writing " + path
		}
	}
	for _, entry := range asked.Env {
		// A value of the caller's own gives nothing away, but what is on PATH becomes readable.
		if name, _, hasValue := strings.Cut(entry, "="); (!hasValue || strings.EqualFold(name, "PATH")) && !slices.Contains(own.Env, entry) {
			return "the variable " + name
		}
	}
	return ""
}

// refuseAll returns handlers for the same methods that refuse, for the subagents that outlive a run.
func refuseAll(handlers map[string]messages.Handler) map[string]messages.Handler {
	refusing := make(map[string]messages.Handler, len(handlers))
	for method := range handlers {
		refusing[method] = func(context.Context, string, json.RawMessage) (any, error) {
			return nil, errors.New("the run that could answer this has ended")
		}
	}
	return refusing
}

package host

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/troupe/troupe/internal/disk"
	"github.com/troupe/troupe/internal/driver"
	"github.com/troupe/troupe/internal/sandbox"
	"github.com/troupe/troupe/messages"
	"github.com/troupe/troupe/wire"
)

// defaultMaxSteps ends a loop, and lies well above what a long coding task takes.
const defaultMaxSteps = 500

// Parts of errors, for which the command names its own flag.
var (
	ErrWorkingDir = errors.New("the working directory")
	ErrNeedsAgent = errors.New("each of its turns needs WithAgent")
)

// An Agent has the settings of a run's messages.Agent that the Config completes. Nobody changes it.
type Agent struct {
	Model, ReasoningEffort string
	MaxTokens, MaxSteps    int
	Endpoint               messages.Endpoint
	Sandbox                sandbox.Options
}

// CodingAgent is the agent of a run that brings none. On dsh such a run has dsh's own instructions and tools.
var CodingAgent = messages.Agent{
	Instructions: "You are a coding agent.", AgentsMD: true, InheritSandbox: true,
	Tools: []wire.Tool{{Name: "bash"}, {Name: "read"}, {Name: "write"}, {Name: "edit"}, {Name: "glob"}, {Name: "grep"}, {Name: "subagent"}},
}

// Agent returns the agent of a prompt.
func (h *Host) Agent(prompt *messages.Prompt) *Agent {
	asked := cmp.Or(prompt.Agent, &CodingAgent)
	a := &Agent{
		Model: cmp.Or(asked.Model, h.Model), ReasoningEffort: cmp.Or(asked.ReasoningEffort, h.ReasoningEffort),
		MaxTokens: cmp.Or(asked.MaxTokens, h.MaxTokens), MaxSteps: cmp.Or(asked.MaxSteps, defaultMaxSteps),
		Endpoint: CompleteEndpoint(asked.Endpoint, h.Endpoint), Sandbox: h.Sandbox,
	}
	if prompt.Remote {
		a.Sandbox.WorkRoots = h.WorkRoots
	} else {
		a.Sandbox.Home = prompt.Home
	}
	if !asked.InheritSandbox {
		a.Sandbox = withPolicy(a.Sandbox, asked.Sandbox)
	}
	return a
}

// CompleteEndpoint fills in what e leaves empty. Another server gets neither
// the default's key and headers, nor its client, which may add a key too, nor its limits.
func CompleteEndpoint(e, usual messages.Endpoint) messages.Endpoint {
	e.MaxWait = cmp.Or(e.MaxWait, usual.MaxWait)
	if e.BaseURL == "" {
		if !e.HasKey() { // the default's headers may hold a key, which would count in place of e's
			e.APIKey, e.Headers = usual.APIKey, mergeHeaders(usual.Headers, e.Headers)
		}
		e.BaseURL, e.HTTPClient = usual.BaseURL, cmp.Or(e.HTTPClient, usual.HTTPClient)
		e.ContextWindow, e.MaxCalls = cmp.Or(e.ContextWindow, usual.ContextWindow), cmp.Or(e.MaxCalls, usual.MaxCalls)
		e.RequestsPerMinute, e.TokensPerMinute = cmp.Or(e.RequestsPerMinute, usual.RequestsPerMinute), cmp.Or(e.TokensPerMinute, usual.TokensPerMinute)
	}
	return e
}

func mergeHeaders(usual, own map[string]string) map[string]string {
	if len(own) == 0 {
		return usual
	}
	merged := maps.Clone(own)
	for name, value := range usual {
		if !slices.ContainsFunc(slices.Collect(maps.Keys(own)), func(other string) bool { return strings.EqualFold(other, name) }) {
			merged[name] = value
		}
	}
	return merged
}

// CheckAgent reports why a run's agent cannot be served as it asks. It waits for the disk.
// checkSandbox is the runtime's own test of a policy.
func (h *Host) CheckAgent(prompt *messages.Prompt, checkSandbox func(sandbox.Options) error) error {
	listed := prompt.Agent
	switch {
	case prompt.Remote && prompt.Home != "":
		return driver.Unsupported("a home that a caller on another machine names")
	case listed == nil:
		return nil
	case !h.Launch.Hosted && len(listed.Subagents) > 0:
		return driver.Unsupported("an Agent as a tool")
	case !h.Launch.Hosted && listed.ShapesCalls():
		return driver.Unsupported("an agent's Temperature, TopP, Seed, ToolChoice, Extra, Fallbacks, AroundModel or AroundTool")
	case h.Provider != wire.HostedProvider && !listed.Endpoint.Equal(messages.Endpoint{}):
		return driver.Unsupported("an agent's Endpoint with the provider " + h.Provider)
	case !listed.UsesWorkspace() && h.Launch.Hosted: // on dsh every run has a sandbox
		return nil
	}
	if prompt.Remote && !h.Sandbox.Unconfined && !listed.InheritSandbox {
		if excess := h.excessOf(listed); excess != "" {
			return fmt.Errorf("%w: the agent's Sandbox asks for %s, which this node's does not allow", messages.ErrInvalid, excess)
		}
	}
	err := checkSandbox(h.Agent(prompt).Sandbox)
	if err != nil && !errors.Is(err, errors.ErrUnsupported) {
		err = fmt.Errorf("%w: %w", messages.ErrInvalid, err)
	}
	return err
}

// CheckDir refuses a run whose working directory is gone, or is not allowed.
func (h *Host) CheckDir(prompt *messages.Prompt, session, dir string) error {
	if agent := prompt.Agent; agent != nil && !agent.UsesWorkspace() && prompt.Dir == "" {
		return nil
	}
	_, err := h.WorkingDir(dir)
	if roots := h.WorkRoots; prompt.Remote && roots != nil && !disk.WithinAny(disk.Resolve(dir), roots) {
		err = fmt.Errorf("%s leads outside the node's workspace and its Sandbox.WritePaths", dir)
	}
	if err == nil {
		return nil
	}
	return fmt.Errorf("%w: %w of %s (WithWorkingDir moves it): %w", messages.ErrInvalid, ErrWorkingDir, session, err)
}

// Place records a run's working directory, for the runs that its tools start. In the default one it applies CheckTenant.
func (h *Host) Place(run *driver.Run, dir string) error {
	if run.Dir == "" && (dir == h.Cwd || disk.Resolve(dir) == disk.Resolve(h.Cwd)) {
		if run.Agent != nil && !run.Agent.UsesWorkspace() {
			return nil
		}
		return h.CheckTenant(&run.Prompt)
	}
	ScopeOf(run.Context, run.TokenBudget).SetDir(dir)
	return nil
}

// CheckTenant refuses a tenant's work in a directory that the program never named.
func (h *Host) CheckTenant(prompt *messages.Prompt) error {
	if prompt.Tenant == "" || prompt.Dir != "" || h.hasWorkspace {
		return nil
	}
	return fmt.Errorf("%w: tenants would share their files: give each a folder with WithWorkingDir, or set Config.Workspace to share one", messages.ErrInvalid)
}

// NeedsAgent returns the error for a turn without an Agent, in a conversation that has had one.
func NeedsAgent(session string) error {
	return fmt.Errorf("%w: %s has run with an Agent, so %w", messages.ErrInvalid, session, ErrNeedsAgent)
}

// Err returns the error for a turn that one of the run's limits ended, or nil.
func (a *Agent) Err(end wire.TurnEnd, meter *Meter) error {
	switch end.Error.Code {
	case CodeBudget:
		return meter.NoneLeft()
	case CodeSteps:
		return a.TooManySteps()
	}
	return nil
}

const stepsLimit = "Agent.MaxSteps"

// TooManySteps returns the error of a run that has made all its model calls.
func (a *Agent) TooManySteps() error { return &messages.LimitError{Limit: stepsLimit, Max: a.MaxSteps} }

// CodeOf returns the code of a turn that one of the run's limits ended.
func CodeOf(limit *messages.LimitError) string {
	if limit.Limit == stepsLimit {
		return CodeSteps
	}
	return CodeBudget
}

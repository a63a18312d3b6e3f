package agent

import (
	"strings"

	"github.com/troupe/troupe/internal/model"
	builtin "github.com/troupe/troupe/internal/tool"
	"github.com/troupe/troupe/messages"
)

// A role is an agent's instructions, model and tools. The root and each named subagent
// have their own, and any other subagent has its parent's. It does not change during a run.
type role struct {
	spec     *messages.Agent
	path     string // precedes its tools' names for the run's caller; empty for the root's
	endpoint messages.Endpoint
	agentsMD string        // its part of the instructions
	request  model.Request // all but the session and its messages
	tools    []tool        // by name
}

func (a *agent) roleIn(r *run) *role {
	if a.subagent != nil {
		return a.subagent.role
	}
	return &r.root
}

func (t *turn) role() *role { return t.roleIn(t.run) }

// prepare makes the start of the run's requests. That stays the same from step to step, so that the server can cache it.
func (r *run) prepare(dir string) (err error) {
	r.dir = dir
	r.root, err = r.newRole(r.spec(), "")
	return err
}

func (r *run) newRole(spec *messages.Agent, path string) (made role, err error) {
	completed := r.agent
	if path != "" {
		completed = r.conversation.runtime.host.Agent(&messages.Prompt{Agent: spec})
	}
	made = role{spec: spec, path: path, endpoint: completed.Endpoint}
	made.request = model.Request{
		Model: completed.Model, MaxTokens: completed.MaxTokens, ReasoningEffort: completed.ReasoningEffort,
		System: spec.Instructions, Tenant: r.Tenant,
		Temperature: spec.Temperature, TopP: spec.TopP, Seed: spec.Seed, Extra: spec.Extra,
	}
	if spec.AgentsMD {
		made.agentsMD = builtin.AgentsMD(r.dir)
		made.request.System = strings.TrimPrefix(made.request.System+made.agentsMD, "\n\n")
	}
	made.tools, err = r.findTools(spec, path)
	return made, err
}

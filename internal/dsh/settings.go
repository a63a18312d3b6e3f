package dsh

import (
	"cmp"
	"time"

	"github.com/troupe/troupe/internal/driver"
	"github.com/troupe/troupe/internal/host"
	"github.com/troupe/troupe/wire"
)

// BackgroundTimeout is how long a run waits for background commands while none of its
// agents is at work. It then ends them, so that a server which an agent started cannot hang it. Only tests change it.
var BackgroundTimeout = 10 * time.Minute

// settings bind a session and its subagents for one run. The plugin has them as the type Run.
type settings struct {
	Token        string         `json:"token"`
	MaxSteps     int            `json:"maxSteps"`
	BackgroundMs int64          `json:"backgroundMs"`
	Sandbox      any            `json:"sandbox"`
	Approvals    bool           `json:"approvals,omitempty"`
	FirstIdle    bool           `json:"firstIdle,omitempty"`
	Answer       bool           `json:"answer,omitempty"` // the run must end with a typed answer
	Tools        []hostTool     `json:"tools"`
	Agent        *agentSettings `json:"agent,omitempty"` // nil for dsh's own
}

// A hostTool is a tool that the plugin runs by sending the host a request.
type hostTool struct {
	wire.Tool
	Method string `json:"method"`
}

type agentSettings struct {
	Instructions string   `json:"instructions"`
	AgentsMD     bool     `json:"agentsMd"`
	Builtin      []string `json:"builtin"` // the names of dsh's tools that it has
	Call         struct {
		Model           string `json:"model"`
		MaxTokens       int    `json:"maxTokens,omitempty"`
		ReasoningEffort string `json:"reasoningEffort,omitempty"`
	} `json:"call"`
}

func newSettings(h *host.Host, run *driver.Run, agent *host.Agent) settings {
	common := h.Settings(run.Run, agent)
	s := settings{
		MaxSteps: agent.MaxSteps, BackgroundMs: BackgroundTimeout.Milliseconds(),
		Approvals: common.Approvals, FirstIdle: run.FirstIdle, Answer: run.Answer != nil, Tools: []hostTool{},
	}
	if common.Questions {
		s.Tools = append(s.Tools, questionTool)
	}
	if s.Answer {
		s.Tools = append(s.Tools, answerTool(run.Answer))
	}
	listed := agent.Listed
	if listed == nil {
		return s
	}
	s.Agent = &agentSettings{Instructions: listed.Instructions, AgentsMD: listed.AgentsMD, Builtin: []string{}}
	s.Agent.Call.Model, s.Agent.Call.MaxTokens = cmp.Or(listed.Model, h.Model), cmp.Or(listed.MaxTokens, h.MaxTokens)
	s.Agent.Call.ReasoningEffort = agent.Effort
	for _, tool := range listed.Tools {
		if tool.Parameters == nil {
			s.Agent.Builtin = append(s.Agent.Builtin, tool.Name)
		} else {
			s.Tools = append(s.Tools, hostTool{Tool: tool, Method: wire.MethodCallerTool})
		}
	}
	return s
}

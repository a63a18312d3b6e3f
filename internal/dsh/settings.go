package dsh

import (
	"encoding/json"
	"slices"
	"time"

	"github.com/troupe/troupe/internal/driver"
	"github.com/troupe/troupe/internal/host"
	"github.com/troupe/troupe/internal/sandbox"
	"github.com/troupe/troupe/messages"
	"github.com/troupe/troupe/wire"
)

// BackgroundTimeout is how long a run waits for background commands while none of its
// agents is at work. It then ends them, so that a server which an agent started cannot hang it. Only tests change it.
var BackgroundTimeout = 10 * time.Minute

// jobTools come with bash, since dsh turns a command that takes long into a job.
var jobTools = []string{"job_kill", "job_list", "job_output"}

// settings bind a session and its subagents for one run. The plugin has them as the type Run.
type settings struct {
	Token        string       `json:"token"`
	Dir          string       `json:"cwd"`
	Sandbox      policy       `json:"sandbox"`
	Call         callSettings `json:"call"`
	StepsLeft    int          `json:"stepsLeft"`
	BackgroundMs int64        `json:"backgroundMs"`
	Approvals    bool         `json:"approvals,omitempty"`
	FirstIdle    bool         `json:"firstIdle,omitempty"`
	Answer       string       `json:"answer,omitempty"` // the tool that the run must end with
	Tools        []hostTool   `json:"tools"`
	Withheld     []string     `json:"withheld"` // dsh's tools that would reach past the sandbox
	// Unwanted are the prefixes of the kinds of dsh's own messages that an Agent does not get.
	Unwanted []string       `json:"unwanted"`
	Agent    *agentSettings `json:"agent,omitempty"` // nil for dsh's own
}

type policy struct {
	*sandbox.External
	SessionID string `json:"sessionId"`
}

type callSettings struct {
	Provider        string `json:"provider"`
	Model           string `json:"model"`
	MaxTokens       int    `json:"maxTokens,omitempty"`
	ReasoningEffort string `json:"reasoningEffort,omitempty"`
}

func defaultCall(h *host.Host) callSettings {
	return callSettings{Provider: h.Provider, Model: h.Model, MaxTokens: h.MaxTokens, ReasoningEffort: h.ReasoningEffort}
}

// A hostTool is a tool that the plugin runs by sending the host a request.
type hostTool struct {
	Name        string          `json:"name"`
	Description string          `json:"description"` // without the field, dsh fails the turn
	Parameters  json.RawMessage `json:"parameters"`
	Method      string          `json:"method"`
	Parallel    bool            `json:"parallel"`
}

func (s *settings) addTool(tool wire.Tool, method string) {
	s.Tools = append(s.Tools, hostTool{Name: tool.Name, Description: tool.Description, Parameters: tool.Parameters, Method: method, Parallel: tool.Parallel})
}

type agentSettings struct {
	Instructions string   `json:"instructions"`
	Builtin      []string `json:"builtin"` // dsh's tools that it lists, which the profile must have
	Offered      []string `json:"offered"` // all that it may call
}

func newSettings(h *host.Host, run *driver.Run, agent *host.Agent, dir string, box policy) (*settings, error) {
	s := &settings{
		Dir: dir, Sandbox: box, StepsLeft: agent.MaxSteps, BackgroundMs: BackgroundTimeout.Milliseconds(),
		Call:      callSettings{Provider: h.Provider, Model: agent.Model, MaxTokens: agent.MaxTokens, ReasoningEffort: agent.ReasoningEffort},
		Approvals: h.ApprovalRequests || run.Handlers[wire.MethodApproval] != nil, FirstIdle: run.FirstIdle,
		Tools: []hostTool{}, Withheld: append([]string{}, box.Withheld...),
	}
	if h.Capabilities.UserQuestions || run.Handlers[wire.MethodQuestion] != nil {
		s.addTool(host.QuestionTool, methodQuestion)
	}
	if run.Answer != nil {
		s.Answer = wire.AnswerTool
		s.addTool(host.AnswerTool(run.Answer), methodAnswer)
	}
	if run.Agent == nil {
		return s, nil
	}
	return s, s.setAgent(run.Agent)
}

func (s *settings) setAgent(listed *messages.Agent) error {
	s.Unwanted = []string{"skill-"}
	if !listed.AgentsMD {
		s.Unwanted = append(s.Unwanted, "agent-instructions")
	}

	builtin := []string{}
	for _, tool := range listed.Tools {
		switch {
		case tool.Parameters != nil:
			s.addTool(tool, wire.MethodCallerTool)
		case slices.Contains(s.Withheld, tool.Name):
			return driver.Unsupported(`the tool "` + tool.Name + `", which it cannot confine here`)
		default:
			builtin = append(builtin, tool.Name)
		}
	}
	offered := slices.Clone(builtin)
	if slices.Contains(builtin, "bash") {
		offered = append(offered, jobTools...)
	}
	for _, tool := range s.Tools {
		offered = append(offered, tool.Name)
	}
	s.Withheld = []string{} // it has none of those, and a tool of its own may have the same name as one
	s.Agent = &agentSettings{Instructions: listed.Instructions, Builtin: builtin, Offered: offered}
	return nil
}

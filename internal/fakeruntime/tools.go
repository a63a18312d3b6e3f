package fakeruntime

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"slices"

	"github.com/troupe/troupe/internal/model"
	"github.com/troupe/troupe/wire"
)

// A tool is what the model is told, and the code behind it.
type tool struct {
	model.Tool
	run         func(*session, wire.ToolRequest) (string, error)
	inWorkspace bool
}

// toolsFor returns the tools that an agent lists, or all the built-in ones if it is nil.
func (s *server) toolsFor(agent *wire.AgentSettings) ([]tool, error) {
	builtin := []tool{subagentTool()}
	for _, spec := range s.builtin {
		builtin = append(builtin, tool{Tool: spec, run: (*session).runHostTool, inWorkspace: true})
	}
	if agent == nil {
		return builtin, nil
	}
	var tools []tool
	for _, listed := range agent.Tools {
		t, found := tool{Tool: model.Tool(listed), run: (*session).runCallerTool}, true
		if listed.Parameters == nil {
			t, found = find(builtin, listed.Name)
		}
		if !found {
			return nil, fmt.Errorf("unsupported: the fake lacks the tool %q", listed.Name)
		}
		tools = append(tools, t)
	}
	return tools, nil
}

func find(tools []tool, name string) (tool, bool) {
	if i := slices.IndexFunc(tools, func(t tool) bool { return t.Name == name }); i >= 0 {
		return tools[i], true
	}
	return tool{}, false
}

// offeredTools returns all that the session may call, ordered by name.
func (s *session) offeredTools() []tool {
	tools := slices.Clone(s.tools)
	if s.settings.Questions {
		tools = append(tools, questionTool())
	}
	if s.owesAnswer() {
		tools = append(tools, answerTool(s.settings.Answer))
	}
	slices.SortFunc(tools, func(a, b tool) int { return cmp.Compare(a.Name, b.Name) })
	return tools
}

// callTool runs one of the model's calls, and adds its result to the history.
func (s *session) callTool(call model.Block) {
	s.stepEvent(wire.EventToolCall, object{"callId": call.ID, "name": call.Name, "arguments": call.Arguments})
	output, err := s.runIfAllowed(call)
	if err != nil {
		output = "Error: " + err.Error()
	}
	m := userMessage(object{"kind": "tool", "callId": call.ID},
		model.Block{Type: model.BlockToolResult, ToolCallID: call.ID, Content: []model.Block{textBlock(output)}, IsError: err != nil})
	s.remember(m, wire.EventToolResult, s.inStep(object{"message": m}))
}

func (s *session) runIfAllowed(call model.Block) (string, error) {
	t, offered := find(s.offeredTools(), call.Name)
	switch {
	case s.hasAnswered():
		return "", errors.New("the answer has been given")
	case !offered:
		return "", fmt.Errorf("unknown tool %q", call.Name)
	case s.settings.Approvals && call.Name != wire.AnswerTool:
		if err := s.approve(call); err != nil {
			return "", err
		}
	}
	// The call is stored first, so that no crash can make it happen twice.
	if err := cmp.Or(s.flush(), s.ctx.Err()); err != nil {
		return "", err
	}
	return t.run(s, wire.ToolRequest{SessionID: s.id, Name: call.Name, Arguments: call.Arguments})
}

func (s *session) runCallerTool(request wire.ToolRequest) (output string, err error) {
	err = s.call(s.ctx, wire.MethodCallerTool, request, &output)
	return output, err
}

func (s *session) runHostTool(request wire.ToolRequest) (output string, err error) {
	params := object{"sessionId": s.id, "cwd": s.dir, "name": request.Name, "arguments": request.Arguments}
	if arguments := json.RawMessage(cmp.Or(request.Arguments, "{}")); json.Valid(arguments) {
		params["arguments"] = arguments // any others go as a string, for the host to refuse
	}
	err = s.call(s.ctx, wire.MethodTool, params, &output)
	return output, err
}

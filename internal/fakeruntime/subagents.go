package fakeruntime

import (
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"

	"github.com/troupe/troupe/internal/model"
	"github.com/troupe/troupe/wire"
)

const maxDepth = 3

// outcomes has upstream's words for each way that a subagent ends: in a notice, and as a tool's error.
var outcomes = map[string]struct{ notice, failure string }{
	completed: {"finished and will do no further work unless you send it more.", ""},
	aborted:   {"was stopped before it finished.", "subagent run was cancelled"},
	maxTokens: {"ran out of room before it finished.", "subagent run hit its token limit before finishing"},
	failed:    {"failed before it finished.", "subagent run failed"},
}

func subagentTool() tool {
	return tool{run: (*session).delegate, Tool: model.Tool{
		Name:        "subagent",
		Description: "Delegates a task to a subagent, which runs in the background unless run_in_background is false.",
		Parameters: json.RawMessage(`{"type": "object", "required": ["description", "prompt"], "properties": {
			"description": {"type": "string"}, "prompt": {"type": "string"}, "run_in_background": {"type": "boolean"}}}`),
	}}
}

func (s *session) delegate(request wire.ToolRequest) (string, error) {
	task := struct {
		Description *string `json:"description"`
		Prompt      *string `json:"prompt"`
		Background  bool    `json:"run_in_background"`
	}{Background: true}
	if wire.Decode([]byte(request.Arguments), &task) != nil || task.Description == nil || task.Prompt == nil {
		return "", errors.New("invalid arguments: description and prompt must be strings, and run_in_background a boolean")
	}
	if s.depth() >= maxDepth {
		return "", fmt.Errorf("subagent depth %d exceeds maxDepth %d", s.depth()+1, maxDepth)
	}

	child := s.spawn(*task.Prompt)
	if task.Background {
		child.report = func() { s.hearOf(child) }
		return "started subagent " + child.id, nil
	}
	finished := make(chan struct{})
	child.report = func() { close(finished) }
	s.await(func() { <-finished }) // a cancel finishes the child too
	failure := outcomes[child.end.Kind].failure
	switch {
	case failure == "":
		return child.said, nil
	case child.said != "":
		failure += "\nPartial output before the run ended:\n" + child.said
	}
	return "", errors.New(failure)
}

func (s *session) depth() int {
	if s.parent == nil {
		return 0
	}
	return s.parent.depth() + 1
}

// spawn starts a subagent, which first runs when the caller waits.
func (s *session) spawn(prompt string) *session {
	child := newSession(s.conversation, "subagent-"+rand.Text(), s)
	s.children++
	s.subagents[child] = true
	Notify(wire.SubagentStarted, wire.Subagent{ParentSessionID: s.id, ChildSessionID: child.id})
	child.deliver(&child.nextTurn, userMessage(object{"kind": "user"}, textBlock(prompt)))
	return child
}

// hearOf gives the session the outcome of a background subagent.
func (s *session) hearOf(child *session) {
	if s.ctx.Err() != nil {
		return
	}
	summary := "Background subagent " + child.id + " " + outcomes[child.end.Kind].notice
	closing := "It left no closing message."
	if child.said != "" {
		closing = "Its closing message:" + child.said
	}
	source := object{"kind": "subagent-settled", "form": "notice", "summary": summary, "senderSessionId": child.id}
	s.deliver(&s.nextStep, userMessage(source, textBlock(summary), textBlock(closing)))
}

// finishIfDone ends a subagent that is idle, and has none of its own left to wake it.
func (s *session) finishIfDone() {
	if s.parent == nil || s.running || s.children > 0 {
		return
	}
	s.parent.children--
	delete(s.subagents, s)
	s.report() // first, or the host could see an idle root with no subagent, and end the run
	status := "ok"
	if s.end.Kind != completed {
		status = "error"
	}
	Notify(wire.SubagentFinished, object{
		"parentSessionId": s.parent.id, "childSessionId": s.id, "agentId": s.id, "provider": "spawn",
		"status": status, "stopReason": s.end.Kind, "lastAssistantMessage": []model.Block{textBlock(s.said)},
	})
	s.parent.finishIfDone()
}

package harnesstest

import (
	"context"
	"crypto/rand"
	"encoding/json"
	"maps"

	"github.com/troupe/troupe/wire"
)

// A Turn is one prompt's work. It completes when the script returns. Every
// model call in it uses 10 input tokens and 5 output tokens.
type Turn struct {
	SessionID string
	Prompt    string            // the text blocks, joined
	Content   []json.RawMessage // all blocks
	History   []string          // the session's earlier prompts

	session *session
	steps   int
	stepped bool // the current step has had its model call
	reason  object
}

// Say has the model reply with the pieces joined, each streamed as a delta.
func (t *Turn) Say(pieces ...string) {
	defer t.lock()()
	var whole []byte
	deltas := make([]object, len(pieces))
	for i, piece := range pieces {
		whole, deltas[i] = append(whole, piece...), object{"type": "text-delta", "index": 0, "text": piece}
	}
	t.session.lastSaid = string(whole)
	t.modelCall(object{"type": "text", "text": string(whole)}, "stop", deltas...)
}

// Tool has the model call a tool, whose output is what run returns.
func (t *Turn) Tool(name, arguments string, run func() (output string)) {
	id := "call-" + rand.Text()
	unlock := t.lock()
	t.modelCall(object{"type": "tool-call", "id": id, "name": name, "arguments": arguments}, "tool-calls",
		object{"type": "tool-call-delta", "index": 0, "id": id, "name": name, "argumentsDelta": arguments})
	t.event(wire.EventToolCall, object{"callId": id, "name": name, "arguments": arguments})
	unlock()

	output := run()

	defer t.lock()()
	t.event(wire.EventToolResult, object{"message": object{
		"id": rand.Text(), "role": "tool", "toolCallId": id, "content": textBlocks(output), "isError": false,
	}})
}

// Subagent runs script in a child session, and returns the last thing that it said.
// The official dsh does not wait like this: its subagents are as in [Turn.Background].
func (t *Turn) Subagent(script func(*Turn)) (answer string) {
	t.Tool("subagent", `{"run_in_background":false}`, func() string {
		settled := make(chan string, 1)
		t.spawn(script, func(said string) { settled <- said })
		answer = <-settled
		return answer
	})
	return answer
}

// Background starts script in a child session and returns at once. When the
// child has finished, this session runs then as one more turn, whose Prompt is
// the last thing that the child said.
func (t *Turn) Background(script, then func(*Turn)) {
	t.Tool("subagent", `{}`, func() string {
		return "started subagent " + t.spawn(script, func(said string) {
			t.session.deliver(&message{id: rand.Text(), content: textBlocks(said), script: then})
		})
	})
}

// End has the turn end as kind, such as "max-tokens", rather than "completed".
func (t *Turn) End(kind string) { t.reason = object{"kind": kind} }

// Fail has the turn end as a failed model call does.
func (t *Turn) Fail(code string, httpStatus int, message string) {
	t.reason = object{"kind": "error", "error": object{"code": code, "status": httpStatus, "message": message}}
}

// Event adds any event to the session's log.
func (t *Turn) Event(eventType string, data any) {
	defer t.lock()()
	t.session.event(eventType, data)
}

// Ask sends the client a request, and waits for its response. A stock runtime sends none.
func (t *Turn) Ask(method string, params any) (json.RawMessage, error) {
	return t.AskContext(context.Background(), method, params)
}

// AskContext is [Turn.Ask] that withdraws the request if ctx ends, as dsh does with Troupe's plugin.
func (t *Turn) AskContext(ctx context.Context, method string, params any) (json.RawMessage, error) {
	return t.session.server.conn.call(ctx, method, params)
}

func (t *Turn) lock() (unlock func()) {
	t.session.server.mu.Lock()
	return t.session.server.mu.Unlock
}

func (t *Turn) spawn(script func(*Turn), report func(said string)) (childID string) {
	defer t.lock()()
	parent := t.session
	child := &session{server: parent.server, id: "subagent-" + rand.Text()}
	params := object{"parentSessionId": parent.id, "childSessionId": child.id}
	child.onSettled = append(child.onSettled, func() {
		parent.children--
		report(child.lastSaid)
		maps.Copy(params, object{"provider": "spawn", "agentId": child.id, "status": "ok", "stopReason": "completed", "lastAssistantMessage": textBlocks(child.lastSaid)})
		Notify(wire.SubagentFinished, params)
	})
	parent.children++
	Notify(wire.SubagentStarted, params)
	child.deliver(&message{id: rand.Text(), content: textBlocks(t.Prompt), script: script})
	return child.id
}

func (t *Turn) event(eventType string, data object) {
	data["turn"], data["step"] = len(t.History)+1, t.steps
	t.session.event(eventType, data)
}

func (t *Turn) step() {
	t.steps, t.stepped = t.steps+1, false
	t.event("step/start", object{})
}

func (t *Turn) endStep() { t.event("step/end", object{}) }

func (t *Turn) modelCall(block object, finish string, deltas ...object) {
	if t.stepped {
		t.endStep()
		t.step()
	}
	t.stepped = true
	usage := wire.Usage{InputTokens: 10, OutputTokens: 5}
	if !t.session.server.script.NoDeltas {
		chunks := append([]object{{"type": "block-start", "index": 0, "blockType": block["type"]}}, deltas...)
		for _, chunk := range append(chunks,
			object{"type": "block-end", "index": 0, "block": block},
			object{"type": "usage", "usage": usage},
			object{"type": "finish", "reason": object{"kind": finish}},
		) {
			t.event(wire.EventAssistantChunk, object{"chunk": chunk})
		}
	}
	t.event(wire.EventAssistantMessage, object{"message": object{"id": rand.Text(), "role": "assistant", "content": []object{block}}, "usage": usage})
}

func textBlocks(text string) []json.RawMessage {
	block, _ := json.Marshal(object{"type": "text", "text": text}) // strings always marshal
	return []json.RawMessage{block}
}

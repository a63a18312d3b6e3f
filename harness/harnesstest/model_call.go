package harnesstest

import (
	"context"
	"encoding/json"
	"fmt"
	"net/http"
	"slices"
	"strings"
)

// A ModelCall is one request to a [Model]. Reply with Say, CallTool or Fail.
// The other ways to reply are for slow replies and for faults.
type ModelCall struct {
	Model           string
	Messages        []ModelMessage
	Tools           []string // the names of the tools on offer
	ReasoningEffort string
	MaxTokens       int

	// Request has the headers and the URL. Its body has been read into Body.
	Request *http.Request
	Body    []byte

	// InputTokens (10) and OutputTokens (5) are the usage that the reply reports. A script may change them.
	InputTokens, OutputTokens int

	w       http.ResponseWriter
	replied bool
}

// A ModelMessage is one message of a request's history.
type ModelMessage struct {
	Role       string // "system", "user", "assistant" or "tool"
	Text       string
	Reasoning  string
	ToolCalls  []ModelToolCall
	ToolCallID string // the call that a "tool" message answers
}

// A ModelToolCall is a tool call in a request's history. Arguments is JSON.
type ModelToolCall struct{ ID, Name, Arguments string }

// Context ends when the caller gives up, or the Model is closed.
func (c *ModelCall) Context() context.Context { return c.Request.Context() }

// Prompt returns the latest user message, skipping those in which the runtime describes its own settings.
func (c *ModelCall) Prompt() string {
	prompt, _ := c.latestPrompt()
	return prompt
}

// ToolResults returns the output of each tool that has run since [ModelCall.Prompt], oldest first.
func (c *ModelCall) ToolResults() (results []string) {
	_, since := c.latestPrompt()
	for _, m := range since {
		if m.Role == "tool" {
			results = append(results, m.Text)
		}
	}
	return results
}

func (c *ModelCall) latestPrompt() (prompt string, since []ModelMessage) {
	for i, m := range slices.Backward(c.Messages) {
		if m.Role == "user" && !strings.HasPrefix(m.Text, "Current runtime context") {
			return m.Text, c.Messages[i+1:]
		}
	}
	return "", c.Messages
}

// Say streams the pieces of a text, and ends the reply.
func (c *ModelCall) Say(pieces ...string) {
	c.Stream(pieces...)
	c.Finish("stop")
}

// CallTool ends the reply with a tool call. arguments should be JSON, and is sent unchecked.
// The script is called again when the tool has run.
func (c *ModelCall) CallTool(name, arguments string) {
	function := object{"name": name, "arguments": arguments}
	c.sendDelta(object{"tool_calls": []object{{"index": 0, "id": c.newCallID(name), "type": "function", "function": function}}})
	c.Finish("tool_calls")
}

// Fail answers with an HTTP error. It must come before any other reply.
func (c *ModelCall) Fail(status int, message string) {
	w := c.ResponseWriter()
	w.Header().Set("Content-Type", "application/json")
	w.WriteHeader(status)
	_ = json.NewEncoder(w).Encode(object{"error": object{"message": message}})
}

// Stream sends pieces of text, and leaves the reply open.
func (c *ModelCall) Stream(pieces ...string) {
	for _, piece := range pieces {
		c.sendDelta(object{"content": piece})
	}
}

// Finish ends the reply with its usage and a finish reason, such as "stop" or "length".
func (c *ModelCall) Finish(reason string) {
	c.sendChunk(object{
		"choices": []object{{"index": 0, "delta": object{}, "finish_reason": reason}},
		"usage":   object{"prompt_tokens": c.InputTokens, "completion_tokens": c.OutputTokens},
	})
	c.Send("[DONE]")
}

// Send sends one line of data, unchecked, as a server-sent event.
func (c *ModelCall) Send(data string) {
	w := c.ResponseWriter()
	w.Header().Set("Content-Type", "text/event-stream")
	_, _ = fmt.Fprintf(w, "data: %s\n\n", data)
	_ = http.NewResponseController(w).Flush()
}

// ResponseWriter returns the response itself, for a header such as Retry-After, or a reply of any other form.
func (c *ModelCall) ResponseWriter() http.ResponseWriter {
	c.replied = true
	return c.w
}

func (c *ModelCall) sendDelta(delta object) {
	c.sendChunk(object{"choices": []object{{"index": 0, "delta": delta}}})
}

func (c *ModelCall) sendChunk(chunk object) {
	encoded, _ := json.Marshal(chunk) // strings and numbers always encode
	c.Send(string(encoded))
}

// newCallID returns an id that is the same in every run of a test, and is not yet in the history.
func (c *ModelCall) newCallID(tool string) string {
	taken := map[string]bool{}
	for _, m := range c.Messages {
		taken[m.ToolCallID] = true
	}
	id := "call-" + tool
	for n := 2; taken[id]; n++ {
		id = fmt.Sprint("call-", tool, "-", n)
	}
	return id
}

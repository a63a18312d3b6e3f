package harnesstest

import (
	"context"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"regexp"
	"slices"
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

	api     modelAPI
	w       http.ResponseWriter
	replied bool
}

// A ModelMessage is one message of a request's history. In the Messages API, where a user's
// message holds many things, each of its texts and tool results is a ModelMessage.
type ModelMessage struct {
	Role       string // "system", "user", "assistant" or "tool"
	Text       string
	Reasoning  string
	ToolCalls  []ModelToolCall
	ToolCallID string // the call that a "tool" message answers
	// Images are data URLs, in chat completions. Those of a tool's result come in a user's message after the results.
	Images []string `json:",omitempty"`
}

// A ModelToolCall is a tool call in a request's history. Arguments is JSON.
type ModelToolCall struct{ ID, Name, Arguments string }

// Context ends when the caller gives up, or the Model is closed.
func (c *ModelCall) Context() context.Context { return c.Request.Context() }

// Prompt returns the latest user message, skipping the runtime's own notes on its settings and instructions.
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

// runtimeNote matches what a runtime adds in the user's name: its settings and
// instructions, the id of a subagent's parent, and the caption of an image.
var runtimeNote = regexp.MustCompile(`^(Current runtime context|<system-reminder>|Your parent agent id is |Images from the result of the call |Image .*; request preview |\[image omitted )`)

func (c *ModelCall) latestPrompt() (prompt string, since []ModelMessage) {
	for i, m := range slices.Backward(c.Messages) {
		if m.Role == "user" && !runtimeNote.MatchString(m.Text) {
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
	c.api.toolCall(c.newCallID(name), name, arguments)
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
		c.api.text(piece)
	}
}

// Finish ends the reply with its usage and a finish reason, such as "stop" or "length".
// The Messages API gets its own names for those two.
func (c *ModelCall) Finish(reason string) { c.api.finish(reason) }

// Send sends one line of data, unchecked, as a server-sent event.
func (c *ModelCall) Send(data string) { c.sendEvent("data: " + data) }

func (c *ModelCall) sendEvent(lines string) {
	w := c.ResponseWriter()
	w.Header().Set("Content-Type", "text/event-stream")
	_, _ = io.WriteString(w, lines+"\n\n")
	_ = http.NewResponseController(w).Flush()
}

// ResponseWriter returns the response itself, for a header such as Retry-After, or a reply of any other form.
func (c *ModelCall) ResponseWriter() http.ResponseWriter {
	c.replied = true
	return c.w
}

func encode(event object) string {
	encoded, _ := json.Marshal(event) // strings and numbers always encode
	return string(encoded)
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

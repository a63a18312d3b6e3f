package harnesstest

import (
	"cmp"
	"encoding/json"
	"fmt"
	"io"
	"slices"

	jsonv2 "github.com/go-json-experiment/json"
)

// A chatRequest is the part of a request's body that a ModelCall shows.
type chatRequest struct {
	Model    string        `json:"model"`
	Messages []chatMessage `json:"messages"`
	Tools    []chatTool    `json:"tools"`

	ReasoningEffort     string `json:"reasoning_effort"`
	MaxTokens           int    `json:"max_tokens"`
	MaxCompletionTokens int    `json:"max_completion_tokens"`
}

type chatMessage struct {
	Role       string     `json:"role"`
	Content    string     `json:"content"`
	Reasoning  string     `json:"reasoning_content"`
	ToolCalls  []chatTool `json:"tool_calls"`
	ToolCallID string     `json:"tool_call_id"`
}

// A chatTool is a tool on offer, or a call of one.
type chatTool struct {
	ID       string `json:"id"`
	Function struct {
		Name      string `json:"name"`
		Arguments string `json:"arguments"`
	} `json:"function"`
}

// read fills in c from its request, and reports what a real server would refuse.
func (c *ModelCall) read() (err error) {
	if c.Body, err = io.ReadAll(c.Request.Body); err != nil {
		return err
	}
	// Unlike encoding/json, this refuses a lone surrogate.
	var request chatRequest
	if err := jsonv2.Unmarshal(c.Body, &request); err != nil {
		return err
	}
	c.Model, c.ReasoningEffort = request.Model, request.ReasoningEffort
	c.MaxTokens = cmp.Or(request.MaxTokens, request.MaxCompletionTokens)
	for _, tool := range request.Tools {
		c.Tools = append(c.Tools, tool.Function.Name)
	}
	for _, m := range request.Messages {
		shown := ModelMessage{Role: m.Role, Text: m.Content, Reasoning: m.Reasoning, ToolCallID: m.ToolCallID}
		for _, call := range m.ToolCalls {
			shown.ToolCalls = append(shown.ToolCalls, ModelToolCall{call.ID, call.Function.Name, call.Function.Arguments})
		}
		c.Messages = append(c.Messages, shown)
	}
	return checkToolCalls(c.Messages)
}

// checkToolCalls requires that arguments are JSON, and that a message's calls are followed at once by their results.
func checkToolCalls(history []ModelMessage) error {
	var unanswered []string
	for _, m := range history {
		if m.Role == "tool" {
			i := slices.Index(unanswered, m.ToolCallID)
			if i < 0 {
				return fmt.Errorf("the tool result %q follows no call", m.ToolCallID)
			}
			unanswered = slices.Delete(unanswered, i, i+1)
		} else if len(unanswered) > 0 {
			break
		}
		for _, call := range m.ToolCalls {
			if !json.Valid([]byte(call.Arguments)) {
				return fmt.Errorf("the arguments of the tool call %q are not JSON", call.ID)
			}
			unanswered = append(unanswered, call.ID)
		}
	}
	if len(unanswered) > 0 {
		return fmt.Errorf("the tool call %q has no result", unanswered[0])
	}
	return nil
}

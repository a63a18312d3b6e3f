package harnesstest

import (
	"cmp"
	"fmt"

	jsonv2 "github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"
)

// chatAPI is streaming chat completions.
type chatAPI struct{ call *ModelCall }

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
	Role       string         `json:"role"`
	Content    jsontext.Value `json:"content"`
	Reasoning  string         `json:"reasoning_content"`
	ToolCalls  []chatTool     `json:"tool_calls"`
	ToolCallID string         `json:"tool_call_id"`
}

// A chatTool is a tool on offer, or a call of one.
type chatTool struct {
	ID       string `json:"id"`
	Function struct {
		Name      string `json:"name"`
		Arguments string `json:"arguments"`
	} `json:"function"`
}

func (a chatAPI) read() error {
	c := a.call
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
		shown := ModelMessage{Role: m.Role, Reasoning: m.Reasoning, ToolCallID: m.ToolCallID}
		if err := shown.readChatContent(m.Content); err != nil {
			return err
		}
		for _, call := range m.ToolCalls {
			shown.ToolCalls = append(shown.ToolCalls, ModelToolCall{call.ID, call.Function.Name, call.Function.Arguments})
		}
		c.Messages = append(c.Messages, shown)
	}
	return nil
}

// readChatContent reads a text, or a list of texts and images.
func (m *ModelMessage) readChatContent(content jsontext.Value) error {
	if len(content) == 0 {
		return nil
	} else if content.Kind() != '[' {
		return jsonv2.Unmarshal(content, &m.Text)
	}
	var parts []struct {
		Text  string `json:"text"`
		Image struct {
			URL string `json:"url"`
		} `json:"image_url"`
	}
	if err := jsonv2.Unmarshal(content, &parts); err != nil {
		return err
	}
	for _, part := range parts {
		if m.Text += part.Text; part.Image.URL != "" {
			m.Images = append(m.Images, part.Image.URL)
		}
	}
	if m.Images != nil && m.Role != "user" {
		return fmt.Errorf("a message with the role %q has an image", m.Role)
	}
	return nil
}

func (a chatAPI) text(piece string) { a.sendDelta(object{"content": piece}) }

func (a chatAPI) toolCall(id, name, arguments string) {
	function := object{"name": name, "arguments": arguments}
	a.sendDelta(object{"tool_calls": []object{{"index": 0, "id": id, "type": "function", "function": function}}})
}

func (a chatAPI) finish(reason string) {
	a.call.Send(encode(object{
		"choices": []object{{"index": 0, "delta": object{}, "finish_reason": reason}},
		"usage":   object{"prompt_tokens": a.call.InputTokens, "completion_tokens": a.call.OutputTokens},
	}))
	a.call.Send("[DONE]")
}

func (a chatAPI) sendDelta(delta object) {
	a.call.Send(encode(object{"choices": []object{{"index": 0, "delta": delta}}}))
}

package harnesstest

import (
	"cmp"
	"fmt"
	"strings"

	jsonv2 "github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"
)

// messagesAPI is the streaming Messages API, which dsh speaks.
type messagesAPI struct {
	call *ModelCall

	started bool
	blocks  int    // begun so far
	open    string // the type of the block that has not ended, if any
}

// A messagesRequest is the part of a request's body that a ModelCall shows.
type messagesRequest struct {
	Model    string        `json:"model"`
	System   contentBlocks `json:"system"`
	Messages []struct {
		Role    string        `json:"role"`
		Content contentBlocks `json:"content"`
	} `json:"messages"`
	Tools []struct {
		Name string `json:"name"`
	} `json:"tools"`

	MaxTokens int `json:"max_tokens"`
	Thinking  struct {
		Type string `json:"type"`
	} `json:"thinking"`
	Output struct {
		Effort string `json:"effort"`
	} `json:"output_config"`
}

type contentBlock struct {
	Type      string         `json:"type"`
	Text      string         `json:"text"`
	Thinking  string         `json:"thinking"`
	ID        string         `json:"id"`
	Name      string         `json:"name"`
	Input     jsontext.Value `json:"input"`
	ToolUseID string         `json:"tool_use_id"`
	Content   contentBlocks  `json:"content"`
}

// contentBlocks are a list of blocks, or a string that stands for one block of text.
type contentBlocks []contentBlock

func (b *contentBlocks) UnmarshalJSONFrom(in *jsontext.Decoder) error {
	if in.PeekKind() != '"' {
		return jsonv2.UnmarshalDecode(in, (*[]contentBlock)(b))
	}
	*b = contentBlocks{{Type: "text"}}
	return jsonv2.UnmarshalDecode(in, &(*b)[0].Text)
}

func (b contentBlocks) text() string {
	var text strings.Builder
	for _, block := range b {
		text.WriteString(block.Text)
	}
	return text.String()
}

func (a *messagesAPI) read() error {
	c := a.call
	var request messagesRequest
	if err := jsonv2.Unmarshal(c.Body, &request); err != nil {
		return err
	}
	c.Model, c.MaxTokens, c.ReasoningEffort = request.Model, request.MaxTokens, request.Output.Effort
	if request.Thinking.Type == "disabled" {
		c.ReasoningEffort = "off"
	}
	for _, tool := range request.Tools {
		c.Tools = append(c.Tools, tool.Name)
	}
	if len(request.System) > 0 {
		c.Messages = append(c.Messages, ModelMessage{Role: "system", Text: request.System.text()})
	}
	for _, m := range request.Messages {
		if m.Role == "user" {
			c.Messages = append(c.Messages, m.Content.asUser()...)
			continue
		}
		message, err := m.Content.as(m.Role)
		if err != nil {
			return err
		}
		c.Messages = append(c.Messages, message)
	}
	return nil
}

// asUser takes apart what dsh has joined: the API has no two user messages in a row.
func (b contentBlocks) asUser() (messages []ModelMessage) {
	// These blocks continue the notice that a subagent has ended.
	const closing, noClosing = "Its closing message:", "It left no closing message."
	for i, block := range b {
		switch {
		case block.Type == "text" && len(messages) > 0 && (block.Text == closing || block.Text == noClosing || b[i-1].Text == closing):
			messages[len(messages)-1].Text += "\n" + block.Text
		case block.Type == "text":
			messages = append(messages, ModelMessage{Role: "user", Text: block.Text})
		case block.Type == "tool_result":
			messages = append(messages, ModelMessage{Role: "tool", Text: block.Content.text(), ToolCallID: block.ToolUseID})
		}
	}
	return messages
}

func (b contentBlocks) as(role string) (ModelMessage, error) {
	message := ModelMessage{Role: role, Text: b.text()}
	for _, block := range b {
		message.Reasoning += block.Thinking
		if block.Type != "tool_use" {
			continue
		}
		if block.Input.Kind() != '{' {
			return message, fmt.Errorf("the input of the tool call %q is not a JSON object", block.ID)
		}
		message.ToolCalls = append(message.ToolCalls, ModelToolCall{block.ID, block.Name, string(block.Input)})
	}
	return message, nil
}

func (a *messagesAPI) text(piece string) {
	if a.open != "text" {
		a.beginBlock("text", object{"text": ""})
	}
	a.sendDelta(object{"type": "text_delta", "text": piece})
}

func (a *messagesAPI) toolCall(id, name, arguments string) {
	a.beginBlock("tool_use", object{"id": id, "name": name, "input": object{}})
	a.sendDelta(object{"type": "input_json_delta", "partial_json": arguments})
}

var stopReasons = map[string]string{"stop": "end_turn", "length": "max_tokens", "tool_calls": "tool_use", "content_filter": "refusal"}

func (a *messagesAPI) finish(reason string) {
	a.endBlock()
	a.send("message_delta", object{
		"delta": object{"stop_reason": cmp.Or(stopReasons[reason], reason)},
		"usage": object{"input_tokens": a.call.InputTokens, "output_tokens": a.call.OutputTokens},
	})
	a.send("message_stop", object{})
}

func (a *messagesAPI) beginBlock(kind string, block object) {
	a.endBlock()
	block["type"] = kind
	a.send("content_block_start", object{"index": a.blocks, "content_block": block})
	a.open = kind
	a.blocks++
}

func (a *messagesAPI) sendDelta(delta object) {
	a.send("content_block_delta", object{"index": a.blocks - 1, "delta": delta})
}

func (a *messagesAPI) endBlock() {
	if a.open != "" {
		a.send("content_block_stop", object{"index": a.blocks - 1})
		a.open = ""
	}
}

func (a *messagesAPI) send(kind string, event object) {
	if !a.started {
		a.started = true
		usage := object{"input_tokens": a.call.InputTokens, "output_tokens": 0}
		a.send("message_start", object{"message": object{"role": "assistant", "model": a.call.Model, "content": []object{}, "usage": usage}})
	}
	event["type"] = kind
	a.call.sendEvent("event: " + kind + "\ndata: " + encode(event))
}

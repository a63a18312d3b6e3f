package batch

import (
	"time"

	"github.com/troupe/troupe/harness"
)

// A Message is [harness.Message], with snake_case JSON names like a row's.
type Message struct {
	Role      string     `json:"role"`
	Text      string     `json:"text"`
	Time      time.Time  `json:"time"`
	ToolCalls []ToolCall `json:"tool_calls,omitzero"`
	Usage     Usage      `json:"usage,omitzero"`
	CallID    string     `json:"call_id,omitzero"`
	IsError   bool       `json:"is_error,omitzero"`
}

// A ToolCall is part of a [Message].
type ToolCall struct {
	ID        string `json:"call_id"`
	Name      string `json:"name"`
	Arguments string `json:"arguments"`
}

// NewMessage converts m.
func NewMessage(m harness.Message) Message {
	converted := Message{Role: m.Role, Text: m.Text, Time: m.Time.UTC(), Usage: Usage(m.Usage), CallID: m.CallID, IsError: m.IsError}
	for _, call := range m.ToolCalls {
		converted.ToolCalls = append(converted.ToolCalls, ToolCall(call))
	}
	return converted
}

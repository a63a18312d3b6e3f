package wire

import (
	"bytes"
	"encoding/json"
	"slices"
	"strings"
	"time"

	"github.com/go-json-experiment/json/jsontext"
)

// The event types that Troupe reads. A runtime may send others too.
const (
	EventInboxSpliced     = "agent/inbox/spliced"
	EventTurnStart        = "turn/start"
	EventTurnEnd          = "turn/end"
	EventStepStart        = "step/start"
	EventAssistantChunk   = "assistant/chunk"
	EventAssistantMessage = "assistant/message"
	EventToolCall         = "tool/call"
	EventToolResult       = "tool/result"
	EventRetry            = "llm/retry"
	EventCompaction       = "compaction/summary"
)

// An Event is one entry of a session's log. Each typed accessor reports false
// for an event of another type, and for a malformed one.
type Event struct {
	Type string
	Data json.RawMessage
	Raw  json.RawMessage // the whole event, unknown fields included
}

// MarshalJSON returns the event as the runtime sent it.
func (e Event) MarshalJSON() ([]byte, error) { return e.Raw.MarshalJSON() }

// UnmarshalJSON reads an event in its wire format.
func (e *Event) UnmarshalJSON(data []byte) error {
	var fields struct {
		Type string          `json:"type"`
		Data json.RawMessage `json:"data"`
	}
	if err := Decode(data, &fields); err != nil {
		return err
	}
	*e = Event{Type: fields.Type, Data: fields.Data, Raw: bytes.Clone(data)}
	return nil
}

// Stamp returns the event's place in its session's log, and when it happened.
// Both are zero if the runtime gave no time.
func (e Event) Stamp() (seq int64, at time.Time) {
	var stamp struct {
		Seq  int64 `json:"seq"`
		Time int64 `json:"time"`
	}
	if Decode(e.Raw, &stamp) != nil || stamp.Time == 0 {
		return 0, time.Time{}
	}
	return stamp.Seq, time.UnixMilli(stamp.Time)
}

func decodeAs[T any](e Event, eventType string) (data T, ok bool) {
	if e.Type != eventType {
		return data, false
	}
	var decoded T // a separate variable, so that an event of another type causes no allocation
	ok = Decode(e.Data, &decoded) == nil
	return decoded, ok
}

// Receipts lists the ids of the messages that entered the session's inbox.
func (e Event) Receipts() (ids []string) {
	data, _ := decodeAs[struct {
		Inserted []struct {
			ID string `json:"id"`
		} `json:"inserted"`
	}](e, EventInboxSpliced)
	for _, message := range data.Inserted {
		ids = append(ids, message.ID)
	}
	return ids
}

// A Chunk is a piece of the model's output. Text is set for the types
// "text-delta" and "reasoning-delta".
type Chunk struct {
	Type string `json:"type"`
	Text string `json:"text"`
}

// Chunk decodes an [EventAssistantChunk]. dsh sends none without Troupe's plugin.
func (e Event) Chunk() (Chunk, bool) {
	// Most events are text deltas in this very form, which needs no reflection.
	if _, rest, ok := bytes.Cut(e.Data, []byte(`,"chunk":{"type":"text-delta","text":`)); ok && e.Type == EventAssistantChunk {
		quoted, closed := bytes.CutSuffix(rest, []byte("}}"))
		if text, err := jsontext.AppendUnquote(nil, quoted); closed && err == nil {
			return Chunk{Type: "text-delta", Text: string(text)}, true
		}
	}
	data, ok := decodeAs[struct {
		Chunk Chunk `json:"chunk"`
	}](e, EventAssistantChunk)
	return data.Chunk, ok
}

// An AssistantMessage is the whole output of one model call.
type AssistantMessage struct {
	Text      string // its text blocks, joined
	Reasoning string // its reasoning blocks, joined
	Usage     Usage
	Provider  string // that answered
	Model     string
}

// AssistantMessage decodes an [EventAssistantMessage].
func (e Event) AssistantMessage() (AssistantMessage, bool) {
	data, ok := decodeAs[struct {
		Message struct {
			Content content `json:"content"`
			Source  struct {
				Provider string `json:"provider"`
				Model    string `json:"model"`
			} `json:"source"`
		} `json:"message"`
		Usage Usage `json:"usage"`
	}](e, EventAssistantMessage)
	blocks := data.Message.Content
	if !ok || blocks == nil || slices.ContainsFunc(blocks, func(b contentBlock) bool { return b.Type == "" }) {
		return AssistantMessage{}, false
	}
	from := data.Message.Source
	return AssistantMessage{Text: blocks.join("text"), Reasoning: blocks.join("reasoning"), Usage: data.Usage, Provider: from.Provider, Model: from.Model}, true
}

// CompactionUsage returns the token usage of the model call that wrote an [EventCompaction]'s summary.
func (e Event) CompactionUsage() (Usage, bool) {
	data, ok := decodeAs[struct {
		Usage Usage `json:"usage"`
	}](e, EventCompaction)
	return data.Usage, ok
}

// A ToolCall is the model's request to run a tool.
type ToolCall struct {
	ID        string `json:"callId"`
	Name      string `json:"name"`
	Arguments string `json:"arguments"` // JSON, as the model wrote it
}

// ToolCall decodes an [EventToolCall].
func (e Event) ToolCall() (ToolCall, bool) { return decodeAs[ToolCall](e, EventToolCall) }

// A ToolResult is what a tool returned.
type ToolResult struct {
	CallID  string
	Text    string // its text blocks, joined
	IsError bool
}

// toolResultFields is a tool's result on the wire.
type toolResultFields struct {
	CallID  string  `json:"toolCallId"`
	Content content `json:"content"`
	IsError bool    `json:"isError"`
}

// ToolResult decodes an [EventToolResult]. Since version 0.1.7 the runtime puts the
// result's fields on the message. Earlier versions put them on the message's first
// content block. It reports false if neither has a call id and content, and for an event
// that only replaces an earlier result in what the model sees.
func (e Event) ToolResult() (ToolResult, bool) {
	onMessage, ok := decodeAs[struct {
		Message toolResultFields `json:"message"`
	}](e, EventToolResult)
	fields := onMessage.Message
	if ok && fields.CallID == "" {
		fields, ok = e.firstBlockToolResult()
	}
	if !ok || fields.CallID == "" || fields.Content == nil || bytes.Contains(e.Raw, []byte(`"surfaceOp":{`)) {
		return ToolResult{}, false
	}
	return ToolResult{CallID: fields.CallID, Text: fields.Content.join("text"), IsError: fields.IsError}, true
}

func (e Event) firstBlockToolResult() (toolResultFields, bool) {
	data, ok := decodeAs[struct {
		Message struct {
			Content []toolResultFields `json:"content"`
		} `json:"message"`
	}](e, EventToolResult)
	if !ok || len(data.Message.Content) == 0 {
		return toolResultFields{}, false
	}
	return data.Message.Content[0], true
}

// A TurnEnd says why a turn ended.
type TurnEnd struct {
	// Kind is "completed", "max-tokens", "aborted", "blocked", "interrupted" or "error".
	Kind  string `json:"kind"`
	Error struct {
		Message string `json:"message"`
		Code    string `json:"code"`
		Status  int    `json:"status"`
	} `json:"error,omitzero"`
}

// TurnEnd decodes an [EventTurnEnd].
func (e Event) TurnEnd() (TurnEnd, bool) {
	if e.Type == EventTurnEnd && bytes.HasSuffix(e.Data, []byte(`,"reason":{"kind":"completed"}}`)) { // as most turns end
		return TurnEnd{Kind: "completed"}, true
	}
	data, ok := decodeAs[struct {
		Reason TurnEnd `json:"reason"`
	}](e, EventTurnEnd)
	return data.Reason, ok && data.Reason.Kind != ""
}

type content []contentBlock

type contentBlock struct {
	Type string `json:"type"`
	Text any    `json:"text"` // blocks of unknown types may use the name for something else
}

func (c content) join(blockType string) string {
	var parts []string
	for _, block := range c {
		if text, ok := block.Text.(string); ok && block.Type == blockType {
			parts = append(parts, text)
		}
	}
	return strings.Join(parts, "")
}

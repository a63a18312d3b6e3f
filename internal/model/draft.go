package model

import (
	"bytes"
	"slices"
	"time"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"
)

// deepSeekReplyCap is the cap on a reply at DeepSeek, whose own default is too small for
// long reasoning. Other servers get no cap unless the request has one.
const deepSeekReplyCap = 256_000

const effortOff = "off"

// traits is what a server has shown about a model. Zero means unknown.
type traits struct {
	window   int
	replyCap int
	refused  fields
	ollama   bool // it is served by Ollama

	asked time.Time // when the server last listed its models
	names string    // those, if this model was not among them
}

// fields is a set of the request's fields that some servers refuse, and a call can do without.
type fields uint16

const (
	fieldReasoningContent fields = 1 << iota
	fieldStreamOptions
	fieldEffortNone
	fieldTemplateArguments
	fieldReasoningDetails
	fieldExtraContent
	fieldMaxTokens      // whose value then goes in max_completion_tokens
	fieldResponseFormat // see dropSchema
)

// fieldNames has the word by which a complaint names each field.
var fieldNames = map[fields]string{
	fieldReasoningContent:  "reasoning_content",
	fieldStreamOptions:     "stream_options",
	fieldEffortNone:        "reasoning_effort",
	fieldTemplateArguments: "chat_template_kwargs",
	fieldReasoningDetails:  "reasoning_details",
	fieldExtraContent:      "extra_content",
	fieldMaxTokens:         "max_completion_tokens",
}

// A draft is the request of a call's next attempt. A failed attempt may change it.
type draft struct {
	request  *Request
	deepSeek bool
	ollama   bool

	messages []chatMessage
	tools    []Tool
	effort   string
	window   int
	replyCap int    // 0 for none
	counted  int    // the input's tokens, if the server has counted them
	omitted  fields // now
	toggled  fields // by this call
}

func newDraft(request *Request, t *target, known traits) *draft {
	d := &draft{
		request: request, deepSeek: isDeepSeek(t.url), ollama: known.ollama,
		messages: repairHistory(request), tools: request.Tools, effort: request.ReasoningEffort,
		window: smallestKnown(t.window, known.window), omitted: known.refused,
	}
	d.useSchema()
	switch {
	case request.MaxTokens > 0:
		d.replyCap = request.MaxTokens
	case d.deepSeek:
		d.replyCap = deepSeekReplyCap
	}
	if d.replyCap > 0 {
		d.replyCap = smallestKnown(d.replyCap, known.replyCap)
	}
	return d
}

// smallestKnown is min, where 0 means unknown.
func smallestKnown(a, b int) int {
	if a == 0 || b == 0 {
		return a + b
	}
	return min(a, b)
}

func (d *draft) isSummary() bool { return d.request.Purpose == PurposeCompaction }

// chatSettings are the members of a request's body that follow the model and the messages.
type chatSettings struct {
	Tools         []chatTool        `json:"tools,omitempty"`
	Stream        bool              `json:"stream"`
	StreamOptions streamOptions     `json:"stream_options,omitzero"`
	Thinking      map[string]string `json:"thinking,omitempty"`
	Template      map[string]bool   `json:"chat_template_kwargs,omitempty"`
	Effort        string            `json:"reasoning_effort,omitempty"`
	Temperature   *float64          `json:"temperature,omitzero"`
	TopP          *float64          `json:"top_p,omitzero"`
	Seed          *int64            `json:"seed,omitzero"`
	ToolChoice    string            `json:"tool_choice,omitzero"`
	Format        any               `json:"response_format,omitzero"`
	MaxTokens     int               `json:"max_tokens,omitzero"`
	MaxCompletion int               `json:"max_completion_tokens,omitzero"`
}

type streamOptions struct {
	IncludeUsage bool `json:"include_usage"`
}

type chatTool struct {
	Type     string `json:"type"`
	Function Tool   `json:"function"`
}

func (d *draft) encode(to *bytes.Buffer) error {
	body := chatSettings{Stream: true, Temperature: d.request.Temperature, MaxTokens: d.maxTokens()}
	for _, tool := range d.tools {
		body.Tools = append(body.Tools, chatTool{"function", tool})
	}
	body.StreamOptions.IncludeUsage = d.sends(fieldStreamOptions)
	d.setEffort(&body)
	d.setSettings(&body)
	if !d.sends(fieldMaxTokens) {
		body.MaxTokens, body.MaxCompletion = 0, body.MaxTokens
	}
	messages := d.messagesToSend()

	to.Grow(d.size() * 3 / 2)                                                                       // growing it bit by bit would copy a long history several times
	start, _ := jsontext.AppendQuote(append(to.AvailableBuffer(), `{"model":`...), d.request.Model) // it replaces invalid UTF-8
	to.Write(append(start, `,"messages":[`...))
	if err := d.request.Prefix.write(to, messages); err != nil {
		return err
	}
	to.WriteByte(']')
	settingsAt := to.Len()
	if err := json.MarshalWrite(to, &body, lenient, json.Deterministic(true)); err != nil {
		return err
	}
	to.Bytes()[settingsAt] = ',' // in place of their opening brace
	d.addExtra(to)
	return nil
}

// messagesToSend returns the messages with the fields that the server takes.
func (d *draft) messagesToSend() []chatMessage {
	if !d.ollama && d.sends(fieldReasoningContent|fieldReasoningDetails|fieldExtraContent) {
		return d.messages
	}
	messages := slices.Clone(d.messages)
	for i := range messages {
		m := &messages[i]
		if d.ollama && m.Reasoning != nil {
			m.OllamaReasoning = *m.Reasoning
		}
		if d.ollama || !d.sends(fieldReasoningContent) {
			m.Reasoning = nil
		}
		if !d.sends(fieldReasoningDetails) {
			m.Details = ""
		}
		if !d.sends(fieldExtraContent) {
			m.ToolCalls = slices.Clone(m.ToolCalls)
			for j := range m.ToolCalls {
				m.ToolCalls[j].Extra = ""
			}
		}
	}
	return messages
}

func (d *draft) setEffort(body *chatSettings) {
	switch {
	case d.effort == "":
	case d.deepSeek && d.effort == effortOff:
		body.Thinking = map[string]string{"type": "disabled"}
	case d.deepSeek && d.effort != "none":
		body.Thinking, body.Effort = map[string]string{"type": "enabled"}, d.effort
	case d.effort != effortOff:
		body.Effort = d.effort
	default:
		if d.sends(fieldEffortNone) {
			body.Effort = "none"
		}
		// vLLM and llama.cpp leave this to the model's template. DeepSeek's and Qwen's names differ.
		if d.sends(fieldTemplateArguments) {
			body.Template = map[string]bool{"thinking": false, "enable_thinking": false}
		}
	}
}

func (d *draft) sends(field fields) bool { return d.omitted&field == 0 }

// optional returns the fields whose omission would change the request.
func (d *draft) optional() fields {
	optional := fieldStreamOptions
	for _, m := range d.messages {
		if m.Reasoning != nil {
			optional |= fieldReasoningContent
		}
		if m.Details != "" {
			optional |= fieldReasoningDetails
		}
		if slices.ContainsFunc(m.ToolCalls, func(c chatCall) bool { return c.Extra != "" }) {
			optional |= fieldExtraContent
		}
	}
	if d.replyCap > 0 {
		optional |= fieldMaxTokens
	}
	if d.effort == effortOff && !d.deepSeek {
		optional |= fieldEffortNone | fieldTemplateArguments
	}
	return optional
}

package model

import (
	"cmp"
	"fmt"
	"regexp"
	"slices"
	"strings"

	"github.com/go-json-experiment/json/jsontext"
)

// The roles of a chatMessage.
const (
	roleSystem    = "system"
	roleUser      = "user"
	roleAssistant = "assistant"
	roleTool      = "tool"
)

// What the model reads in place of something that is missing.
const (
	unknownTool = "unknown_tool"
	noResult    = "(no result: the call was interrupted)"
	noOutput    = "(no output)"
	noText      = "(empty message)"
)

// A chatMessage is a message as the server takes it.
type chatMessage struct {
	Role            string     `json:"role"`
	Content         string     `json:"content"`
	Reasoning       *string    `json:"reasoning_content,omitzero"`
	OllamaReasoning string     `json:"reasoning,omitzero"`
	Details         rawJSON    `json:"reasoning_details,omitzero"`
	ToolCalls       []chatCall `json:"tool_calls,omitempty"`
	ToolCallID      string     `json:"tool_call_id,omitzero"`
	// Parts, if set, are sent in place of Content.
	Parts []chatPart `json:"-"`
}

type chatCall struct {
	ID       string       `json:"id"`
	Type     string       `json:"type"`
	Function chatFunction `json:"function"`
	Extra    rawJSON      `json:"extra_content,omitzero"`
}

// A rawJSON is a JSON value, as a string so that it can be compared.
type rawJSON string

func (r rawJSON) MarshalJSONTo(out *jsontext.Encoder) error { return out.WriteValue(jsontext.Value(r)) }

// opaqueOf returns what is to be sent back with a block.
func opaqueOf(block Block) rawJSON {
	if block.Opaque == "" || !jsontext.Value(block.Opaque).IsValid(lenient) {
		return ""
	}
	return rawJSON(block.Opaque)
}

type chatFunction struct {
	Name      string `json:"name"`
	Arguments string `json:"arguments"`
}

// A history turns any messages into ones that a strict server accepts. A repair never
// depends on a later turn, so each request starts with the bytes of the one before,
// and the server's prefix cache works.
type history struct {
	tools    []Tool
	messages []chatMessage
	usedIDs  map[string]bool
	// unanswered has the places kept for the results of the latest assistant
	// message, by the ids that its calls came with.
	unanswered map[string][]int
}

func repairHistory(request *Request) []chatMessage {
	h := history{
		tools: request.Tools, messages: make([]chatMessage, 0, len(request.Messages)+1),
		usedIDs: map[string]bool{}, unanswered: map[string][]int{},
	}
	if request.System != "" {
		h.messages = append(h.messages, chatMessage{Role: roleSystem, Content: request.System})
	}
	for _, message := range request.Messages {
		if message.Role == roleAssistant {
			h.addAssistant(message.Content)
		} else {
			h.addInput(message)
		}
	}
	return h.messages
}

// addAssistant adds a reply, and right after it a result for each of its calls.
func (h *history) addAssistant(blocks []Block) {
	message := chatMessage{Role: roleAssistant, Content: Text(blocks), Reasoning: new(string)}
	if isBlank(message.Content) && !slices.ContainsFunc(blocks, isToolCall) {
		return
	}
	clear(h.unanswered)
	at := len(h.messages)
	h.messages = append(h.messages, message)
	for _, block := range blocks {
		switch block.Type {
		case BlockReasoning:
			*message.Reasoning += block.Text
			message.Details = opaqueOf(block)
		case BlockToolCall:
			call := chatCall{h.uniqueID(block.ID), "function", chatFunction{h.validName(block.Name), validArguments(block.Arguments)}, opaqueOf(block)}
			message.ToolCalls = append(message.ToolCalls, call)
			h.unanswered[block.ID] = append(h.unanswered[block.ID], len(h.messages))
			h.messages = append(h.messages, chatMessage{Role: roleTool, ToolCallID: call.ID, Content: noResult})
		}
	}
	h.messages[at] = message
}

// addInput puts a message's tool results in their places, and adds the rest of it.
func (h *history) addInput(message Message) {
	for _, block := range message.Content {
		if places := h.unanswered[block.ToolCallID]; isToolResult(block) && len(places) > 0 {
			h.messages[places[0]].Content = cmp.Or(Text(block.Content), noOutput)
			h.unanswered[block.ToolCallID] = places[1:]
			if slices.ContainsFunc(block.Content, isImage) {
				images := slices.DeleteFunc(slices.Clone(block.Content), func(b Block) bool { return !isImage(b) })
				caption := Block{Type: BlockText, Text: resultImages + h.messages[places[0]].ToolCallID + ":"}
				h.messages = append(h.messages, imageMessage(slices.Insert(images, 0, caption)))
			}
		}
	}
	switch text := Text(message.Content); {
	case message.Role == roleSystem:
		if text != "" {
			h.messages = append(h.messages, chatMessage{Role: roleSystem, Content: text})
		}
	case slices.ContainsFunc(message.Content, isImage):
		h.messages = append(h.messages, imageMessage(message.Content))
	case text != "" || len(message.Content) > 0 && !slices.ContainsFunc(message.Content, isToolResult):
		h.messages = append(h.messages, chatMessage{Role: roleUser, Content: cmp.Or(text, noText)})
	}
}

// uniqueID returns id, or a new one if it is empty or an earlier call has it.
func (h *history) uniqueID(id string) string {
	id = strings.ToValidUTF8(id, "_")
	for n := len(h.usedIDs); isBlank(id) || h.usedIDs[id]; n++ {
		id = fmt.Sprint("call_", n)
	}
	h.usedIDs[id] = true
	return id
}

var notInName = regexp.MustCompile(`[^\w-]`)

// validName makes a name that the model invented fit the API's rule for names.
func (h *history) validName(name string) string {
	if name != "" && slices.ContainsFunc(h.tools, func(t Tool) bool { return t.Name == name }) {
		return name
	}
	name = notInName.ReplaceAllLiteralString(name, "_")
	return cmp.Or(name[:min(len(name), 64)], unknownTool)
}

// validArguments returns a JSON object: arguments, or one that quotes them.
func validArguments(arguments string) string {
	switch {
	case isBlank(arguments):
		return "{}"
	case isObject([]byte(arguments)):
		return arguments
	}
	return objectOf("invalid_arguments", arguments)
}

func isObject(value jsontext.Value) bool {
	return value.Kind() == '{' && value.IsValid(jsontext.AllowDuplicateNames(true))
}

func objectOf(name, text string) string {
	quoted, _ := jsontext.AppendQuote(nil, text) // it reports invalid UTF-8, having replaced it
	return `{"` + name + `":` + string(quoted) + `}`
}

// Text joins the text of blocks, with a note for each that the model cannot read.
func Text(blocks []Block) string {
	parts := make([]string, 0, 4)
	for _, block := range blocks {
		switch block.Type {
		case BlockText:
			parts = append(parts, block.Text)
		case BlockReasoning, BlockToolCall, BlockToolResult:
		default:
			if !isImage(block) {
				parts = append(parts, fmt.Sprintf("[%.40s content left out: only text can be sent]", cmp.Or(block.Type, "unknown")))
			}
		}
	}
	return strings.Join(parts, "")
}

func isToolCall(b Block) bool   { return b.Type == BlockToolCall }
func isToolResult(b Block) bool { return b.Type == BlockToolResult }
func isBlank(text string) bool  { return strings.TrimSpace(text) == "" }

package model

import (
	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"
)

// The types of Block that the model can read.
const (
	BlockText       = "text"
	BlockImage      = "image"
	BlockReasoning  = "reasoning"
	BlockToolCall   = "tool-call"
	BlockToolResult = "tool-result"
)

// A Block is a part of a message. Its Type says which other fields it has.
type Block struct {
	Type string `json:"type"`

	Text string `json:"text,omitzero"` // text and reasoning

	// image
	MIMEType string `json:"mimeType,omitzero"`
	Data     string `json:"data,omitzero"` // in base64

	// tool-call
	ID        string `json:"id,omitzero"`
	Name      string `json:"name,omitzero"`
	Arguments string `json:"arguments,omitzero"`

	// Opaque is JSON that came with reasoning or a tool call, such as a signature, and that the provider wants back.
	Opaque string `json:"opaque,omitzero"`

	// tool-result
	ToolCallID string  `json:"toolCallId,omitzero"`
	Content    []Block `json:"content,omitzero"`
	IsError    bool    `json:"isError,omitzero"`
}

// lenient reads what JSON.parse does, and writes U+FFFD for whatever is not Unicode.
var lenient = json.JoinOptions(jsontext.AllowInvalidUTF8(true), jsontext.AllowDuplicateNames(true))

// UnmarshalJSONFrom accepts any JSON value: plugins add types of block, whose fields
// may have the names of ours and other types.
func (b *Block) UnmarshalJSONFrom(in *jsontext.Decoder) error {
	if in.PeekKind() != '{' {
		return in.SkipValue()
	}
	var fields struct {
		Type       looseString `json:"type"`
		Text       looseString `json:"text"`
		MIMEType   looseString `json:"mimeType"`
		Data       looseString `json:"data"`
		ID         looseString `json:"id"`
		Name       looseString `json:"name"`
		Arguments  looseString `json:"arguments"`
		Opaque     looseString `json:"opaque"`
		ToolCallID looseString `json:"toolCallId"`
		Content    looseBlocks `json:"content"`
		IsError    looseString `json:"isError"`
	}
	err := json.UnmarshalDecode(in, &fields)
	*b = Block{
		Type: string(fields.Type), Text: string(fields.Text),
		ID: string(fields.ID), Name: string(fields.Name), Arguments: string(fields.Arguments), Opaque: string(fields.Opaque),
		MIMEType: string(fields.MIMEType), Data: string(fields.Data),
		ToolCallID: string(fields.ToolCallID), Content: fields.Content, IsError: fields.IsError == "true",
	}
	return err
}

// A looseString is a JSON string, or "" for null, or the JSON text of any other value.
type looseString string

func (s *looseString) UnmarshalJSONFrom(in *jsontext.Decoder) error {
	switch in.PeekKind() {
	case 'n':
		*s = ""
		return in.SkipValue()
	case '"':
		token, err := in.ReadToken()
		*s = looseString(token.String())
		return err
	}
	value, err := in.ReadValue()
	*s = looseString(value)
	return err
}

// looseBlocks are the blocks of a JSON array, or none for any other value.
type looseBlocks []Block

func (b *looseBlocks) UnmarshalJSONFrom(in *jsontext.Decoder) error {
	if in.PeekKind() != '[' {
		return in.SkipValue()
	}
	return json.UnmarshalDecode(in, (*[]Block)(b))
}

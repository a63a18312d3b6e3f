package model

import (
	"bytes"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"
)

// A chunk is one event of the stream. Texts stay raw, since a character may be split between chunks.
type chunk struct {
	Choices []struct {
		Delta struct {
			Content          jsontext.Value `json:"content"`
			ReasoningContent jsontext.Value `json:"reasoning_content"`
			Reasoning        jsontext.Value `json:"reasoning"`
			ToolCalls        []callDelta    `json:"tool_calls"`
		} `json:"delta"`
		Finish string         `json:"finish_reason"`
		Error  jsontext.Value `json:"error"`
	} `json:"choices"`
	Usage  jsontext.Value `json:"usage"`
	Error  jsontext.Value `json:"error"`
	Object looseString    `json:"object"`
}

// text returns the field that has the chunk's text, or nil.
func (c *chunk) text() *jsontext.Value {
	if len(c.Choices) == 0 {
		return nil
	}
	delta := &c.Choices[0].Delta
	fields := []*jsontext.Value{&delta.Content, &delta.ReasoningContent, &delta.Reasoning}
	if len(delta.ToolCalls) > 0 {
		fields = append(fields, &delta.ToolCalls[0].Function.Arguments)
	}
	for _, field := range fields {
		if isSet(*field) && field.Kind() == '"' {
			return field
		}
	}
	return nil
}

// A chunkParser parses the chunks of one stream. Most differ from the one before
// only in their text, and of those it parses only that.
type chunkParser struct {
	chunk chunk
	text  *jsontext.Value // in chunk; nil if the next must be parsed whole
	// before and after are the bytes around that text.
	before, after []byte
}

// parse returns a chunk that is valid until the next call, and must not be changed.
func (p *chunkParser) parse(data []byte) (*chunk, error) {
	if text, ok := p.onlyText(data); ok {
		*p.text = append((*p.text)[:0], text...)
		return &p.chunk, nil
	}
	p.chunk, p.text = chunk{Choices: p.chunk.Choices[:0]}, nil
	if err := json.Unmarshal(data, &p.chunk, lenient); err != nil {
		return nil, err
	}
	if text := p.chunk.text(); text != nil {
		// If the same bytes stand twice, it is not known which were the text.
		if at := bytes.Index(data, *text); at >= 0 && at == bytes.LastIndex(data, *text) {
			p.text, p.before, p.after = text, append(p.before[:0], data[:at]...), append(p.after[:0], data[at+len(*text):]...)
		}
	}
	return &p.chunk, nil
}

// onlyText returns the JSON string in which alone data differs from the last chunk, if there is one.
func (p *chunkParser) onlyText(data []byte) (text jsontext.Value, ok bool) {
	rest, starts := bytes.CutPrefix(data, p.before)
	text, ends := bytes.CutSuffix(rest, p.after)
	return text, p.text != nil && starts && ends && len(text) >= 2 && text[0] == '"' && text[len(text)-1] == '"' && text.IsValid(lenient)
}

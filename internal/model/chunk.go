package model

import (
	"bytes"
	"slices"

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
			Details          jsontext.Value `json:"reasoning_details"`
			ToolCalls        []callDelta    `json:"tool_calls"`
		} `json:"delta"`
		Finish string         `json:"finish_reason"`
		Error  jsontext.Value `json:"error"`
	} `json:"choices"`
	Usage       jsontext.Value `json:"usage"`
	Error       jsontext.Value `json:"error"`
	Object      looseString    `json:"object"`
	Model       looseString    `json:"model"`
	Fingerprint looseString    `json:"system_fingerprint"`
	// Padding is random text, with which OpenAI hides the lengths of deltas.
	Padding jsontext.Value `json:"obfuscation"`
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

// A preamble is a chunk's members before its choices, such as its id and its model, which a stream repeats in each.
type preamble []byte

// trim returns a chunk without its preamble, if the last chunk had the same. It may change data.
func (p *preamble) trim(data []byte) []byte {
	if len(*p) > 0 && bytes.HasPrefix(data, *p) {
		data = data[len(*p)-len(`,"choices":`):]
		data[0] = '{'
		return data
	}
	before, after, found := bytes.Cut(data, []byte(`,"choices":`))
	if *p = (*p)[:0]; found && bytes.LastIndexAny(before, "{[") == 0 { // with a nested value, these might not be the chunk's own choices
		*p = append(*p, data[:len(data)-len(after)]...)
	}
	return data
}

// A chunkParser parses the chunks of one stream. Most differ from the one before
// only in their text and their padding, and of those it parses only these.
type chunkParser struct {
	chunk chunk
	last  []byte // the last chunk that was parsed whole
	slots []slot // in last, in order
}

// A slot is where a chunk has a string that changes.
type slot struct {
	from, to int
	field    *jsontext.Value
}

// parse returns a chunk that is valid until the next call, and must not be changed.
func (p *chunkParser) parse(data []byte) (*chunk, error) {
	if len(p.slots) > 0 && p.fillSlots(data) {
		return &p.chunk, nil
	}
	p.chunk, p.slots = chunk{Choices: p.chunk.Choices[:0]}, p.slots[:0]
	if err := json.Unmarshal(data, &p.chunk, lenient); err != nil {
		return nil, err
	}
	if text := p.chunk.text(); text != nil {
		p.last = append(p.last[:0], data...)
		p.addSlot(text)
		p.addSlot(&p.chunk.Padding)
		slices.SortFunc(p.slots, func(a, b slot) int { return a.from - b.from })
	}
	return &p.chunk, nil
}

func (p *chunkParser) addSlot(field *jsontext.Value) {
	// If the same bytes stand twice, it is not known which were the field.
	if at := bytes.Index(p.last, *field); field.Kind() == '"' && at >= 0 && !bytes.Contains(p.last[at+1:], *field) {
		p.slots = append(p.slots, slot{at, at + len(*field), field})
	}
}

// fillSlots reports whether data differs from the last chunk only in the slots. If not, the chunk is void.
func (p *chunkParser) fillSlots(data []byte) bool {
	at := 0
	for _, s := range p.slots {
		rest, same := bytes.CutPrefix(data, p.last[at:s.from])
		value := leadingString(rest)
		if !same || value == nil {
			return false
		}
		*s.field = append((*s.field)[:0], value...)
		data, at = rest[len(value):], s.to
	}
	return bytes.Equal(data, p.last[at:])
}

// leadingString returns the JSON string that data starts with, or nil.
func leadingString(data []byte) jsontext.Value {
	if len(data) == 0 || data[0] != '"' {
		return nil
	}
	plain := true
	for i := 1; i < len(data) && data[i] >= ' '; i++ {
		switch data[i] {
		case '\\':
			plain = false
			i++
		case '"':
			if value := jsontext.Value(data[:i+1]); plain || value.IsValid(lenient) {
				return value
			}
			return nil
		}
	}
	return nil
}

package model

import (
	"bytes"
	"slices"
	"sync"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"
)

// minPrefix is the size of a history from which its encoding is worth its memory.
const minPrefix = 16 << 10

// A Prefix keeps the encoded messages of an agent's last request, with which its next one
// usually starts. The zero value is ready for use. It is safe for concurrent use.
type Prefix struct {
	mu       sync.Mutex
	messages []chatMessage
	encoded  bytes.Buffer
	ends     []int // of each message in encoded
}

// write encodes messages as the elements of an array. p may be nil.
func (p *Prefix) write(to *bytes.Buffer, messages []chatMessage) error {
	if p == nil || sizeOf(messages) < minPrefix {
		for i := range messages {
			if err := writeMessage(to, messages, i); err != nil {
				return err
			}
		}
		return nil
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	same, end := 0, 0
	for ; same < min(len(messages), len(p.ends)) && messages[same].equal(&p.messages[same]); same++ {
		end = p.ends[same]
	}
	p.encoded.Truncate(end)
	p.messages, p.ends = append(p.messages[:same], messages[same:]...), p.ends[:same]
	for i := same; i < len(messages); i++ {
		if err := writeMessage(&p.encoded, messages, i); err != nil {
			return err
		}
		p.ends = append(p.ends, p.encoded.Len())
	}
	_, err := to.Write(p.encoded.Bytes())
	return err
}

func writeMessage(to *bytes.Buffer, messages []chatMessage, i int) error {
	if i > 0 {
		to.WriteByte(',')
	}
	switch m := &messages[i]; {
	case m.equal(&chatMessage{Role: m.Role, Content: m.Content}): // as instructions and prompts are, which then need no reflection
		start := append(append(append(to.AvailableBuffer(), `{"role":"`...), m.Role...), `","content":`...)
		start, _ = jsontext.AppendQuote(start, m.Content) // it replaces invalid UTF-8
		_, err := to.Write(append(start, '}'))
		return err
	case m.Parts != nil:
		return json.MarshalWrite(to, struct {
			Role    string     `json:"role"`
			Content []chatPart `json:"content"`
		}{m.Role, m.Parts}, lenient)
	}
	return json.MarshalWrite(to, &messages[i], lenient)
}

// equal is quick for the same message, since strings that share their bytes are not compared.
func (m *chatMessage) equal(o *chatMessage) bool {
	sameReasoning := m.Reasoning == o.Reasoning || m.Reasoning != nil && o.Reasoning != nil && *m.Reasoning == *o.Reasoning
	sameReasoning = sameReasoning && m.OllamaReasoning == o.OllamaReasoning && m.Details == o.Details
	return m.Role == o.Role && m.Content == o.Content && sameReasoning && m.ToolCallID == o.ToolCallID &&
		slices.Equal(m.ToolCalls, o.ToolCalls) && slices.Equal(m.Parts, o.Parts)
}

package agent

import (
	"strconv"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"

	"github.com/troupe/troupe/internal/model"
	"github.com/troupe/troupe/wire"
)

// validText has the encoder write U+FFFD for whatever is not Unicode.
var validText = jsontext.AllowInvalidUTF8(true)

// An encoded is JSON that is being written.
type encoded []byte

func (e *encoded) Write(p []byte) (int, error) {
	*e = append(*e, p...)
	return len(p), nil
}

// add appends a value. The types that every step has are written by hand, which is several times
// faster than reflection. A test holds the two to the same bytes.
func (e *encoded) add(value any) {
	switch v := value.(type) {
	case position:
		e.position(v).raw("}")
	case message:
		e.message(&v)
	case chunked:
		e.position(v.position).raw(`,"chunk":{"type":`).text(v.Chunk.Type).raw(`,"text":`).text(v.Chunk.Text).raw("}}")
	case replied:
		e.position(v.position).raw(`,"message":`).message(&v.Message)
		if v.Usage != (wire.Usage{}) {
			e.raw(`,"usage":`).usage(v.Usage)
		}
		e.flag(`,"interrupted":true`, v.Interrupted).flag(`,"cutOff":true`, v.CutOff).raw("}")
	case spliced:
		e.raw(`{"target":`).text(v.Target).raw(`,"inserted":[`)
		for i := range v.Inserted {
			e.flag(",", i > 0).message(&v.Inserted[i])
		}
		e.raw("]}")
	case turnEnded:
		e.position(v.position).raw(`,"reason":`)
		if v.Reason == (wire.TurnEnd{Kind: completed}) {
			e.raw(`{"kind":"completed"}`)
		} else {
			e.add(v.Reason)
		}
		e.raw("}")
	case requestHeader:
		e.raw(`{"header":{"config":`).config(v.Header.Config).raw("}}")
	case requestConfig:
		e.config(v)
	default:
		if err := json.MarshalWrite(e, value, validText); err != nil {
			panic(err) // the values are of this package's own types
		}
	}
}

// position starts an object, and leaves it open.
func (e *encoded) position(p position) *encoded {
	e.raw(`{"turn":`).number(int64(p.Turn))
	return e.count(`,"step":`, p.Step)
}

func (e *encoded) config(c requestConfig) *encoded {
	e.raw(`{"provider":`).text(c.Provider).raw(`,"model":`).text(c.Model).count(`,"maxTokens":`, c.MaxTokens)
	return e.raw(`,"contextWindow":`).number(int64(c.ContextWindow)).raw("}")
}

func (e *encoded) usage(u wire.Usage) {
	e.raw(`{"inputTokens":`).number(int64(u.InputTokens)).raw(`,"outputTokens":`).number(int64(u.OutputTokens))
	e.count(`,"cacheReadTokens":`, u.CacheReadTokens).count(`,"cacheWriteTokens":`, u.CacheWriteTokens)
	e.count(`,"reasoningTokens":`, u.ReasoningTokens).flag(`,"estimated":true`, u.Estimated).raw("}")
}

func (e *encoded) message(m *message) {
	e.raw(`{"id":`).text(m.ID).raw(`,"role":`).text(m.Role).raw(`,"content":`).blocks(m.Content)
	e.raw(`,"source":{"kind":`).text(m.Source.Kind)
	e.optional(`,"plugin":`, m.Source.Plugin)
	e.optional(`,"form":`, m.Source.Form)
	e.optional(`,"provider":`, m.Source.Provider)
	e.optional(`,"model":`, m.Source.Model)
	e.optional(`,"callId":`, m.Source.CallID)
	e.optional(`,"senderSessionId":`, m.Source.Sender)
	e.raw("}}")
}

func (e *encoded) blocks(blocks []model.Block) {
	e.raw("[")
	for i := range blocks {
		b := &blocks[i]
		e.flag(",", i > 0).raw(`{"type":`).text(b.Type)
		e.optional(`,"text":`, b.Text)
		e.optional(`,"mimeType":`, b.MIMEType)
		e.optional(`,"data":`, b.Data)
		e.optional(`,"id":`, b.ID)
		e.optional(`,"name":`, b.Name)
		e.optional(`,"arguments":`, b.Arguments)
		e.optional(`,"opaque":`, b.Opaque)
		e.optional(`,"toolCallId":`, b.ToolCallID)
		if b.Content != nil {
			e.raw(`,"content":`).blocks(b.Content)
		}
		e.flag(`,"isError":true`, b.IsError).raw("}")
	}
	e.raw("]")
}

func (e *encoded) raw(json string) *encoded {
	*e = append(*e, json...)
	return e
}

func (e *encoded) text(text string) *encoded {
	*e, _ = jsontext.AppendQuote(*e, text) // it reports invalid UTF-8, having replaced it
	return e
}

func (e *encoded) number(n int64) *encoded {
	*e = strconv.AppendInt(*e, n, 10)
	return e
}

// optional appends a member, unless its text is empty.
func (e *encoded) optional(name, text string) {
	if text != "" {
		e.raw(name).text(text)
	}
}

// count appends a member, unless it is zero.
func (e *encoded) count(name string, n int) *encoded {
	if n != 0 {
		e.raw(name).number(int64(n))
	}
	return e
}

// flag appends json if set.
func (e *encoded) flag(json string, set bool) *encoded {
	if set {
		e.raw(json)
	}
	return e
}

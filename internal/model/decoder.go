package model

import (
	"bufio"
	"bytes"
	"cmp"
	"errors"
	"io"
	"regexp"
	"strings"

	"github.com/go-json-experiment/json/jsontext"

	"github.com/troupe/troupe/messages"
)

// Bounds on a reply, far above what a model can write.
const (
	maxEvent     = 8 << 20
	maxReply     = 16 << 20
	maxToolCalls = 1024
	maxOpaque    = 4 * maxReply // each piece has about 100 bytes around its few of text
)

const chatAPI = "a streaming chat completions API"

// A decoder puts a reply together from a stream of server-sent events.
type decoder struct {
	hooks   Hooks
	summary bool           // the reply is a summary of the history
	markup  *regexp.Regexp // what starts a tool call that the server has left in the text

	reasoning, text joiner
	thought         thought // in text
	details         details
	model           string
	fromOllama      bool
	opaqueSize      int // of what is only to be sent back
	calls           toolCalls
	finish          string
	size            int // of all output, in bytes
	tally           tally
	preamble        preamble
	parser          chunkParser
}

func newDecoder(hooks Hooks, inputTokens int) *decoder {
	return &decoder{hooks: hooks, markup: deepSeekMarkup, tally: tally{input: inputTokens}}
}

func (d *decoder) progress() (int, bool) { return d.size, d.finish != "" }

// read takes in the stream. It returns what was wrong with it, or else body's error.
func (d *decoder) read(body io.Reader) (*failure, error) {
	start := head{wanted: true}
	for event, err := range readEvents(io.TeeReader(body, &start)) {
		switch {
		case errors.Is(err, bufio.ErrTooLong):
			return tooLarge(), nil
		case err != nil && d.finish == "":
			return nil, err
		case err != nil, string(bytes.TrimSpace(event.data)) == "[DONE]":
			return start.failure(chatAPI), nil
		case event.name == "error":
			return streamFailure(event.data), nil
		case event.isIdle():
			continue
		}
		start = head{}
		if f := d.add(event.data); f != nil {
			return f, nil
		}
	}
	return start.failure(chatAPI), nil
}

func (d *decoder) add(data []byte) *failure {
	data = d.preamble.trim(data)
	chunk, err := d.parser.parse(data)
	if err != nil {
		if d.finish != "" { // only the usage is lost
			return nil
		}
		return malformed()
	}
	if isSet(chunk.Error) || chunk.Object == "error" {
		return streamFailure(data)
	}
	d.model, d.fromOllama = cmp.Or(d.model, string(chunk.Model)), d.fromOllama || chunk.Fingerprint == "fp_ollama"
	before := d.size
	if len(chunk.Choices) > 0 {
		choice := &chunk.Choices[0]
		if isSet(choice.Error) {
			return streamFailure(choice.Error)
		}
		delta := &choice.Delta
		if isSet(delta.Content) && delta.Content.Kind() != '"' {
			return malformed()
		}
		reasoning := delta.ReasoningContent
		if !isSet(reasoning) { // some servers send the same text under both names
			reasoning = delta.Reasoning
		}
		if text := d.addText(&d.reasoning, reasoning); text != "" {
			d.hooks.Delta(BlockReasoning, text)
		}
		if d.addText(&d.text, delta.Content) != "" {
			d.thought.advance(d.text.String(), false, d.hooks.Delta)
		}
		if isSet(delta.Details) {
			d.details.add(delta.Details)
			d.opaqueSize += len(delta.Details)
		}
		for i := range delta.ToolCalls {
			d.opaqueSize += len(delta.ToolCalls[i].Extra)
			if d.size += d.calls.add(&delta.ToolCalls[i]); len(d.calls) > maxToolCalls {
				return tooLarge()
			}
		}
		if choice.Finish != "" && (d.finish == "" || finishes[d.finish] == FinishStop) { // a proxy may add a "stop" of its own
			d.finish = choice.Finish
		}
	}
	if isSet(chunk.Usage) {
		d.tally.report(chunk.Usage, d.size)
	}
	if d.size > maxReply || d.opaqueSize > maxOpaque {
		return tooLarge()
	}
	if d.size > before {
		d.hooks.Usage(d.usage(), false)
	}
	return nil
}

// addText returns the text that is new.
func (d *decoder) addText(to *joiner, quoted jsontext.Value) string {
	if quoted.Kind() != '"' {
		return ""
	}
	text := to.add(quoted)
	d.size += len(text)
	return text
}

// isSet reports whether value is more than a placeholder for nothing.
func isSet(value jsontext.Value) bool {
	switch string(value) {
	case "", "null", "false", `""`, "{}", "[]":
		return false
	}
	return true
}

func malformed() *failure {
	return failed(messages.CodeMalformed, retry, "the server sent an event that is not a chat completion chunk")
}

func tooLarge() *failure {
	return failed(messages.CodeMalformed, giveUp, "the reply is too large: over %d MiB, %d MiB in one event, or %d tool calls", maxReply>>20, maxEvent>>20, maxToolCalls)
}

// A head keeps the start of a body until its first chunk, to explain a body that has none.
type head struct {
	wanted bool
	bytes  []byte
}

func (h *head) Write(p []byte) (int, error) {
	if len(h.bytes) == 0 && bytes.HasPrefix(p, []byte("data:")) {
		h.wanted = false // it is an event stream
	}
	if h.wanted {
		h.bytes = append(h.bytes, p[:min(len(p), maxErrorBody-len(h.bytes))]...)
	}
	return len(p), nil
}

// failure is nil if the body is an event stream, however short.
func (h *head) failure(api string) *failure {
	body := bytes.TrimLeft(h.bytes, "\uFEFF \t\r\n")
	if complaint, ok := bytes.CutPrefix(body, []byte("error:")); ok { // older versions of llama.cpp
		complaint, _, _ = bytes.Cut(complaint, []byte("\n"))
		return streamFailure(complaint)
	}
	field, _, _ := bytes.Cut(body, []byte(":"))
	for _, name := range []string{"data", "event", "id", "retry"} {
		if strings.HasPrefix(name, string(field)) {
			return nil
		}
	}
	kind := "something else"
	switch body[0] {
	case '<':
		kind = "HTML"
	case '{':
		kind = "plain JSON"
		if message, _ := parseComplaint(body); message != "" && jsontext.Value(body).IsValid(lenient) {
			return streamFailure(body)
		}
	}
	return failed(messages.CodeMalformed, giveUp, "the server answered with %s, not an event stream: is the base URL that of %s?", kind, api)
}

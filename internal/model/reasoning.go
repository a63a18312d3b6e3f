package model

import (
	"maps"
	"strings"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"
)

const (
	thinkStart = "<think>"
	thinkEnd   = "</think>"
	// maxIndent is how much white space may come before thinkStart.
	maxIndent  = 64
	whiteSpace = " \t\r\n"
)

// A thought is the reasoning between think tags that starts a reply's content, if the server has not taken it out.
// Its numbers are offsets in the content.
type thought struct {
	stage    int
	from, to int // the reasoning so far
	answer   int // where the answer starts
	sent     int // what is before this has been passed on, or skipped
}

const (
	mayThink = iota
	thinking
	afterThinking
	answering
)

// advance passes on what is new in content. Unless that is whole, it holds back what may be a part of a tag.
func (t *thought) advance(content string, whole bool, emit func(kind, text string)) {
	if t.stage == mayThink {
		switch start := strings.TrimLeft(content, whiteSpace); {
		case strings.HasPrefix(start, thinkStart):
			at := len(content) - len(start) + len(thinkStart)
			*t = thought{stage: thinking, from: at, sent: at}
		case whole || len(content) > maxIndent || !strings.HasPrefix(thinkStart, start):
			t.stage = answering
		}
	}
	if t.stage == thinking {
		text, rest, ended := strings.Cut(content[t.sent:], thinkEnd)
		if at := strings.LastIndexByte(text, '<'); !ended && !whole && at >= 0 && strings.HasPrefix(thinkEnd, text[at:]) {
			text = text[:at]
		}
		if text != "" {
			emit(BlockReasoning, text)
		}
		t.sent += len(text)
		t.to, t.answer = t.sent, len(content)
		if ended {
			t.stage, t.sent = afterThinking, len(content)-len(rest)
		}
	}
	if t.stage == afterThinking {
		t.sent = len(content) - len(strings.TrimLeft(content[t.sent:], whiteSpace))
		if t.answer = t.sent; t.sent < len(content) {
			t.stage = answering
		}
	}
	if t.stage == answering && t.sent < len(content) {
		emit(BlockText, content[t.sent:])
		t.sent = len(content)
	}
}

// details are OpenRouter's reasoning_details. A text comes in pieces, and its signature holds only for the whole.
type details []*detail

type detail struct {
	fields map[string]jsontext.Value
	text   joiner
}

// textFields names the field that comes in pieces, by the JSON of a detail's type.
var textFields = map[string]string{`"reasoning.text"`: "text", `"reasoning.summary"`: "summary"}

func (ds *details) add(list jsontext.Value) {
	var pieces []map[string]jsontext.Value
	_ = json.Unmarshal(list, &pieces, lenient) // what could be read stands
	for _, piece := range pieces {
		if len(piece) == 0 {
			continue
		}
		if len(*ds) == 0 || !(*ds)[len(*ds)-1].goesOnIn(piece) {
			*ds = append(*ds, &detail{fields: maps.Clone(piece)})
		}
		d := (*ds)[len(*ds)-1]
		if text := piece[d.textField()]; text.Kind() == '"' {
			d.text.add(text)
		}
		maps.DeleteFunc(piece, func(_ string, value jsontext.Value) bool { return !isSet(value) })
		maps.Copy(d.fields, piece)
	}
}

func (d *detail) textField() string { return textFields[string(d.fields["type"])] }

func (d *detail) goesOnIn(piece map[string]jsontext.Value) bool {
	same := func(name string) bool { return string(d.fields[name]) == string(piece[name]) }
	return d.textField() != "" && same("type") && same("index") && !isSet(d.fields["signature"])
}

// encode returns a JSON array, or "" for none.
func (ds details) encode() string {
	if len(ds) == 0 {
		return ""
	}
	var list []map[string]jsontext.Value
	for _, d := range ds {
		if text := d.text.String(); text != "" {
			d.fields[d.textField()], _ = jsontext.AppendQuote(nil, text) // it is valid UTF-8
		}
		list = append(list, d.fields)
	}
	encoded, _ := json.Marshal(list, lenient, json.Deterministic(true)) // the values have been parsed
	return string(encoded)
}

package model

import (
	"bytes"
	"maps"
	"regexp"
	"slices"
	"strings"

	"github.com/go-json-experiment/json/jsontext"
)

// schemaPreface is needed because some servers only enforce a schema, and never show it to the model.
const schemaPreface = "Reply with nothing but a JSON value that passes this JSON Schema:\n"

// saysSchema matches a server's error about a schema, which some give with the status 500.
var saysSchema = regexp.MustCompile(`(?i)schema|grammar|response_format`)

// shapesReply has the fields of a request's Extra that would spoil a summary.
var shapesReply = []string{"response_format", "stop", "grammar", "json_schema", "structured_outputs"}

type object = map[string]any

// sendsSchema reports whether the answer is asked for as text, and not through its tool. DeepSeek has no json_schema.
func (d *draft) sendsSchema() bool {
	return d.request.ValueSchema != nil && d.sends(fieldResponseFormat) && !d.deepSeek && d.request.Extra["response_format"] == nil
}

func (d *draft) useSchema() {
	if d.sendsSchema() {
		told := *d.request
		told.System = strings.TrimPrefix(told.System+"\n\n"+schemaPreface+string(told.ValueSchema), "\n\n")
		d.messages, d.tools = repairHistory(&told), nil
	}
}

// dropSchema goes back to the answer's tool, and reports whether that is a change.
func (d *draft) dropSchema() bool {
	if !d.sendsSchema() {
		return false
	}
	d.omitted |= fieldResponseFormat
	d.toggled |= fieldResponseFormat
	d.messages, d.tools, d.counted = repairHistory(d.request), d.request.Tools, 0
	return true
}

func (d *draft) setSettings(body *chatSettings) {
	r := d.request
	body.TopP, body.Seed = r.TopP, r.Seed
	if len(d.tools) > 0 { // servers refuse a choice among none
		body.ToolChoice = r.ToolChoice
	}
	if d.sendsSchema() {
		body.Format = object{"type": "json_schema", "json_schema": object{"name": "answer", "schema": jsontext.Value(r.ValueSchema)}}
	}
	// Extra replaces what the effort has set.
	if r.Extra["thinking"] != nil {
		body.Thinking = nil
	}
	if r.Extra["chat_template_kwargs"] != nil {
		body.Template = nil
	}
}

// addExtra adds the request's Extra to a body that is whole.
func (d *draft) addExtra(body *bytes.Buffer) {
	if len(d.request.Extra) == 0 {
		return
	}
	body.Truncate(body.Len() - len("}"))
	for _, name := range slices.Sorted(maps.Keys(d.request.Extra)) {
		if !d.isSummary() || !slices.Contains(shapesReply, name) {
			member, _ := jsontext.AppendQuote(append(body.AvailableBuffer(), ','), name) // it replaces invalid UTF-8
			body.Write(append(append(member, ':'), d.request.Extra[name]...))
		}
	}
	body.WriteByte('}')
}

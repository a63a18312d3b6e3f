package wire_test

import (
	"encoding/json"
	"fmt"
	"reflect"
	"strings"
	"testing"

	"github.com/troupe/troupe/internal/must"
	"github.com/troupe/troupe/wire"
)

func TestAssistantMessage(t *testing.T) {
	decode := func(data string) (wire.AssistantMessage, bool) {
		return wire.Event{Type: wire.EventAssistantMessage, Data: []byte(data)}.AssistantMessage()
	}
	message, ok := decode(`{"usage":{"inputTokens":1,"outputTokens":2,"cacheReadTokens":4,"cacheWriteTokens":8,"reasoningTokens":1},"message":{"content":[
		{"type":"reasoning","text":"hm"},{"type":"text","text":"a\ud83d"},{"type":"new","text":{}},{"type":"text","text":"b"}]}}`)
	must.True(t, ok, "the message decodes")
	must.Equal(t, message.Text+"|"+message.Reasoning, "a\ufffdb|hm")
	must.Equal(t, message.Usage.Plus(message.Usage).Total(), 30)

	for data, want := range map[string]bool{
		`{"message":{"content":[]}}`: true, `{"message":{"content":null}}`: false, `{"message":{"content":"x"}}`: false,
		`{"message":{"content":[{}]}}`: false, `{"message":{"content":[null]}}`: false, `{}`: false, ``: false,
	} {
		if _, ok := decode(data); ok != want {
			t.Errorf("AssistantMessage of %s: got ok %v, want %v", data, ok, want)
		}
	}
}

func toolResultOf(message string) (wire.ToolResult, bool) {
	return wire.Event{Type: wire.EventToolResult, Data: []byte(`{"turn":1,"step":1,"message":` + message + `}`)}.ToolResult()
}

func TestToolResultInBothShapes(t *testing.T) {
	// A block of an unknown type may use the names "text" and "content" for anything.
	const blocks = `[{"type":"text","text":"a"},{"type":"new","text":{},"content":7},{"type":"text","text":"b"}]`
	shapes := map[string]string{
		"before 0.1.7": `{"id":"m","role":"user","source":{"kind":"tool","callId":"c"},"content":[{"type":"tool-result",%s}]}`,
		"since 0.1.7":  `{"id":"m","role":"tool","source":{"kind":"tool","callId":"c"},%s}`,
	}
	for name, shape := range shapes {
		t.Run(name, func(t *testing.T) {
			for fields, want := range map[string]wire.ToolResult{
				`"toolCallId":"c","isError":false,"content":` + blocks: {CallID: "c", Text: "ab"},
				`"toolCallId":"c","isError":true,"content":` + blocks:  {CallID: "c", Text: "ab", IsError: true},
				`"toolCallId":"c","content":[]`:                        {CallID: "c"},
			} {
				got, ok := toolResultOf(fmt.Sprintf(shape, fields))
				must.True(t, ok, "the result with %s decodes", fields)
				must.Equal(t, got, want)
			}
		})
	}
}

func TestToolResultInAnUnknownShapeIsRefused(t *testing.T) {
	for _, message := range []string{
		`null`, `{}`, `{"content":[]}`, `{"content":[{}]}`,
		`{"role":"tool","callId":"c","content":[{"type":"text","text":"a"}]}`,
		`{"toolCallId":"c","output":"a"}`, `{"toolCallId":"c","content":"a"}`, `{"toolCallId":7,"content":[]}`,
		`{"content":[{"type":"tool-result","toolCallId":"c","output":"a"}]}`,
	} {
		got, ok := toolResultOf(message)
		must.True(t, !ok && got == wire.ToolResult{}, "%s is refused (got %+v, %v)", message, got, ok)
	}
}

func TestNotificationSurvivesJSON(t *testing.T) {
	var first, second wire.Notification
	must.OK(t, json.Unmarshal([]byte(delta), &first))
	must.OK(t, json.Unmarshal(must.Get(json.Marshal(first)), &second))
	must.True(t, reflect.DeepEqual(first, second), "the notification is unchanged by a JSON round trip (%s became %s)", first, second)

	var event wire.Event
	must.OK(t, json.Unmarshal(must.Get(json.Marshal(first.Event)), &event))
	must.True(t, reflect.DeepEqual(event, first.Event), "the event is unchanged by a JSON round trip (%s became %s)", first.Event, event)
	seq, at := event.Stamp()
	must.Equal(t, fmt.Sprint(seq, at.UnixMilli()), "19 1798749206539")
	_, isCall := event.ToolCall()
	must.True(t, !isCall, "ToolCall refuses an event of type %s", event.Type)
}

func TestCheckContent(t *testing.T) {
	for want, blocks := range map[string][]wire.Block{
		"prompt is empty": {wire.Text(" \n"), wire.RawBlock([]byte(`{"type":"text","text":""}`))},
		"not valid UTF-8": {wire.Text("\xff")},
		`"image/bmp"`:     {wire.Image("image/bmp", []byte("x"))},
		"image is empty":  {wire.Image("image/png", nil)},
		"block 1: raw":    {wire.Text("x"), wire.RawBlock([]byte(`[1]`))},
		"zero Block":      {{}},
		"<nil>":           {wire.Image("image/png", []byte("x"))},
	} {
		_, err := wire.CheckContent(blocks)
		must.Contain(t, fmt.Sprint(err), want)
	}
}

func TestRawBlockStaysOnOneLine(t *testing.T) {
	line := must.Get(wire.Message{Params: wire.RawBlock([]byte("{\n\"type\": \"x\"\n}"))}.Line())
	must.Equal(t, string(line), `{"jsonrpc":"2.0","params":{"type":"x"}}`+"\n")
}

func TestCheckSessionID(t *testing.T) {
	for id, want := range map[string]string{
		"": "empty", "会话": "ASCII", "a\nb": "ASCII", strings.Repeat("x", 241): "over 240", strings.Repeat("/", 49): "over 240",
		strings.Repeat("x", 240): "<nil>", "user@example.com/42 ..": "<nil>",
	} {
		must.Contain(t, fmt.Sprint(wire.CheckSessionID(id)), want)
	}
}

func TestChunkReadsEveryForm(t *testing.T) {
	for data, want := range map[string]wire.Chunk{
		`{"turn":1,"chunk":{"type":"text-delta","text":"a\"}}\n"}}`:          {Type: "text-delta", Text: "a\"}}\n"},
		`{"turn":1,"chunk":{"type":"text-delta","text":"a","index":"0"}}`:    {Type: "text-delta", Text: "a"},
		`{"turn":1,"chunk":{"type":"text-delta","text":"a"},"b":{"c":"d"}}`:  {Type: "text-delta", Text: "a"},
		`{"turn":1,"chunk":{"type":"text-delta","text":"\ud800"}}`:           {Type: "text-delta", Text: "\uFFFD"},
		`{"chunk":{"text":"a","type":"reasoning-delta"}}`:                    {Type: "reasoning-delta", Text: "a"},
		`{"inner":{"turn":1,"chunk":{"type":"text-delta","text":"nested"}}}`: {},
	} {
		got, ok := wire.Event{Type: wire.EventAssistantChunk, Data: []byte(data)}.Chunk()
		must.True(t, ok, "%s is read", data)
		must.Equal(t, got, want)
	}
}

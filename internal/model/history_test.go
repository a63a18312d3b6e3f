package model

import (
	"bytes"
	"encoding/json"
	"errors"
	"flag"
	"fmt"
	"net/url"
	"slices"
	"strings"
	"testing"

	jsonv2 "github.com/go-json-experiment/json"
	"pgregory.net/rapid"

	"github.com/troupe/troupe/internal/must"
	"github.com/troupe/troupe/wire"
)

// A chatRequest is the body of a request.
type chatRequest struct {
	Model    string        `json:"model"`
	Messages []chatMessage `json:"messages"`
	chatSettings
}

func draftOf(request *Request) *draft {
	return newDraft(request, &target{url: &url.URL{}, window: DefaultContextWindow}, traits{})
}

func encode(request *Request) []byte { return encodeDraft(draftOf(request)) }

func encodeDraft(d *draft) []byte {
	var body bytes.Buffer
	must.Get(0, d.encode(&body))
	return body.Bytes()
}

// checkRequest is a strict server. The decoder refuses invalid UTF-8 and lone surrogates.
func checkRequest(body []byte) error {
	var request chatRequest
	if err := jsonv2.Unmarshal(body, &request); err != nil {
		return err
	}
	var open []string
	ids := map[string]bool{"": true}
	for _, m := range request.Messages {
		switch {
		case m.Role == roleTool && (len(open) == 0 || open[0] != m.ToolCallID):
			return errors.New("a result has no call")
		case m.Role == roleTool:
			open = open[1:]
		case len(open) > 0:
			return errors.New("a call has no result")
		case m.Role == roleAssistant && m.Reasoning == nil:
			return errors.New("no reasoning_content")
		}
		if m.Content == "" && len(m.ToolCalls) == 0 {
			return errors.New("an empty message")
		}
		for _, call := range m.ToolCalls {
			if ids[call.ID] || call.Function.Name == "" || !isObject([]byte(call.Function.Arguments)) {
				return fmt.Errorf("a bad call: %+v", call)
			}
			ids[call.ID], open = true, append(open, call.ID)
		}
	}
	if len(open) > 0 {
		return errors.New("the last call has no result")
	}
	return nil
}

func TestRepairs(t *testing.T) {
	user := func(blocks ...string) string { return `{"role":"user","content":[` + strings.Join(blocks, ",") + `]}` }
	assistant := func(blocks ...string) string { return strings.Replace(user(blocks...), "user", "assistant", 1) }
	words := func(text string) string { return `{"type":"text","text":"` + text + `"}` }
	call := func(id, name, arguments string) string {
		return `{"type":"tool-call","id":` + id + `,"name":` + name + `,"arguments":` + quote(arguments) + `}`
	}
	result := func(id string, blocks ...string) string {
		return `{"type":"tool-result","toolCallId":` + id + `,"content":[` + strings.Join(blocks, ",") + `]}`
	}
	for name, c := range map[string]struct {
		history []string
		want    string
	}{
		"a lone surrogate": {[]string{user(words(`x\ud83d`))}, "user:x\uFFFD"},
		"bad arguments": {
			[]string{assistant(call(`"a"`, `"f"`, `{"c":""hi""}`), call(`"b"`, `"f"`, ""), call(`"c"`, `"f"`, "[]")), user(result(`"c"`), result(`"b"`), result(`"a"`, words("1")))},
			`assistant: a=f{"invalid_arguments":"{\"c\":\"\"hi\"\"}"} b=f{} c=f{"invalid_arguments":"[]"} | toola:1 | toolb:(no output) | toolc:(no output)`,
		},
		"null ids and names": {
			[]string{assistant(call("null", "null", "{}"), call(`""`, `"a b"`, "{}")), user(result("null", words("1"))), user(result(`""`, words("2")))},
			"assistant: call_0=unknown_tool{} call_1=a_b{} | toolcall_0:1 | toolcall_1:2",
		},
		"an id in two turns": {
			[]string{assistant(call(`"a"`, `"f"`, "{}")), user(result(`"a"`, words("1"))), assistant(call(`"a"`, `"f"`, "{}")), user(result(`"a"`, words("2")))},
			"assistant: a=f{} | toola:1 | assistant: call_1=f{} | toolcall_1:2",
		},
		"no result":            {[]string{assistant(call(`"a"`, `"f"`, "{}")), user(words("next"))}, "assistant: a=f{} | toola:" + noResult + " | user:next"},
		"no call":              {[]string{user(result(`"a"`, words("1"))), user(words("next"))}, "user:next"},
		"text before a result": {[]string{assistant(call(`"a"`, `"f"`, "{}")), user(words("next"), result(`"a"`, words("1")))}, "assistant: a=f{} | toola:1 | user:next"},
		"nothing":              {[]string{user(), assistant(), assistant(`{"type":"reasoning","text":"r"}`), user(words(""))}, "user:" + noText},
		"other blocks": {
			[]string{user(`{"type":"image","attachment":{}}`, `{"type":"x","text":7,"content":"c","id":[],"isError":{}}`, "7")},
			"user:[image content left out: only text can be sent][x content left out: only text can be sent][unknown content left out: only text can be sent]",
		},
	} {
		t.Run(name, func(t *testing.T) {
			var request Request
			must.OK(t, wire.Decode([]byte(`[`+strings.Join(c.history, ",")+`]`), &request.Messages))
			must.OK(t, checkRequest(encode(&request)))
			var got []string
			for _, m := range repairHistory(&request) {
				line := []string{m.Role + m.ToolCallID + ":" + m.Content}
				for _, call := range m.ToolCalls {
					line = append(line, call.ID+"="+call.Function.Name+call.Function.Arguments)
				}
				got = append(got, strings.Join(line, " "))
			}
			must.Equal(t, strings.Join(got, " | "), c.want)
		})
	}
}

func TestASchemaIsValidUnicode(t *testing.T) {
	request := ask("hi")
	request.Tools = []Tool{{Name: "f", Parameters: json.RawMessage(`{"z":"\ud83d","a":12345678901234567890}`)}, {Name: "g"}}
	must.Contain(t, string(encode(request)), "\"parameters\":{\"z\":\"\uFFFD\",\"a\":12345678901234567890}", `{"name":"g","description":""}`)
}

func anyHistory() *rapid.Generator[[]Message] {
	text := rapid.OneOf(rapid.String(), rapid.SampledFrom([]string{
		"", " ", "{}", `{"a":1}`, `{"a":"\ud83d"}`, "{\"a\":\"\xff\"}", "[]", "{", "\xed\xa0\xbd", strings.Repeat("😀\"", 900), strings.Repeat("\x01", 3000),
	}))
	id := rapid.SampledFrom([]string{"", " ", "a", "b", "call_0", "call_1", "\xff", "\xfe"})
	kind := rapid.SampledFrom([]string{BlockText, BlockReasoning, BlockToolCall, BlockToolCall, BlockToolResult, BlockToolResult, "image", ""})
	block := rapid.Custom(func(t *rapid.T) Block {
		return Block{
			Type: kind.Draw(t, "type"), Text: text.Draw(t, "text"), ID: id.Draw(t, "id"), Name: id.Draw(t, "name"), Arguments: text.Draw(t, "arguments"),
			ToolCallID: id.Draw(t, "toolCallId"), Content: []Block{{Type: kind.Draw(t, "inner"), Text: text.Draw(t, "result")}},
		}
	})
	role := rapid.SampledFrom([]string{roleUser, roleAssistant, roleUser, roleAssistant, roleSystem, ""})
	return rapid.SliceOfN(rapid.Custom(func(t *rapid.T) Message {
		return Message{role.Draw(t, "role"), rapid.SliceOfN(block, 0, 4).Draw(t, "content")}
	}), 0, 12)
}

func TestAnyHistoryMakesAValidRequest(t *testing.T) {
	if seed := flag.Lookup("rapid.seed").Value; seed.String() == "0" {
		must.OK(t, seed.Set("1"))
	}
	rapid.Check(t, func(t *rapid.T) {
		request := &Request{System: "system", Messages: append(anyHistory().Draw(t, "history"), says(roleAssistant, "done"), says(roleUser, "last"))}
		body := encode(request)
		if err := checkRequest(body); err != nil {
			t.Fatalf("%v: %s", err, body)
		}

		longer := &Request{System: "system", Messages: slices.Concat(request.Messages, anyHistory().Draw(t, "more"))}
		if prefix, _, _ := strings.Cut(string(body), `],"stream":`); !strings.HasPrefix(string(encode(longer)), prefix) {
			t.Fatalf("later turns changed the start of the request: %s", body)
		}

		for d := draftOf(request); d.shorten(0); {
			if err := checkRequest(encodeDraft(d)); err != nil || d.messages[len(d.messages)-1].Content != "last" {
				t.Fatalf("shortened: %v: %+v", err, d.messages)
			}
		}
		if string(encode(request)) != string(body) {
			t.Fatal("the request was changed")
		}
	})
}

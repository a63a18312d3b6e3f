package model

import (
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"strings"
	"testing"

	"github.com/troupe/troupe/internal/must"
	"github.com/troupe/troupe/messages"
)

func TestFieldsGoWhereUnderstood(t *testing.T) {
	const other = "https://model.test"
	for _, c := range []struct{ url, effort, want string }{
		{"", "", `,"max_tokens":256000`},
		{"", "off", `,"thinking":{"type":"disabled"},"max_tokens":256000`},
		{"", "medium", `,"thinking":{"type":"enabled"},"reasoning_effort":"medium","max_tokens":256000`},
		{other, "", ""},
		{other, "medium", `,"reasoning_effort":"medium"`},
		{other, "off", `,"chat_template_kwargs":{"enable_thinking":false,"thinking":false},"reasoning_effort":"none"`},
	} {
		scripted(t, c.effort, func(f *fixture) {
			f.endpoint.BaseURL, f.request.ReasoningEffort, f.request.SessionID = c.url, c.effort, "session"
			f.succeeds()
			must.Equal(f, f.bodies[0], `{"model":"m","messages":[{"role":"user","content":"hi"}],"stream":true,"stream_options":{"include_usage":true}`+c.want+"}")
		}, hello)
	}
	scripted(t, "settings", func(f *fixture) {
		f.request.Temperature, f.request.MaxTokens = new(0.0), 7
		f.succeeds()
		must.Contain(f, f.bodies[0], `"temperature":0,"max_tokens":7`)
	}, hello)
}

func TestARefusedFieldIsLeftOut(t *testing.T) {
	prepare := func(f *fixture) {
		f.request.ReasoningEffort = effortOff
		f.request.Messages = append(f.request.Messages, Message{roleAssistant, []Block{
			{Type: BlockReasoning, Opaque: "[{}]"}, {Type: BlockToolCall, ID: "a", Name: "f", Opaque: `{"a":1}`},
		}}, says(roleUser, "b"))
	}
	for field, name := range fieldNames {
		if field == fieldMaxTokens { // it is renamed, not left out
			continue
		}
		scripted(t, name, func(f *fixture) {
			prepare(f)
			f.succeeds()
			f.succeeds()
			must.Contain(f, f.bodies[0], name)
			must.NotContain(f, f.bodies[1]+f.bodies[2], name)
		}, complaint(400, "property '"+name+"' is unsupported"), hello)
	}
	scripted(t, "but sent again when it is wanted", func(f *fixture) {
		prepare(f)
		f.succeeds()
		f.succeeds()
		must.Contain(f, f.bodies[3], `"reasoning_content":""`)
	}, complaint(422, "reasoning_content: extra"), hello, complaint(400, "reasoning_content must be passed back"), hello)
	scripted(t, "and not remembered if that was no help", func(f *fixture) {
		prepare(f)
		_ = f.fails(messages.CodeInvalidRequest)
		_ = f.fails(messages.CodeInvalidRequest)
		must.Contain(f, f.bodies[2], "reasoning_content")
	}, complaint(400, "bad input: {'reasoning_content': ''}"))
	scripted(t, "but never the effort that was asked for", func(f *fixture) {
		f.request.ReasoningEffort = "medium"
		_ = f.fails(messages.CodeInvalidRequest)
		must.Equal(f, len(f.bodies), 1)
	}, complaint(400, "reasoning_effort is unsupported"))
}

func TestOverflows(t *testing.T) {
	for _, c := range []struct {
		answer        answer
		window, input int
	}{
		{complaint(400, "This model's maximum context length is 8192 tokens. However, you requested 9100 tokens (9000 in the messages, 100 in the completion)."), 8192, 9000},
		{complaint(400, "This model's maximum context length is 8192 tokens. However, your request has 9000 input tokens."), 8192, 9000},
		{complaint(400, "ContextWindowExceededError: maximum context length is 8,192 tokens. However, your messages resulted in 9,000 tokens."), 8192, 9000},
		{complaint(400, "This endpoint's maximum context length is 8192 tokens. However, you requested about 9100 tokens (8000 of text input, 1000 of tool input, 100 in the output)."), 8192, 9000},
		{complaint(400, "prompt is too long: 9000 tokens > 8192 maximum"), 8192, 9000},
		{complaint(400, "request (9000 tokens) exceeds the available context size (8192 tokens), try increasing it"), 8192, 9000},
		{status(400, `{"error":{"message":"x","type":"exceed_context_size_error","n_prompt_tokens":9000,"n_ctx":8192}}`), 8192, 9000},
		{status(400, `{"error":{"message":"x","code":"context_length_exceeded"}}`), 0, 0},
		{stream(`{"error":{"code":400,"message":"the input is too long"}}`), 0, 0},
		{status(413, "<html>"), 0, 0},
	} {
		scripted(t, "", func(f *fixture) {
			f.request.MaxTokens = 100
			e := f.fails(messages.CodeContextOverflow)
			must.True(f, e.ContextWindow == c.window && e.InputTokens == c.input, "got %+v", e)
			must.True(f, len(f.finals) == 1 && f.finals[0].Total() == 0, "usage: %+v", f.finals)
		}, c.answer)
	}
}

// windowed is a server that counts two bytes as a token, so that our estimate is low.
func windowed(window int, refuse func(input, maxTokens int) string) answer {
	return func(r *http.Request) (*http.Response, error) {
		body := must.Get(io.ReadAll(r.Body))
		var request chatRequest
		if err := json.Unmarshal(body, &request); err != nil || checkRequest(body) != nil {
			return complaint(400, "invalid")(r)
		}
		if input := len(body) / 2; input+request.MaxTokens > window {
			return complaint(400, refuse(input, request.MaxTokens))(r)
		}
		return hello(r)
	}
}

var windowsOf32K = map[string]answer{
	"exact figures": windowed(32_000, func(input, limit int) string {
		return fmt.Sprintf("maximum context length is 32000 tokens. However, you requested %d tokens (%d in the messages, %d in the completion)", input+limit, input, limit)
	}),
	"a lower bound": windowed(32_000, func(_, limit int) string {
		return fmt.Sprintf("maximum context length is 32000 tokens. However, you requested %d output tokens and your prompt contains at least %d input tokens", limit, max(0, 32_001-limit))
	}),
	"no figures": windowed(32_000, func(int, int) string { return "input plus max_tokens exceeds the context" }),
}

func TestTheCapFitsTheWindow(t *testing.T) {
	for name, server := range windowsOf32K {
		scripted(t, name, func(f *fixture) {
			f.endpoint.BaseURL, f.request = "", ask(strings.Repeat("x", 40_000))
			f.succeeds()
			must.True(f, len(f.bodies) <= 6 && f.sent(-1).MaxTokens >= 4000, "%d attempts, then a cap of %d", len(f.bodies), f.sent(-1).MaxTokens)
			must.Equal(f, len(f.waits), len(f.bodies)-1)
		}, server)
	}
	for _, message := range []string{
		"Invalid max_tokens value, the valid range of max_tokens is [1, 8192]",
		"max_tokens is too large: 256000. This model supports at most 8192 completion tokens",
		"max_tokens=256000 cannot be greater than max_model_len=max_total_tokens=8192.",
		"'max_tokens' is too large: 256000. This model's maximum context length is 8192 tokens and your request has 5 input tokens",
	} {
		scripted(t, "and is remembered", func(f *fixture) {
			f.endpoint.BaseURL = ""
			f.succeeds()
			f.succeeds()
			must.True(f, min(f.sent(1).MaxTokens, f.sent(2).MaxTokens) > 8000 && max(f.sent(1).MaxTokens, f.sent(2).MaxTokens) <= 8192, "then: %v", f.bodies[1:])
			f.request.Model = "another"
			f.succeeds()
			must.Equal(f, f.sent(3).MaxTokens, deepSeekReplyCap)
		}, complaint(400, message), hello)
	}
	scripted(t, "by the estimate", func(f *fixture) {
		f.endpoint.BaseURL, f.endpoint.ContextWindow = "", 10_000
		f.request = ask(strings.Repeat("x", 4*6000))
		f.succeeds()
		must.True(f, 2000 <= f.sent(0).MaxTokens && f.sent(0).MaxTokens < 4000, "the cap is %d", f.sent(0).MaxTokens)

		f.request = ask(strings.Repeat("x", 4*20_000))
		f.succeeds()
		f.request = ask(strings.Repeat("x", 4*40_000))
		must.Equal(f, f.fails(messages.CodeContextOverflow).ContextWindow, 10_000)
		must.Equal(f, len(f.bodies), 2)
	}, hello)
}

func compaction(history ...Message) *Request {
	return &Request{
		Purpose: PurposeCompaction, MaxTokens: 8192, System: "system", Tools: []Tool{{Name: "f"}},
		Messages: append(history, says(roleUser, "Summarize.")),
	}
}

func TestASummary(t *testing.T) {
	scripted(t, "has its own cap, and may be cut", func(f *fixture) {
		f.endpoint.BaseURL, f.request = "", compaction()
		must.Equal(f, show(f.succeeds()), "stop text:summ")
		must.Equal(f, f.sent(0).MaxTokens, f.request.MaxTokens)
		must.Equal(f, len(f.deltas), 0)
	}, stream(text("summ"), piece("0", `"a"`, `"f"`, "{"), finish("length")))
	scripted(t, "must have text", func(f *fixture) {
		f.request = compaction()
		f.succeeds()
		must.True(f, len(f.sent(0).Tools) == 1 && len(f.sent(1).Tools) == 0 && f.sent(2).Effort == "none", "sent %v", f.bodies)
	}, stream(piece("0", `"a"`, `"f"`, "{}"), finish("tool_calls")), stream(delta(`"reasoning":"r"`), finish("length")), hello)
	scripted(t, "fails when nothing is left to cut", func(f *fixture) {
		f.request = compaction(says(roleUser, strings.Repeat("x", 100_000)))
		_ = f.fails(messages.CodeContextOverflow)
		must.True(f, len(f.bodies) < 20 && len(f.sent(-1).Messages) == 2, "%d attempts, the last: %s", len(f.bodies), f.bodies[len(f.bodies)-1])
	}, status(413, ""))
}

func TestASummarysInputIsShortened(t *testing.T) {
	var turns []Message
	for n := range 2000 {
		turns = append(turns,
			Message{roleAssistant, []Block{{Type: BlockToolCall, ID: "a", Name: "f"}}},
			Message{roleUser, []Block{{Type: BlockToolResult, ToolCallID: "a", Content: says("", fmt.Sprint("result ", n)).Content}}})
	}
	for name, server := range windowsOf32K {
		scripted(t, "one large message, "+name, func(f *fixture) {
			f.request = compaction(says(roleUser, "first"), says(roleUser, "start"+strings.Repeat("😀", 100_000)+"end"))
			f.succeeds()
			must.Contain(f, f.bodies[len(f.bodies)-1], "system", "first", "start", "end", "Summarize.")
		}, server)
		scripted(t, "many small ones, "+name, func(f *fixture) {
			f.endpoint.BaseURL, f.request = "", compaction(turns...)
			f.succeeds()
			must.Contain(f, f.bodies[len(f.bodies)-1], "system", dropNote, "result 1999", "Summarize.")
			must.True(f, f.sent(-1).MaxTokens >= 4000, "the cap is %d", f.sent(-1).MaxTokens)
		}, server)
		scripted(t, "large tools, "+name, func(f *fixture) {
			f.request = compaction(says(roleUser, "first"))
			f.request.Tools[0].Description = strings.Repeat("x", 100_000)
			f.succeeds()
			must.Contain(f, f.bodies[len(f.bodies)-1], "first", "Summarize.")
		}, server)
	}
}

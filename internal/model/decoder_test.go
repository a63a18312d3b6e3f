package model

import (
	"encoding/json"
	"io"
	"net/http"
	"strings"
	"testing"
	"testing/iotest"
	"time"
	"unicode/utf8"

	"github.com/troupe/troupe/internal/must"
	"github.com/troupe/troupe/messages"
	"github.com/troupe/troupe/wire"
)

func piece(index, id, name, arguments string) string {
	return calls(`{"index":` + index + `,"id":` + id + `,"function":{"name":` + name + `,"arguments":` + quote(arguments) + `}}`)
}

var wholeReplies = map[string]struct{ body, want string }{
	"text":                    {events(delta(`"role":"assistant","content":null`), text("a"), text("b"), finish("stop"), done), "stop text:ab"},
	"no [DONE]":               {events(text("a"), finish("stop")), "stop text:a"},
	"no last blank line":      {events(text("a")) + "data: " + finish("stop"), "stop text:a"},
	"CRLF and comments":       {": keep-alive\r\n\r\nevent: ping\ndata: x\n\ndata:" + text("a") + "\r\n\r\n" + events(finish("eos")), "stop text:a"},
	"null error":              {events(`{"error":null,"choices":[{"delta":{"content":"a"},"finish_reason":"stop"}]}`), "stop text:a"},
	"broken last chunk":       {events(text("a"), finish("stop"), `{"usage":{`), "stop text:a"},
	"reasoning":               {events(text("a"), delta(`"reasoning":"r"`), finish("stop")), "stop reasoning:r text:a"},
	"reasoning twice":         {events(delta(`"reasoning":"r","reasoning_content":"r"`), text("a"), finish("stop")), "stop reasoning:r text:a"},
	"cut":                     {events(text("a"), finish("length"), finish("stop")), "max-tokens text:a"},
	"cut while reasoning":     {events(delta(`"reasoning":"r"`), finish("length")), "max-tokens reasoning:r"},
	"split surrogates":        {events(delta(`"content":"a\ud83d"`), delta(`"content":"\ude00"`), finish("stop")), "stop text:a😀"},
	"split UTF-8":             {events(delta("\"content\":\"\xf0\x9f\""), delta("\"content\":\"\x98\x80\""), finish("stop")), "stop text:😀"},
	"lone surrogates":         {events(delta(`"content":"\ud83d"`), delta(`"content":"a\ude00"`), finish("stop")), "stop text:\uFFFDa\uFFFD"},
	"backslash, no surrogate": {events(delta(`"content":"\\ud83d"`), finish("stop")), `stop text:\ud83d`},

	"null id and name":   {events(piece("0", `"a"`, `"f"`, "{"), piece("0", "null", "null", "}"), finish("tool_calls")), "tool-calls a:f({})"},
	"no id":              {events(piece("0", "null", `"f"`, "{}"), finish("tool_calls")), "tool-calls minted:f({})"},
	"no name":            {events(piece("0", `"a"`, "null", "{}"), finish("tool_calls")), "tool-calls a:unknown_tool({})"},
	"calls with stop":    {events(text("t"), piece("0", `"a"`, `"f"`, "{}"), finish("stop")), "tool-calls text:t a:f({})"},
	"one id for two":     {events(piece("0", `"a"`, `"f"`, "{}"), piece("1", `"a"`, `"f"`, "{}"), finish("stop")), "tool-calls a:f({}) minted:f({})"},
	"interleaved":        {events(piece("0", `"a"`, `"f"`, "{"), piece("1", `"b"`, `"g"`, "["), piece("0", "null", "null", "}"), piece("1", "null", "null", "]"), finish("stop")), "tool-calls a:f({}) b:g([])"},
	"no index":           {events(piece("null", `"a"`, `"f"`, "{"), piece("null", "null", "null", "}"), piece("null", `"b"`, `"f"`, "{}"), finish("stop")), "tool-calls a:f({}) b:f({})"},
	"same index":         {events(piece("0", `"a"`, `"f"`, "{"), piece("0", `"b"`, `"f"`, "{}"), piece("0", `"a"`, "null", "}"), finish("stop")), "tool-calls a:f({}) b:f({})"},
	"same index, no ids": {events(piece("0", "null", `"f"`, "{}"), piece("0", "null", `"f"`, ""), piece("0", "null", "null", "{}"), piece("0", "null", `"g"`, "{}"), finish("stop")), "tool-calls minted:f({}) minted:f({}) minted:g({})"},
	"name in each piece": {events(piece("0", `"a"`, `"f"`, `{"x":`), piece("0", `"a"`, `"f"`, "{}}"), piece("0", `"a"`, `"f"`, ""), finish("stop")), `tool-calls a:f({"x":{}})`},
	"new id each piece":  {events(piece("0", `"a"`, `"f"`, "{"), piece("0", `"b"`, `""`, "}"), finish("stop")), "tool-calls a:f({})"},
	"split name":         {events(piece("0", `"a"`, `"ba"`, ""), piece("0", "null", `"sh"`, "{}"), finish("stop")), "tool-calls a:bash({})"},
	"object arguments":   {events(calls(`{"id":"a","function":{"name":"f","arguments":{"x":1}}}`), finish("stop")), `tool-calls a:f({"x":1})`},
	"bad arguments":      {events(piece("0", `"a"`, `"f"`, `{"c": "echo "hi""}`), finish("stop")), `tool-calls a:f({"c": "echo "hi""})`},
	"placeholder call":   {events(text("a"), calls(`{"index":0},null`), finish("stop")), "stop text:a"},
}

func TestWholeReplies(t *testing.T) {
	for name, c := range wholeReplies {
		scripted(t, name, func(f *fixture) {
			must.Equal(f, show(f.succeeds()), c.want)
			must.Equal(f, len(f.bodies), 1)
		}, status(200, c.body))
	}
	scripted(t, "the connection stays open", func(f *fixture) {
		began := time.Now()
		must.Equal(f, show(f.succeeds()), "stop text:a")
		must.True(f, time.Since(began) <= tailTimeout+drainTimeout, "it took %v", time.Since(began))
	}, drip(events(text("a"), finish("stop")), time.Second, ": keep-alive\n\n"))
}

func TestReplyHasUpstreamsShape(t *testing.T) {
	scripted(t, "", func(f *fixture) {
		must.Equal(f, string(must.Get(json.Marshal(f.succeeds().Content))),
			`[{"type":"reasoning","text":"r"},{"type":"text","text":"t"},{"type":"tool-call","id":"a","name":"f"}]`)
		must.Equal(f, strings.Join(f.deltas, " "), "reasoning:r text:t")
	}, stream(delta(`"reasoning_content":"r"`), text("t"), piece("0", `"a"`, `"f"`, ""), finish("tool_calls"), usage(`{"prompt_tokens":3,"completion_tokens":4}`)))
}

var brokenReplies = map[string]struct {
	body, code string
	attempts   int
}{
	"error after text":   {events(text("a"), `{"error":{"message":"x"}}`, done), messages.CodeServer, maxFaults},
	"error as a string":  {events(text("a"), `{"error":"x"}`), messages.CodeServer, maxFaults},
	"error at the top":   {events(`{"object":"error","message":"x","code":500}`), messages.CodeServer, maxFaults},
	"error in a choice":  {events(`{"choices":[{"error":{"code":502},"finish_reason":"stop"}]}`), messages.CodeServer, maxFaults},
	"error event":        {"event: error\ndata: x\n\n", messages.CodeServer, maxFaults},
	"error field":        {`error: {"message":"the request exceeds the available context size"}` + "\n\n", messages.CodeContextOverflow, 1},
	"rate limit within":  {events(text("half"), `{"error":{"code":429,"message":"x"}}`), messages.CodeRateLimit, maxFaults},
	"no finish reason":   {events(text("a"), done), messages.CodeStreamClosed, maxFaults},
	"early close":        {events(text("a")), messages.CodeStreamClosed, maxFaults},
	"only keep-alives":   {": keep-alive\n\n", messages.CodeStreamClosed, maxFaults},
	"no body":            {"", messages.CodeStreamClosed, maxFaults},
	"only reasoning":     {events(delta(`"reasoning_content":"r"`), finish("stop"), done), messages.CodeEmpty, maxFaults},
	"only white space":   {events(text("\n\n"), finish("stop"), done), messages.CodeEmpty, maxFaults},
	"lost call":          {events(text("a"), finish("tool_calls"), done), messages.CodeMalformed, maxFaults},
	"not JSON":           {events(text("a"), "{", finish("stop")), messages.CodeMalformed, maxFaults},
	"text of a bad type": {events(text("a"), delta(`"content":7`), finish("stop")), messages.CodeMalformed, maxFaults},
	"no resources":       {events(text("a"), finish("insufficient_system_resource"), done), messages.CodeServer, maxFaults},
	"aborted":            {events(text("a"), finish("aborted"), done), messages.CodeServer, maxFaults},
	"filtered":           {events(text("a"), finish("content_filter"), finish("stop"), done), messages.CodeContentFilter, 1},
	"unknown reason":     {events(text("a"), finish("bored"), done), messages.CodeMalformed, 1},
	"HTML":               {"<html>\n\nSign in</html>", messages.CodeMalformed, 1},
	"plain JSON":         {`{"choices":[{"message":{"content":"a"}}]}`, messages.CodeMalformed, 1},
	"plain JSON error":   {`{"error":{"code":402,"message":"x"}}`, messages.CodeNoBalance, 1},
}

func TestBrokenReplies(t *testing.T) {
	for name, c := range brokenReplies {
		scripted(t, name, func(f *fixture) {
			began := time.Now()
			_ = f.fails(c.code)
			must.Equal(f, len(f.bodies), c.attempts)
			must.Equal(f, len(f.finals), c.attempts)
			must.Equal(f, len(f.waits), c.attempts-1)
			must.True(f, time.Since(began) < 5*time.Second, "it took %v", time.Since(began))
		}, status(200, c.body))
	}
}

func TestAReplyIsBounded(t *testing.T) {
	var manyCalls strings.Builder
	for n := range maxToolCalls + 1 {
		manyCalls.WriteString(events(piece(string(must.Get(json.Marshal(n))), "null", `"f"`, "")))
	}
	for name, answer := range map[string]answer{
		"text":  drip("", 0, events(text(strings.Repeat("x", 1<<20)))),
		"event": drip("data: ", 0, strings.Repeat("x", 1<<20)),
		"calls": status(200, manyCalls.String()),
	} {
		scripted(t, name, func(f *fixture) { must.Contain(f, f.fails(messages.CodeMalformed).Message, "too large") }, answer)
	}
	scripted(t, "an error's body", func(f *fixture) {
		must.True(f, len(f.fails(messages.CodeInvalidRequest).Message) <= 2000, "the message is too long")
	}, func(r *http.Request) (*http.Response, error) {
		response, err := drip("", 0, strings.Repeat("x", 4096))(r)
		response.StatusCode = http.StatusBadRequest
		return response, err
	})
}

func TestUsage(t *testing.T) {
	estimate := wire.Usage{InputTokens: 5, OutputTokens: 2, Estimated: true}
	for report, want := range map[string]wire.Usage{
		`{"prompt_tokens":10,"completion_tokens":5,"prompt_cache_hit_tokens":4,"completion_tokens_details":{"reasoning_tokens":3}}`: {InputTokens: 6, CacheReadTokens: 4, OutputTokens: 5, ReasoningTokens: 3},
		`{"prompt_tokens":10.0,"completion_tokens":5,"prompt_tokens_details":{"cached_tokens":4,"cache_write_tokens":99}}`:          {CacheReadTokens: 4, CacheWriteTokens: 6, OutputTokens: 5},

		`{"prompt_tokens":10,"completion_tokens":"many"}`: {InputTokens: 10, OutputTokens: 2, Estimated: true},
		`{"prompt_tokens":-1,"completion_tokens":1e99}`:   estimate,
		`{"prompt_tokens":0,"completion_tokens":0}`:       estimate,
		`"lots"`: estimate,
		`null`:   estimate,
	} {
		scripted(t, report, func(f *fixture) {
			must.Equal(f, f.succeeds().Usage, want)
			must.True(f, len(f.finals) == 1 && f.finals[0] == want, "final usage: %v", f.finals)
			must.Equal(f, f.running[0], wire.Usage{InputTokens: 5, Estimated: true})
			must.Equal(f, f.running[1], estimate)
		}, stream(text("12345678"), finish("stop"), usage(report), done))
	}
	scripted(t, "output after the report", func(f *fixture) {
		must.Equal(f, f.succeeds().Usage, wire.Usage{InputTokens: 10, OutputTokens: 3, Estimated: true})
	}, stream(text("a"), usage(`{"prompt_tokens":10,"completion_tokens":1}`), text("12345678"), finish("stop")))
}

func decode(body io.Reader, hooks Hooks) (*Reply, *failure) {
	d := newDecoder(hooks.withDefaults(), 1)
	if f := must.Get(d.read(body)); f != nil {
		return nil, f
	}
	reply, f := d.reply()
	if reply != nil {
		reply.Usage = d.usage()
	}
	return reply, f
}

// Whatever is streamed, it is a failure or a reply that makes a valid next request.
func FuzzDecoder(f *testing.F) {
	for _, c := range wholeReplies {
		f.Add(c.body)
	}
	for _, c := range brokenReplies {
		f.Add(c.body)
	}
	f.Add(events(text("a"), finish("stop"), usage(`{"prompt_tokens":9,"completion_tokens":5,"prompt_tokens_details":{"cached_tokens":4}}`)))
	f.Fuzz(func(t *testing.T, body string) {
		seen := map[string]string{}
		reply, failure := decode(iotest.HalfReader(strings.NewReader(body)), Hooks{Delta: func(kind, text string) {
			must.True(t, text != "" && utf8.ValidString(text), "delta %q", text)
			seen[kind] += text
		}})
		if failure != nil {
			must.True(t, failure.Code != "" && failure.Message != "", "failure %+v", failure)
			return
		}
		ids, answered := map[string]bool{"": true}, reply.Finish == FinishMaxTokens
		for _, b := range reply.Content {
			must.True(t, utf8.ValidString(b.ID+" "+b.Name+" "+b.Arguments), "block %+v", b)
			if isToolCall(b) {
				must.True(t, !ids[b.ID] && b.Name != "" && reply.Finish != FinishStop, "call %+v", b)
				ids[b.ID] = true
			} else {
				must.Equal(t, b.Text, seen[b.Type])
			}
			answered = answered || b.Type != BlockReasoning
		}
		must.True(t, answered, "an empty reply passed")
		u := reply.Usage
		must.True(t, min(u.InputTokens, u.OutputTokens, u.CacheReadTokens, u.CacheWriteTokens) >= 0 && u.ReasoningTokens <= u.OutputTokens, "usage %+v", u)

		next := ask("hi")
		next.Messages = append(next.Messages, Message{roleAssistant, reply.Content}, says(roleUser, "go on"))
		must.OK(t, checkRequest(encode(next)))
	})
}

func BenchmarkDelta(b *testing.B) {
	const deltas = 2000
	event := events(`{"id":"88beaa90-17fd-45fc-939c-2ef75e2d913c","object":"chat.completion.chunk","created":1793084842,"model":"deepseek-flash",` +
		`"system_fingerprint":"e72d3c7f663d3e1383b00b3884cb4501","choices":[{"index":0,"delta":{"content":" word","reasoning_content":null},"logprobs":null,"finish_reason":null}],"usage":null}`)
	body := strings.Repeat(event, deltas) + events(finish("stop"), done)
	b.ReportAllocs()
	for b.Loop() {
		if _, f := decode(strings.NewReader(body), Hooks{}); f != nil {
			b.Fatal(f.Message)
		}
	}
	b.ReportMetric(float64(b.Elapsed().Nanoseconds())/float64(b.N*deltas), "ns/delta")
}

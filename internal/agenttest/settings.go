package agenttest

import (
	"context"
	"encoding/json"
	"errors"
	"math"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/troupe/troupe/harness"
	"github.com/troupe/troupe/harness/harnesstest"
	"github.com/troupe/troupe/internal/must"
	"github.com/troupe/troupe/internal/runtest"
)

// field returns a member of a request's body as it was sent, or "".
func field(body []byte, name string) string {
	var members map[string]json.RawMessage
	_ = json.Unmarshal(body, &members) // the model has read it
	return string(members[name])
}

func (s *site) settings(t *testing.T) {
	bodies := make(chan []byte, 1)
	s.Handle("!settings", func(call *harnesstest.ModelCall) { bodies <- call.Body; call.Say("ok") })
	runtest.Answer(t, s, "!settings", harness.WithAgent(harness.Agent{
		Temperature: new(0.0), TopP: new(0.5), Seed: new(int64(9007199254740993)), ReasoningEffort: "off",
		ToolChoice: "none", Tools: []harness.Tool{action("unused", nil)},
		Extra: map[string]any{"id": int64(9007199254740993), `a","stream`: false, "chat_template_kwargs": map[string]int{"own": 1}},
	}))
	set := must.Receive(t, bodies)
	runtest.Answer(t, s, "!settings", with())
	unset := must.Receive(t, bodies)
	for name, want := range map[string]string{
		"temperature": "0", "top_p": "0.5", "seed": "9007199254740993", "tool_choice": `"none"`,
		"id": "9007199254740993", `a","stream`: "false", "chat_template_kwargs": `{"own":1}`,
	} {
		must.Equal(t, field(set, name), want)
		must.Equal(t, field(unset, name), "")
	}
	must.Equal(t, field(set, "stream"), "true")
}

func (s *site) forcedToolChoice(t *testing.T) {
	s.Handle("!forced", func(call *harnesstest.ModelCall) {
		if choice := field(call.Body, "tool_choice"); choice != "" {
			call.CallTool("echo", `{"choice":`+choice+`,"tools":"`+strings.Join(call.Tools, " ")+`"}`)
		} else {
			call.Say(call.ToolResults()...)
		}
	})
	echo := harness.NewTool("echo", "", func(_ context.Context, in map[string]any) (any, error) { return in, nil })
	chat := s.Session("")
	for choice, want := range map[string]string{
		"required": `{"choice":"required","tools":"echo other"}`,
		"echo":     `{"choice":"required","tools":"echo"}`,
	} {
		runtest.Expect(t, chat, "!forced", want, harness.WithAgent(harness.Agent{ToolChoice: choice, Tools: []harness.Tool{echo, action("other", nil)}, MaxSteps: 2}))
	}
}

func (s *site) badSettings(t *testing.T) {
	headers := func(headers map[string]string) harness.Agent {
		return harness.Agent{Endpoint: harness.Endpoint{APIKey: "key", Headers: headers}}
	}
	for says, agent := range map[string]harness.Agent{
		"Temperature":         {Temperature: new(math.NaN())},
		"TopP":                {TopP: new(1.5)},
		`"required"`:          {ToolChoice: "required"},
		`"absent"`:            {ToolChoice: "absent", Tools: []harness.Tool{harness.Subagent}},
		`"Stream"`:            {Extra: map[string]any{"Stream": false}},
		`"channel"`:           {Extra: map[string]any{"channel": make(chan int)}},
		"Fallbacks[0]: Base":  {Fallbacks: []harness.Fallback{{Endpoint: harness.Endpoint{BaseURL: "nowhere"}}}},
		"which server":        {Endpoint: harness.Endpoint{BaseURL: s.URL}, Fallbacks: []harness.Fallback{{Endpoint: harness.Endpoint{APIKey: "hunter2"}}}},
		"X-Key has":           headers(map[string]string{"x-key": "hunter2\r\nX: y"}),
		"a name in Headers":   headers(map[string]string{"X-Key: hunter2": ""}),
		"Host is":             headers(map[string]string{"host": "hunter2"}),
		"Authorization is gi": headers(map[string]string{"authorization": "hunter2"}),
	} {
		_, err := s.Run(must.Context(t), "hi", harness.WithAgent(agent))
		must.Is(t, err, harness.ErrInvalid, harness.ErrNotSent)
		must.Contain(t, err.Error(), says)
		must.NotContain(t, err.Error(), "hunter2")
	}
}

func (s *site) refusedSettings(t *testing.T) {
	for _, agent := range []harness.Agent{
		{Temperature: new(0.0)}, {TopP: new(1.0)}, {Seed: new(int64(0))}, {ToolChoice: "auto"},
		{Extra: map[string]any{"user": "u"}}, {Fallbacks: []harness.Fallback{{Model: "other"}}},
		{AroundTool: func(context.Context, harness.ToolRequest, func(context.Context) (string, error)) (string, error) {
			return "", nil
		}},
	} {
		_, err := s.Run(must.Context(t), "hi", harness.WithAgent(agent))
		must.Is(t, err, errors.ErrUnsupported, harness.ErrNotSent)
	}
}

func (s *site) headers(t *testing.T) {
	sent := make(chan http.Header, 1)
	s.Handle("!headers", func(call *harnesstest.ModelCall) {
		sent <- call.Request.Header
		call.Fail(http.StatusUnauthorized, "refused "+call.Request.Header.Get("Api-Key")+" of "+call.Request.Header.Get("X-Team"))
	})
	send := func(headers map[string]string) http.Header {
		err := runtest.Failure(t, s, "!headers", harness.WithAgent(harness.Agent{Endpoint: harness.Endpoint{Headers: headers}}))
		must.Contain(t, err.Error(), "refused", "[redacted]")
		must.NotContain(t, err.Error(), "secret")
		return must.Receive(t, sent)
	}
	beside := send(map[string]string{"x-team": "secret-team"})
	must.Equal(t, beside.Get("X-Team"), "secret-team")
	must.Equal(t, beside.Get("Authorization"), "Bearer default-key")
	azure := send(map[string]string{"api-key": "secret-key"})
	must.Equal(t, azure.Get("Api-Key"), "secret-key")
	must.Equal(t, azure.Get("Authorization"), "")
}

func (s *site) fallbacks(t *testing.T) {
	sent := make(chan http.Header, 1)
	other := harnesstest.NewModel(func(call *harnesstest.ModelCall) { sent <- call.Request.Header; call.Say("from ", call.Model) })
	defer other.Close()
	s.Handle("!outage", func(call *harnesstest.ModelCall) {
		call.ResponseWriter().Header().Set("Retry-After", "60")
		call.Fail(http.StatusBadGateway, "down")
	})
	result := runtest.Answer(t, s, "!outage", harness.WithAgent(harness.Agent{
		Endpoint:  harness.Endpoint{APIKey: "first-key", Headers: map[string]string{"X-Team": "first"}, MaxWait: 30 * time.Second},
		Fallbacks: []harness.Fallback{{Model: "second"}, {Model: "third", Endpoint: harness.Endpoint{BaseURL: other.URL}}},
	}))
	must.Equal(t, result.FinalResponse, "from third")
	must.Equal(t, result.Model, "third")
	header := must.Receive(t, sent)
	must.Equal(t, header.Get("Authorization"), "")
	must.Equal(t, header.Get("X-Team"), "")
}

func (s *site) nativeAnswers(t *testing.T) {
	const schema = `{"type":"array","items":{"type":"string"}}`
	for _, test := range []struct {
		model            string
		tools            []harness.Tool
		refusal          int
		text             string
		native, withTool int // the calls of two runs
	}{
		{model: "has it", text: `["a"]`, native: 2},
		{model: "has other tools", tools: []harness.Tool{harness.Subagent}, withTool: 2},
		{model: "refuses it", refusal: http.StatusBadRequest, native: 1, withTool: 2},
		{model: "fails on it", refusal: http.StatusInternalServerError, native: 1, withTool: 2},
		{model: "ignores it", text: "It is a.", native: 2, withTool: 2},
	} {
		native, withTool := make(chan *harnesstest.ModelCall, 10), make(chan *harnesstest.ModelCall, 10)
		s.Handle("!native", func(call *harnesstest.ModelCall) {
			if field(call.Body, "response_format") == "" {
				withTool <- call
				call.CallTool(call.Tools[len(call.Tools)-1], `{"value":["a"]}`)
			} else if native <- call; test.refusal != 0 {
				call.Fail(test.refusal, "no such grammar")
			} else {
				call.Say(test.text)
			}
		})
		for range 2 {
			agent := harness.WithAgent(harness.Agent{Model: test.model, Tools: test.tools})
			must.Equal(t, string(runtest.Answer(t, s, "!native", agent, harness.WithSchema(json.RawMessage(schema))).Value), `["a"]`)
		}
		must.Equal(t, len(native), test.native)
		must.Equal(t, len(withTool), test.withTool)
		if test.native > 0 {
			call := <-native
			must.Equal(t, field(call.Body, "response_format"), `{"json_schema":{"name":"answer","schema":`+schema+`},"type":"json_schema"}`)
			must.Contain(t, call.Messages[0].Text, schema)
			must.Equal(t, len(call.Tools), 0)
		}
	}
}

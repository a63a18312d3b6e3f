package harnesstest_test

import (
	"fmt"
	"io"
	"net/http"
	"strings"
	"testing"

	"github.com/troupe/troupe/harness/harnesstest"
	"github.com/troupe/troupe/internal/must"
)

// post sends body to a model that runs script.
func post(t *testing.T, body string, script func(*harnesstest.ModelCall)) (status int, reply string) {
	t.Helper()
	return postTo(t, "/chat/completions", body, script)
}

func postTo(t *testing.T, path, body string, script func(*harnesstest.ModelCall)) (status int, reply string) {
	t.Helper()
	model := harnesstest.NewModel(script)
	defer model.Close()
	response, err := http.Post(model.URL+path, "application/json", strings.NewReader(body))
	must.OK(t, err)
	defer func() { must.OK(t, response.Body.Close()) }()
	return response.StatusCode, string(must.Get(io.ReadAll(response.Body)))
}

const (
	bashCall   = `{"role":"assistant","content":null,"reasoning_content":"hm","tool_calls":[{"id":"call-bash","function":{"name":"bash","arguments":"{}"}}]}`
	bashResult = `{"role":"tool","tool_call_id":"call-bash","content":"42"}`
	userPrompt = `{"role":"user","content":"hi \ud83d\ude00"}`
)

func history(messages ...string) string { return `"messages":[` + strings.Join(messages, ",") + `]` }

func TestModelShowsTheRequest(t *testing.T) {
	body := `{"model":"m","reasoning_effort":"high","max_tokens":7,"tools":[{"function":{"name":"bash"}}],` +
		history(`{"role":"user","content":"earlier"}`, bashCall, bashResult,
			userPrompt, `{"role":"user","content":"Current runtime context. And so on."}`, bashCall, bashResult) + `}`
	calls := make(chan *harnesstest.ModelCall, 1)
	_, reply := post(t, body, func(call *harnesstest.ModelCall) {
		call.OutputTokens = 99
		call.CallTool("bash", "{}")
		calls <- call
	})
	must.Contain(t, reply, `"id":"call-bash-2"`, `"finish_reason":"tool_calls"`, `"completion_tokens":99`, "data: [DONE]\n\n")

	call := must.Receive(t, calls)
	must.Equal(t, fmt.Sprintln(call.Model, call.ReasoningEffort, call.MaxTokens, call.Tools), "m high 7 [bash]\n")
	must.Equal(t, fmt.Sprintln(call.Prompt(), call.ToolResults()), "hi 😀 [42]\n")
	must.Equal(t, call.Messages[1].Reasoning, "hm")
	must.Equal(t, call.Messages[1].ToolCalls[0], harnesstest.ModelToolCall{ID: "call-bash", Name: "bash", Arguments: "{}"})
	must.Equal(t, string(call.Body), body)
}

func TestModelRefusesABrokenHistory(t *testing.T) {
	for _, c := range []struct{ history, want string }{
		{history(`{"role":"user","content":"x\ud83d"}`), "surrogate"},
		{history(strings.Replace(bashCall, "{}", "{", 1), bashResult), "not JSON"},
		{history(bashCall), "has no result"},
		{history(bashCall, userPrompt, bashResult), "has no result"},
		{history(userPrompt, bashResult), "follows no call"},
	} {
		status, reply := post(t, "{"+c.history+"}", func(call *harnesstest.ModelCall) { call.Say("served") })
		must.Equal(t, status, http.StatusBadRequest)
		must.Contain(t, reply, c.want)
	}
}

func TestModelFails(t *testing.T) {
	status, reply := post(t, "{}", func(call *harnesstest.ModelCall) { call.Fail(http.StatusPaymentRequired, "no credit") })
	must.Equal(t, status, http.StatusPaymentRequired)
	must.Equal(t, reply, `{"error":{"message":"no credit"}}`+"\n")

	status, reply = post(t, "{}", func(*harnesstest.ModelCall) {})
	must.Equal(t, status, http.StatusBadRequest)
	must.Contain(t, reply, "did not reply")
}

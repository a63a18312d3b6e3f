package harnesstest_test

import (
	"net/http"
	"reflect"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/troupe/troupe/harness/harnesstest"
	"github.com/troupe/troupe/internal/must"
)

const (
	toolUse    = `{"role":"assistant","content":[{"type":"thinking","thinking":"hm"},{"type":"tool_use","id":"call-bash","name":"bash","input":{}}]}`
	toolResult = `{"type":"tool_result","tool_use_id":"call-bash","content":[{"type":"text","text":"42"}]}`
)

func userBlocks(blocks ...string) string {
	return `{"role":"user","content":[` + strings.Join(blocks, ",") + `]}`
}

func textBlock(text string) string { return `{"type":"text","text":"` + text + `"}` }

func TestModelShowsAMessagesRequest(t *testing.T) {
	body := `{"model":"m","system":"be brief","output_config":{"effort":"low"},"max_tokens":7,"tools":[{"name":"bash"}],` +
		history(userBlocks(textBlock("hi"), textBlock("<system-reminder>")), toolUse, userBlocks(toolResult, textBlock("Current runtime context."))) + `}`
	calls := make(chan *harnesstest.ModelCall, 1)
	_, reply := postTo(t, "/v1/messages", body, func(call *harnesstest.ModelCall) {
		call.Stream("a", "b")
		call.OutputTokens = 99
		call.CallTool("bash", "{}")
		calls <- call
	})
	must.Contain(t, reply, `"id":"call-bash-2"`, `"stop_reason":"tool_use"`, `"output_tokens":99`)
	var events []string
	for _, match := range regexp.MustCompile(`event: (\w+)`).FindAllStringSubmatch(reply, -1) {
		events = append(events, match[1])
	}
	must.True(t, slices.Equal(events, []string{
		"message_start",
		"content_block_start", "content_block_delta", "content_block_delta", "content_block_stop",
		"content_block_start", "content_block_delta", "content_block_stop",
		"message_delta", "message_stop",
	}), "events: %v", events)

	call := must.Receive(t, calls)
	must.Equal(t, call.Model, "m")
	must.Equal(t, call.ReasoningEffort, "low")
	must.Equal(t, call.MaxTokens, 7)
	must.Equal(t, call.Prompt(), "hi")
	must.True(t, slices.Equal(call.Tools, []string{"bash"}), "tools: %v", call.Tools)
	must.True(t, slices.Equal(call.ToolResults(), []string{"42"}), "results: %v", call.ToolResults())
	must.True(t, reflect.DeepEqual(call.Messages, []harnesstest.ModelMessage{
		{Role: "system", Text: "be brief"},
		{Role: "user", Text: "hi"},
		{Role: "user", Text: "<system-reminder>"},
		{Role: "assistant", Reasoning: "hm", ToolCalls: []harnesstest.ModelToolCall{{ID: "call-bash", Name: "bash", Arguments: "{}"}}},
		{Role: "tool", Text: "42", ToolCallID: "call-bash"},
		{Role: "user", Text: "Current runtime context."},
	}), "messages: %+v", call.Messages)
}

func TestModelRefusesABrokenMessagesHistory(t *testing.T) {
	for _, c := range []struct{ history, want string }{
		{history(userBlocks(textBlock(`x\ud83d`))), "surrogate"},
		{history(strings.Replace(toolUse, "{}", `"{"`, 1), userBlocks(toolResult)), "not a JSON object"},
		{history(toolUse), "has no result"},
		{history(toolUse, userBlocks(textBlock("hi"), toolResult)), "has no result"},
		{history(userBlocks(toolResult)), "follows no call"},
	} {
		status, reply := postTo(t, "/v1/messages", "{"+c.history+"}", func(call *harnesstest.ModelCall) { call.Say("served") })
		must.Equal(t, status, http.StatusBadRequest)
		must.Contain(t, reply, c.want)
	}
}

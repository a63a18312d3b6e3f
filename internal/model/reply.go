package model

import (
	"regexp"

	"github.com/troupe/troupe/messages"
)

// finishes has the finish reasons of a whole reply, under the names that servers use.
var finishes = map[string]string{
	"stop": FinishStop, "eos": FinishStop, "eos_token": FinishStop, "end_turn": FinishStop, "stop_sequence": FinishStop,
	"tool_calls": FinishToolCalls, "function_call": FinishToolCalls, "tool_use": FinishToolCalls,
	"length": FinishMaxTokens, "max_tokens": FinishMaxTokens, "model_length": FinishMaxTokens,
}

// callMarkup matches a tool call that a server has failed to parse, in the formats of DeepSeek, Qwen and others.
var callMarkup = regexp.MustCompile(`<(?:｜DSML｜|｜tool▁calls?▁begin｜|tool_call>|function_calls>)`)

// reply returns what the stream held, if that is a whole answer.
func (d *decoder) reply() (*Reply, *failure) {
	if d.summary && finishes[d.finish] != "" {
		// Only its text counts. One that was cut at the cap will do, since a
		// conversation that cannot be compacted cannot go on.
		d.finish, d.calls = "stop", nil
		if callMarkup.MatchString(d.text.String()) {
			return nil, failed(messages.CodeEmpty, retry, "the summary is a tool call")
		}
	}
	finish, f := judge(d.finish, !isBlank(d.text.String()), len(d.calls) > 0)
	if f != nil {
		return nil, f
	}
	reply := &Reply{Content: []Block{}, Finish: finish}
	for _, block := range []Block{{Type: BlockReasoning, Text: d.reasoning.String()}, {Type: BlockText, Text: d.text.String()}} {
		if block.Text != "" {
			reply.Content = append(reply.Content, block)
		}
	}
	reply.Content = append(reply.Content, d.calls.blocks()...)
	return reply, nil
}

// judge returns the Finish of a reply that ended for that reason, unless it is not a whole answer.
func judge(reason string, hasText, hasCalls bool) (string, *failure) {
	finish := finishes[reason]
	switch {
	case finish == "":
		return "", unfinishedReply(reason)
	case finish == FinishMaxTokens: // no success, and another attempt would end the same way
	case hasCalls:
		finish = FinishToolCalls
	case !hasText:
		return "", failed(messages.CodeEmpty, retry, "the model's reply has no text and no tool call")
	case finish == FinishToolCalls:
		return "", failed(messages.CodeMalformed, retry, "the model stopped to call a tool, but the server sent no call")
	}
	return finish, nil
}

func unfinishedReply(reason string) *failure {
	switch reason {
	case "":
		return failed(messages.CodeStreamClosed, retry, "the stream ended before the model had finished")
	case "insufficient_system_resource", "aborted", "abort", "error":
		return failed(messages.CodeServer, retry, "the server broke off the reply: %s", reason)
	case "content_filter", "refusal":
		return failed(CodeContentFilter, giveUp, "the server stopped the reply: %s", reason)
	}
	return failed(messages.CodeMalformed, giveUp, "the model stopped for an unknown reason: %s", reason)
}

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

// These match the start of a tool call that a server has failed to parse. DeepSeek's special
// tokens are never an answer. The tags of Qwen and others may be one, if the model has no tools.
var (
	deepSeekMarkup = regexp.MustCompile(`<｜+(?:DSML｜|tool▁calls?▁begin｜)`)
	anyMarkup      = regexp.MustCompile(`<(?:｜+DSML｜|｜tool▁calls?▁begin｜|(?:tool_call|function_calls)>\s*[<{\[])`)
	quotedCode     = regexp.MustCompile("(?s)```.*?```|`[^`\n]*`")
)

// hasMarkup reports whether text has markup other than in code that it quotes.
func hasMarkup(text string, markup *regexp.Regexp) bool {
	return markup.MatchString(text) && markup.MatchString(quotedCode.ReplaceAllLiteralString(text, ""))
}

// reply returns what the stream held, if that is a whole answer.
func (d *decoder) reply() (*Reply, *failure) {
	content := d.text.String()
	d.thought.advance(content, true, d.hooks.Delta)
	reasoning, text := d.reasoning.String()+content[d.thought.from:d.thought.to], content[d.thought.answer:]
	if d.summary && finishes[d.finish] != "" {
		// Only its text counts. One that was cut at the cap will do, since a
		// conversation that cannot be compacted cannot go on.
		d.finish, d.calls = "stop", nil
		if hasMarkup(text, d.markup) {
			return nil, failed(messages.CodeEmpty, retry, "the summary is a tool call")
		}
	}
	finish, f := judge(d.finish, text, len(d.calls) > 0, d.markup)
	if f != nil {
		return nil, f
	}
	reply := &Reply{Content: []Block{}, Finish: finish, Model: validText(d.model), fromOllama: d.fromOllama}
	for _, block := range []Block{{Type: BlockReasoning, Text: reasoning, Opaque: d.details.encode()}, {Type: BlockText, Text: text}} {
		if block.Text != "" || block.Opaque != "" {
			reply.Content = append(reply.Content, block)
		}
	}
	reply.Content = append(reply.Content, d.calls.blocks()...)
	return reply, nil
}

// judge returns the Finish of a reply that ended for that reason, unless it is not a whole answer.
func judge(reason, text string, hasCalls bool, markup *regexp.Regexp) (string, *failure) {
	finish := finishes[reason]
	switch {
	case finish == "":
		return "", unfinishedReply(reason)
	case finish == FinishMaxTokens: // no success, and another attempt would end the same way
	case hasCalls:
		finish = FinishToolCalls
	case isBlank(text):
		return "", failed(messages.CodeEmpty, retry, "the model's reply has no text and no tool call")
	case hasMarkup(text, markup):
		return "", failed(messages.CodeMalformed, retry, "the model wrote a tool call as text, which the server did not parse")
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
		return failed(messages.CodeContentFilter, giveUp, "the server stopped the reply: %s", reason)
	}
	return failed(messages.CodeMalformed, giveUp, "the model stopped for an unknown reason: %s", reason)
}

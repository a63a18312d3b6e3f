package model

import "github.com/troupe/troupe/messages"

// finishes has the finish reasons of a whole reply, under the names that servers use.
var finishes = map[string]string{
	"stop": FinishStop, "eos": FinishStop, "eos_token": FinishStop, "end_turn": FinishStop, "stop_sequence": FinishStop,
	"tool_calls": FinishToolCalls, "function_call": FinishToolCalls, "tool_use": FinishToolCalls,
	"length": FinishMaxTokens, "max_tokens": FinishMaxTokens, "model_length": FinishMaxTokens,
}

// reply returns what the stream held, if that is a whole answer.
func (d *decoder) reply() (*Reply, *failure) {
	reply := &Reply{Content: []Block{}, Finish: finishes[d.finish]}
	switch {
	case reply.Finish == "":
		return nil, unfinishedReply(d.finish)
	case reply.Finish == FinishMaxTokens: // no success, and another attempt would end the same way
	case len(d.calls) > 0:
		reply.Finish = FinishToolCalls
	case isBlank(d.text.String()):
		return nil, failed(messages.CodeEmpty, retry, "the model's reply has no text and no tool call")
	case reply.Finish == FinishToolCalls:
		return nil, failed(messages.CodeMalformed, retry, "the model stopped to call a tool, but the server sent no call")
	}
	for _, block := range []Block{{Type: BlockReasoning, Text: d.reasoning.String()}, {Type: BlockText, Text: d.text.String()}} {
		if block.Text != "" {
			reply.Content = append(reply.Content, block)
		}
	}
	reply.Content = append(reply.Content, d.calls.blocks()...)
	return reply, nil
}

// summary is reply for a compaction, where only the text counts. One that was cut at the
// cap will do, since a conversation that cannot be compacted cannot go on.
func (d *decoder) summary() (*Reply, *failure) {
	if finishes[d.finish] != "" {
		d.finish, d.calls = "stop", nil
	}
	return d.reply()
}

func unfinishedReply(reason string) *failure {
	switch reason {
	case "":
		return failed(messages.CodeStreamClosed, retry, "the stream ended before the model had finished")
	case "insufficient_system_resource", "aborted", "abort", "error":
		return failed(messages.CodeServer, retry, "the server broke off the reply: %s", reason)
	case "content_filter":
		return failed(CodeContentFilter, giveUp, "the server stopped the reply: content_filter")
	}
	return failed(messages.CodeMalformed, giveUp, "the model stopped for an unknown reason: %s", reason)
}

package model

import (
	"slices"
	"strings"
)

const (
	// minClip is the length in bytes below which dropping old messages loses less than clipping all.
	minClip  = 1024
	clipMark = "\n[...]\n"
	dropNote = "(Earlier messages were left out, for lack of room.)"
)

// shorten cuts the input of a summary that overflowed, and reports whether anything
// was left to cut. The last message is the instruction, and stays whole.
// tokens is the server's count of the input, or 0.
func (d *draft) shorten(tokens int) bool {
	before := d.size()
	share := 0.75
	if tokens == 0 {
		tokens, share = d.inputTokens(), 0.5 // the estimate may be far off
	}
	share = min(share, 0.75*float64(d.window)/float64(tokens))
	excess := before - int(float64(before)*share)

	first, last := 0, len(d.messages)-1
	for last > 0 && d.messages[last].Role == roleTool {
		last--
	}
	if last < 0 {
		return false
	}
	if last > 0 && d.messages[0].Role == roleSystem {
		first = 1
	}
	system, middle, instruction := d.messages[:first], d.messages[first:last], d.messages[last:]

	if goal := sizeOf(middle) - excess; goal > 0 {
		middle = dropOldest(clipLargest(middle, goal), goal)
	} else { // the history is not what fills the window
		d.tools = nil
		system = clipLargest(system, int(float64(sizeOf(system))*share))
		if sizeOf(system) == sizeOf(d.messages[:first]) && d.size() == before {
			goal = int(float64(sizeOf(middle)) * share)
			middle = dropOldest(clipLargest(middle, goal), goal)
		}
	}
	d.messages, d.counted = slices.Concat(system, middle, instruction), 0
	return d.size() < before
}

// clipLargest clips the longest texts to one length, so that messages come to
// goal bytes, or as near as minClip allows.
func clipLargest(messages []chatMessage, goal int) []chatMessage {
	messages = slices.Clone(messages)
	limit := 0
	for i := range messages {
		limit = max(limit, messages[i].size())
	}
	for limit > minClip && sizeOf(messages) > goal {
		limit = max(limit-limit/4, minClip)
		for i := range messages {
			messages[i].clip(limit)
		}
	}
	return messages
}

// clip bounds each text of m, and writes to nothing that m points to.
func (m *chatMessage) clip(limit int) {
	m.Content = clip(m.Content, limit)
	if m.Reasoning != nil {
		m.Reasoning = new(clip(*m.Reasoning, limit))
	}
	m.ToolCalls = slices.Clone(m.ToolCalls)
	for i := range m.ToolCalls {
		if arguments := &m.ToolCalls[i].Function.Arguments; len(*arguments) > limit {
			*arguments = objectOf("clipped", clip(*arguments, limit/3)) // quoting may double it
		}
	}
}

// clip keeps the start and the end of text, in at most limit bytes.
func clip(text string, limit int) string {
	if len(text) <= limit {
		return text
	}
	half := (limit - len(clipMark)) / 2
	return strings.ToValidUTF8(text[:half]+clipMark+text[len(text)-half:], "")
}

// dropOldest drops messages until the rest come to goal bytes. A call's results go with it.
func dropOldest(messages []chatMessage, goal int) []chatMessage {
	size := sizeOf(messages)
	if size <= goal {
		return messages
	}
	note := chatMessage{Role: roleUser, Content: dropNote}
	for size += note.size(); len(messages) > 0 && (size > goal || messages[0].Role == roleTool); messages = messages[1:] {
		size -= messages[0].size()
	}
	if len(messages) == 0 {
		return nil
	}
	return slices.Concat([]chatMessage{note}, messages)
}

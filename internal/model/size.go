package model

import (
	"cmp"
	"fmt"

	"github.com/troupe/troupe/messages"
)

const (
	bytesPerToken = 4
	// messageOverhead is the size of what a template puts around a message or a call.
	messageOverhead = 4 * bytesPerToken
	// farTooLarge is the multiple of the window from which an estimate is trusted.
	farTooLarge = 3
)

func tokensIn(bytes int) int { return (bytes + bytesPerToken - 1) / bytesPerToken }

// Tokens estimates those of a message with that content.
func Tokens(content []Block) int { return tokensIn(bytesIn(content)) }

func bytesIn(content []Block) (size int) {
	for _, b := range content {
		size += messageOverhead + len(b.Text) + len(b.Name) + len(b.Arguments) + bytesIn(b.Content)
		if isImage(b) {
			size += imageTokens * bytesPerToken
		}
	}
	return size
}

// FixedTokens estimates those of the instructions and the tools.
func (r *Request) FixedTokens() int { return tokensIn(len(r.System) + sizeOfTools(r.Tools)) }

// CheckSize returns an error for an input of that many bytes if it cannot possibly fit the window.
func CheckSize(bytes, window int) *Error {
	if tokens := tokensIn(bytes); tokens/farTooLarge > window {
		return &Error{
			Code: messages.CodeContextOverflow, ContextWindow: window,
			Message: fmt.Sprintf("the input has about %d tokens, and the context window %d", tokens, window),
		}
	}
	return nil
}

// size is about the number of bytes that the model reads for m.
func (m *chatMessage) size() int {
	size := messageOverhead + len(m.Content)
	if m.Reasoning != nil {
		size += len(*m.Reasoning)
	}
	for _, part := range m.Parts {
		size += cmp.Or(len(part.Text), imageTokens*bytesPerToken)
	}
	for _, call := range m.ToolCalls {
		size += messageOverhead + len(call.Function.Name) + len(call.Function.Arguments)
	}
	return size
}

func sizeOf(messages []chatMessage) (size int) {
	for i := range messages {
		size += messages[i].size()
	}
	return size
}

func (d *draft) size() int { return sizeOf(d.messages) + sizeOfTools(d.tools) }

func sizeOfTools(tools []Tool) (size int) {
	for _, tool := range tools {
		size += messageOverhead + len(tool.Name) + len(tool.Description) + len(tool.Parameters)
	}
	return size
}

// inputTokens is the server's count of the input, or else an estimate.
func (d *draft) inputTokens() int {
	if d.counted > 0 {
		return d.counted
	}
	return tokensIn(d.size())
}

// minReply is the least room that is worth a reply. With less, the window has overflowed.
func (d *draft) minReply() int {
	if d.isSummary() {
		return max(1, min(d.window/8, 16_384))
	}
	return max(1, min(d.window/32, 1024))
}

// maxTokens is the cap on the reply, lowered to the room that the input leaves. It is 0 for none.
func (d *draft) maxTokens() int {
	input := d.inputTokens()
	room := d.window - input
	if d.counted == 0 {
		room = max(room-input/5, room/2) // the estimate may be low
	}
	return min(d.replyCap, max(room, d.minReply()))
}

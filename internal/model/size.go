package model

const (
	bytesPerToken = 4
	// messageOverhead is the size of what a template puts around a message or a call.
	messageOverhead = 4 * bytesPerToken
	// farTooLarge is the multiple of the window from which an estimate is trusted.
	farTooLarge = 3
)

func tokensIn(bytes int) int { return (bytes + bytesPerToken - 1) / bytesPerToken }

// size is about the number of bytes that the model reads for m.
func (m *chatMessage) size() int {
	size := messageOverhead + len(m.Content)
	if m.Reasoning != nil {
		size += len(*m.Reasoning)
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

func (d *draft) size() int {
	size := sizeOf(d.messages)
	for _, tool := range d.tools {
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

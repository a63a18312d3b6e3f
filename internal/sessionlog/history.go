package sessionlog

import (
	"io"
	"slices"

	"github.com/troupe/troupe/messages"
	"github.com/troupe/troupe/wire"
)

// An entry has the fields of a message's event that History needs.
type entry struct {
	// SurfaceOp is "append", or an object if the event replaces what the model sees of earlier ones.
	SurfaceOp any     `json:"surfaceOp"`
	Sources   []int64 `json:"sourceEventSeqs"`
	Data      struct {
		content
		Message content    `json:"message"`
		Usage   wire.Usage `json:"usage"`
	} `json:"data"`
}

type content struct {
	Blocks []block `json:"content"`
	Source struct {
		Kind   string `json:"kind"`
		Plugin string `json:"plugin"`
	} `json:"source"`
}

type block struct {
	Type      string  `json:"type"`
	Text      string  `json:"text"`
	ID        string  `json:"id"`
	Name      string  `json:"name"`
	Arguments string  `json:"arguments"`
	CallID    string  `json:"toolCallId"`
	IsError   bool    `json:"isError"`
	Blocks    []block `json:"content"`
}

// History returns the root's prompts, replies and tool results. It keeps those that were
// summarized, and leaves out the runtime's own messages and the prompts that did not fit.
func History(log io.Reader) ([]messages.Message, error) {
	var history []messages.Message
	var seqs []int64 // of each message's event
	err := eachRootLine(log, func(event wire.Event) error {
		if event.Type != "user/message" && event.Type != wire.EventAssistantMessage && event.Type != wire.EventToolResult {
			return nil
		}
		var e entry
		if err := wire.Decode(event.Raw, &e); err != nil {
			return err
		}
		if e.SurfaceOp == "append" {
			if message, ok := e.message(event.Type); ok {
				seq, at := event.Stamp()
				message.Time = at
				history, seqs = append(history, message), append(seqs, seq)
			}
		} else if e.Data.Source.Plugin == "troupe" && len(e.Sources) == 1 {
			if i, found := slices.BinarySearch(seqs, e.Sources[0]); found {
				history, seqs = slices.Delete(history, i, i+1), slices.Delete(seqs, i, i+1)
			}
		}
		return nil
	})
	if err != nil {
		return nil, err
	}
	return history, nil
}

func (e *entry) message(eventType string) (m messages.Message, ok bool) {
	switch blocks := e.Data.Message.Blocks; eventType {
	case wire.EventAssistantMessage:
		m = messages.Message{Role: "assistant", Text: text(blocks), Usage: e.Data.Usage}
		for _, b := range blocks {
			if b.Type == "tool-call" {
				m.ToolCalls = append(m.ToolCalls, wire.ToolCall{ID: b.ID, Name: b.Name, Arguments: b.Arguments})
			}
		}
		return m, m.Text != "" || m.ToolCalls != nil
	case wire.EventToolResult:
		if len(blocks) == 0 {
			return m, false
		}
		return messages.Message{Role: "tool", Text: text(blocks[0].Blocks), CallID: blocks[0].CallID, IsError: blocks[0].IsError}, true
	}
	return messages.Message{Role: "user", Text: text(e.Data.Blocks)}, e.Data.Source.Kind == "user"
}

func text(blocks []block) (joined string) {
	for _, b := range blocks {
		if b.Type == "text" {
			joined += b.Text
		}
	}
	return joined
}

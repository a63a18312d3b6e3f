package sessionlog

import (
	"cmp"
	"fmt"
	"io"
	"slices"

	"github.com/troupe/troupe/internal/model"
	"github.com/troupe/troupe/messages"
	"github.com/troupe/troupe/store"
	"github.com/troupe/troupe/wire"
)

// An entry has the fields of a message's event that History needs.
type entry struct {
	// SurfaceOp is "append", or an object if the event replaces what the model sees of earlier ones.
	SurfaceOp any     `json:"surfaceOp"`
	Sources   []int64 `json:"sourceEventSeqs"`
	Data      struct {
		content
		Message     content    `json:"message"`
		Usage       wire.Usage `json:"usage"`
		Interrupted bool       `json:"interrupted"`
		// These are for messages that enter the inbox.
		Target   string    `json:"target"`
		Inserted []content `json:"inserted"`
	} `json:"data"`
}

type content struct {
	ID     string        `json:"id"`
	Blocks []model.Block `json:"content"`
	Source struct {
		Kind   string `json:"kind"`
		Plugin string `json:"plugin"`
	} `json:"source"`
}

// History returns the root's prompts, replies and tool results. It keeps those that were
// summarized, and leaves out the runtime's own messages and the prompts that did not fit.
func History(log io.Reader) ([]messages.Message, error) {
	var h history
	err := Read(log, func(line *Line) error { return h.add(line.Event()) })
	if err != nil {
		return nil, err
	}
	return append(h.messages, h.unread...), nil // the next turn reads those
}

// Messages is [History] for the events of one session.
func Messages(events []wire.Event) ([]messages.Message, error) {
	var h history
	for _, event := range events {
		if h.add(event) != nil {
			return nil, fmt.Errorf("%w: %w", messages.ErrSessionLost, store.ErrDamaged) // the cause could quote a prompt
		}
	}
	return h.messages, nil
}

type history struct {
	messages []messages.Message
	seqs     []int64            // of each message's event
	unread   []messages.Message // steering
}

func (h *history) add(event wire.Event) error {
	if event.Type != wire.EventInboxSpliced && event.Type != eventUserMessage && event.Type != wire.EventAssistantMessage && event.Type != wire.EventToolResult {
		return nil
	}
	var e entry
	if err := wire.Decode(event.Raw, &e); err != nil {
		return err
	}
	if event.Type == wire.EventInboxSpliced {
		_, at := event.Stamp()
		for _, m := range e.Data.Inserted {
			isRepeat := slices.ContainsFunc(h.unread, func(unread messages.Message) bool { return unread.ID == m.ID })
			if e.Data.Target == "next-step" && m.Source.Kind == "user" && !isRepeat {
				h.unread = append(h.unread, messages.Message{ID: m.ID, Role: "user", Text: MessageOf("user", m.Blocks).Text, Time: at})
			}
		}
		return nil
	}
	h.unread = slices.DeleteFunc(h.unread, func(m messages.Message) bool { return m.ID == e.Data.ID })
	if e.SurfaceOp == "append" {
		if message, ok := e.message(event); ok {
			seq, at := event.Stamp()
			message.ID, message.Time = cmp.Or(e.Data.Message.ID, e.Data.ID), at
			h.messages, h.seqs = append(h.messages, message), append(h.seqs, seq)
		}
	} else if e.Data.Source.Plugin == Removed && len(e.Sources) == 1 {
		if i, found := slices.BinarySearch(h.seqs, e.Sources[0]); found {
			h.messages, h.seqs = slices.Delete(h.messages, i, i+1), slices.Delete(h.seqs, i, i+1)
		}
	}
	return nil
}

func (e *entry) message(event wire.Event) (m messages.Message, ok bool) {
	switch event.Type {
	case wire.EventAssistantMessage:
		m = MessageOf("assistant", e.Data.Message.Blocks)
		m.Usage, m.Interrupted = e.Data.Usage, e.Data.Interrupted
		return m, m.Text != "" || m.ToolCalls != nil
	case wire.EventToolResult:
		if m = MessageOf("", e.Data.Message.Blocks); m.Role == "tool" {
			return m, true
		}
		result, ok := event.ToolResult() // dsh has the result's fields on the message
		return messages.Message{Role: "tool", Text: result.Text, CallID: result.CallID, IsError: result.IsError}, ok
	}
	return MessageOf("user", e.Data.Blocks), e.Data.Source.Kind == "user"
}

// MessageOf returns blocks as users see them. A tool's result has the role "tool", whatever role is.
func MessageOf(role string, blocks []model.Block) messages.Message {
	m := messages.Message{Role: role}
	if len(blocks) > 0 && blocks[0].Type == model.BlockToolResult {
		result := blocks[0]
		m.Role, m.CallID, m.IsError, blocks = "tool", result.ToolCallID, result.IsError, result.Content
	}
	for _, b := range blocks {
		switch b.Type {
		case model.BlockText:
			m.Text += b.Text
		case model.BlockReasoning:
			m.Reasoning += b.Text
		case model.BlockToolCall:
			m.ToolCalls = append(m.ToolCalls, wire.ToolCall{ID: b.ID, Name: b.Name, Arguments: b.Arguments})
		}
	}
	m.Images = model.WireImages(blocks)
	return m
}

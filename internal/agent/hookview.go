package agent

import (
	"crypto/rand"
	"errors"
	"fmt"
	"reflect"
	"slices"
	"strconv"
	"strings"

	"github.com/troupe/troupe/internal/model"
	"github.com/troupe/troupe/internal/sessionlog"
	"github.com/troupe/troupe/messages"
)

// This file turns the model's types into those that AroundModel sees, and back. What it leaves unchanged stays byte for byte.

const roleTool = "tool"

// describe returns the parts of the call that a hook cannot change.
func (c *hookedCall) describe() messages.ModelCall {
	call := messages.ModelCall{SessionID: c.id, Model: c.request.Model, Summary: c.request.Purpose == model.PurposeCompaction}
	if c.subagent == nil && !call.Summary {
		call.Schema = slices.Clone(c.run.ValueSchema)
	}
	for _, offered := range c.request.Tools {
		call.Tools = append(call.Tools, offered.Name)
	}
	return call
}

func (c *hookedCall) show() messages.ModelCall {
	call := c.describe()
	call.Instructions = c.request.System
	for i, m := range c.request.Messages {
		call.Messages = append(call.Messages, showMessage(strconv.Itoa(i), m))
	}
	return call
}

func showMessage(id string, m model.Message) messages.Message {
	shown := sessionlog.MessageOf(m.Role, m.Content)
	shown.ID = id
	return shown
}

func showReply(reply *model.Reply, name string) messages.ModelReply {
	m := sessionlog.MessageOf(roleAssistant, reply.Content)
	return messages.ModelReply{
		Text: m.Text, Reasoning: m.Reasoning, ToolCalls: m.ToolCalls, CutOff: reply.Finish == model.FinishMaxTokens, Model: name, Usage: reply.Usage,
	}
}

// applyMessages returns the history as a hook has changed it.
func applyMessages(history []model.Message, changed []messages.Message) ([]model.Message, error) {
	applied := make([]model.Message, 0, len(changed))
	for _, m := range changed {
		var was model.Message
		if i, err := strconv.Atoi(m.ID); err == nil && 0 <= i && i < len(history) {
			was = history[i]
		}
		if reflect.DeepEqual(m, showMessage(m.ID, was)) && m.Role != "" {
			applied = append(applied, was)
			continue
		}
		content, err := model.AppendImageBlocks(applyContent(was.Content, m), m.Images...)
		switch {
		case !slices.Contains([]string{roleUser, roleAssistant, roleTool}, m.Role):
			return nil, fmt.Errorf("%w: a message's Role is %q, and not user, assistant or tool", messages.ErrInvalid, m.Role)
		case err != nil:
			return nil, fmt.Errorf("%w: an image of a message: %w", messages.ErrInvalid, err)
		case m.Role == roleTool:
			result := model.Block{Type: model.BlockToolResult, ToolCallID: m.CallID, IsError: m.IsError, Content: content}
			was = model.Message{Role: roleUser, Content: []model.Block{result}}
		default:
			was = model.Message{Role: m.Role, Content: content}
		}
		applied = append(applied, was)
	}
	return applied, nil
}

// applyContent returns the blocks of m. Those that it had before keep what a hook does not see.
func applyContent(was []model.Block, m messages.Message) (content []model.Block) {
	find := func(blockType, id string) model.Block {
		if i := slices.IndexFunc(was, func(b model.Block) bool { return b.Type == blockType && b.ID == id }); i >= 0 {
			return was[i]
		}
		return model.Block{Type: blockType, ID: id}
	}
	if m.Reasoning != sessionlog.MessageOf(m.Role, was).Reasoning {
		was = slices.DeleteFunc(slices.Clone(was), func(b model.Block) bool { return b.Type == model.BlockReasoning }) // its signature may hold the old text
	}
	reasoning := find(model.BlockReasoning, "")
	if reasoning.Text = m.Reasoning; !reflect.DeepEqual(reasoning, model.Block{Type: model.BlockReasoning}) {
		content = append(content, reasoning)
	}
	if m.Text != "" {
		content = append(content, textBlock(m.Text))
	}
	for _, call := range m.ToolCalls {
		block := find(model.BlockToolCall, call.ID)
		block.Name, block.Arguments = call.Name, call.Arguments
		if block.ID == "" || slices.ContainsFunc(content, func(b model.Block) bool { return b.ID == block.ID }) {
			block.ID = "call_" + rand.Text()
		}
		content = append(content, block)
	}
	return content
}

// accept returns the reply that a hook has given, if the history can take it.
func (c *hookedCall) accept(given messages.ModelReply) (*model.Reply, error) {
	hasText := strings.TrimSpace(given.Text) != ""
	switch {
	case !hasText && c.request.Purpose == model.PurposeCompaction:
		return nil, errors.New("its summary has no text")
	case !hasText && len(given.ToolCalls) == 0 && !given.CutOff:
		return nil, errors.New("its reply has no text and no tool call")
	}
	content := applyContent(c.last.Content, messages.Message{Text: given.Text, Reasoning: given.Reasoning, ToolCalls: given.ToolCalls})
	reply := &model.Reply{Content: content, Finish: model.FinishStop, Usage: c.last.Usage}
	if given.CutOff {
		reply.Finish, reply.OutOfRoom = model.FinishMaxTokens, c.last.OutOfRoom
	}
	return reply, nil
}

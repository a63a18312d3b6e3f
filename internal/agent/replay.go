package agent

import (
	"cmp"
	"fmt"
	"io"
	"slices"
	"strings"

	"github.com/troupe/troupe/internal/model"
	"github.com/troupe/troupe/internal/sessionlog"
	"github.com/troupe/troupe/internal/submitted"
	"github.com/troupe/troupe/wire"
)

// replayLog applies lines of the log to the root, and to the subagents of a submitted run
// that has not ended. It reports whether a turn has had an Agent. No agent has a goroutine.
func (c *conversation) replayLog(log io.Reader, root *agent, isTail bool) (hadAgent bool, err error) {
	var current *agent // nil for a subagent that will never go on
	var rootID string  // that of the first header
	if isTail {
		rootID = c.id
	}
	err = sessionlog.ReadAll(log, nil, func(line *sessionlog.Line) error {
		switch {
		case line.Type == sessionlog.HeaderType && line.ID == cmp.Or(rootID, line.ID):
			current, rootID, hadAgent = root, line.ID, hadAgent || line.HadAgent
		case line.Type == sessionlog.HeaderType:
			if current = c.findRestored(line.ID); current == nil && c.submitted.Current() != nil {
				current = &agent{conversation: c, id: line.ID, restoredState: restoredState{origin: line.Header}}
				c.restored = append(c.restored, current)
			}
		case current != nil:
			return current.replay(line)
		}
		return nil
	})
	return hadAgent, err
}

func (c *conversation) findRestored(id string) *agent {
	if i := slices.IndexFunc(c.restored, func(a *agent) bool { return a.id == id }); i >= 0 {
		return c.restored[i]
	}
	return nil
}

// replay applies a line of the log to an agent that has no goroutine.
func (a *agent) replay(line *sessionlog.Line) error {
	a.seq = max(a.seq, line.Seq+1)
	if strings.HasPrefix(line.Type, sessionlog.RunPrefix) {
		record, err := submitted.Parse(line.Type, line.Data)
		a.apply(record)
		return err
	}
	switch line.Type {
	case wire.EventAssistantChunk, wire.EventRetry:
		a.streamed = line.Type == wire.EventAssistantChunk
	case wire.EventTurnStart:
		a.position, a.end, a.streamed = position{Turn: a.Turn + 1}, wire.TurnEnd{}, false
	case wire.EventTurnEnd:
		a.end, _ = line.Event().TurnEnd()
		a.end.Kind, a.history.calls, a.streamed = cmp.Or(a.end.Kind, interrupted), nil, false
	case wire.EventToolCall:
		var call wire.ToolCall
		_ = wire.Decode(line.Data, &call) // the first release logged calls whose id is null
		i := slices.IndexFunc(a.history.calls, func(c pendingCall) bool { return !c.started && (c.ID == call.ID || call.ID == "") })
		if i >= 0 {
			a.history.calls[i].started = true
		}
	case wire.EventInboxSpliced:
		var data spliced
		if err := wire.Decode(line.Data, &data); err != nil || data.Target != nextStepTarget {
			return err // a prompt that was never read must not run by itself
		}
		for _, m := range data.Inserted {
			isAwaited := m.Source.Kind == fromUser || slices.Contains(a.history.unreported, m.Source.Sender)
			if child := a.findRestored(m.Source.Sender); child != nil {
				child.reported, isAwaited = true, true
			}
			// The releases on Node logged a message again when they put it back in the inbox.
			if isAwaited && !slices.ContainsFunc(a.notices, func(unread message) bool { return unread.ID == m.ID }) {
				a.notices = append(a.notices, m)
			}
		}
	case eventUserMessage, wire.EventAssistantMessage, wire.EventToolResult:
		return a.replayMessage(line)
	}
	return nil
}

func (a *agent) replayMessage(line *sessionlog.Line) error {
	var data replied
	var into any = &data
	if line.Type == eventUserMessage {
		into = &data.Message
	}
	if err := wire.Decode(line.Data, into); err != nil {
		return err
	}
	m := data.Message
	if replaced, ok := line.Replacement(); ok {
		if !a.history.replace(line.Seq, m, replaced) {
			return fmt.Errorf("event %d replaces messages that are not there", line.Seq)
		}
		return nil
	}
	if i := slices.IndexFunc(a.notices, func(unread message) bool { return unread.ID == m.ID }); i >= 0 {
		a.notices = slices.Delete(a.notices, i, i+1)
	} else if m.Source.Kind == fromUser {
		a.task = line.Seq
	}
	a.history.nameOldCalls(line.Seq, m.Content)
	if a.history.add(line.Seq, m); m.Role == roleAssistant {
		a.history.noteReply(&data)
		a.Step, a.streamed = data.Step, false
		a.nameCalls(m.Content)
	}
	return nil
}

// nameOldCalls gives ids to the calls that the first release logged without one, and to their results, which are in the same order.
func (h *history) nameOldCalls(seq int64, content []model.Block) {
	unnamed := 0
	for i := range content {
		switch block := &content[i]; {
		case isCall(*block) && block.ID == "":
			block.ID = fmt.Sprintf("call-%d-%d", seq, unnamed)
			unnamed++
		case block.Type == model.BlockToolResult && block.ToolCallID == "" && len(h.calls) > 0:
			block.ToolCallID = h.calls[0].ID
		}
	}
}

package agent

import (
	"fmt"
	"slices"

	"github.com/troupe/troupe/internal/model"
	"github.com/troupe/troupe/internal/sessionlog"
	"github.com/troupe/troupe/wire"
)

const (
	// contextPlugin is the source of the messages in which the releases on Node gave their settings, or withdrew them.
	contextPlugin    = "@deepseek-ai/dsh-system-prompt"
	contextWithdrawn = "Current runtime context: the one given earlier is out of date, so ignore it."
)

// A history is what an agent's model is shown.
type history struct {
	messages []model.Message
	entries  []entry // one for each message
	// calls are those of the last reply that have no result yet, in order.
	calls []pendingCall
	// staleContext means that the first release described its sandbox to the model, and nothing has withdrawn that since.
	staleContext bool
	// unreported are the background subagents that have been started, and whose outcomes are not among the messages.
	unreported []string

	tokens int // estimated, of all the messages
	// uncounted is by how much the server's count at the last reply was above tokens. It includes the instructions and the tools.
	uncounted int
}

type entry struct {
	seq    int64 // of its event
	kind   entryKind
	tokens int
}

type entryKind int

const (
	entryUser entryKind = iota // a prompt, or steering
	entryNotice
	entryReply
	entryResult
	entryStandIn // a summary, or what is left of a message that did not fit
)

type pendingCall struct {
	model.Block
	started bool // so it may have had its effect
}

func isCall(b model.Block) bool { return b.Type == model.BlockToolCall }

func newEntry(seq int64, m message) entry {
	e := entry{seq: seq, kind: entryNotice, tokens: model.Tokens(m.Content)}
	switch {
	case m.Role == roleAssistant:
		e.kind = entryReply
	case len(m.Content) > 0 && m.Content[0].Type == model.BlockToolResult:
		e.kind = entryResult
	case m.Source.Kind == fromUser:
		e.kind = entryUser
	}
	return e
}

func (h *history) add(seq int64, m message) {
	e := newEntry(seq, m)
	h.messages, h.entries = append(h.messages, model.Message{Role: m.Role, Content: m.Content}), append(h.entries, e)
	h.tokens += e.tokens
	if m.Source.Plugin == contextPlugin {
		h.staleContext = m.Source.Form == "snapshot"
	}
	switch e.kind {
	case entryReply:
		h.calls = nil
		for _, block := range m.Content {
			if isCall(block) {
				h.calls = append(h.calls, pendingCall{Block: block})
			}
		}
	case entryResult:
		if i := h.findCall(m.Content[0].ToolCallID); i >= 0 {
			h.calls = slices.Delete(h.calls, i, i+1)
		}
		if m.Source.Sender != "" {
			h.unreported = append(h.unreported, m.Source.Sender)
		}
	case entryNotice:
		h.unreported = slices.DeleteFunc(h.unreported, func(id string) bool { return id == m.Source.Sender })
	default:
	}
}

func (h *history) findCall(id string) int {
	return slices.IndexFunc(h.calls, func(call pendingCall) bool { return call.ID == id })
}

// replace reports whether the history has the messages to be replaced.
func (h *history) replace(seq int64, m message, replaced sessionlog.Replacement) bool {
	from := slices.IndexFunc(h.entries, func(e entry) bool { return e.seq == replaced.Start })
	to := slices.IndexFunc(h.entries, func(e entry) bool { return e.seq == replaced.End }) + 1
	if from < 0 || to <= from {
		return false
	}
	// New slices, since a request that is being sent may still have the old ones.
	messages, entries := slices.Clone(h.messages[:from]), slices.Clone(h.entries[:from])
	for i, e := range h.entries[from:to] {
		if slices.Contains(replaced.Keep, e.seq) {
			messages, entries = append(messages, h.messages[from+i]), append(entries, e)
		}
	}
	e := newEntry(seq, m)
	if e.kind != entryResult && m.Source.Plugin != aboutCut {
		e.kind = entryStandIn
	}
	h.messages = append(append(messages, model.Message{Role: m.Role, Content: m.Content}), h.messages[to:]...)
	h.entries = append(append(entries, e), h.entries[to:]...)
	h.tokens, h.uncounted = tokensOf(h.entries), 0
	return true
}

func tokensOf(entries []entry) (tokens int) {
	for _, e := range entries {
		tokens += e.tokens
	}
	return tokens
}

// count takes the usage of the reply that was just added.
func (h *history) count(usage wire.Usage) { h.uncounted = max(0, usage.Total()-h.tokens) }

// unanswered returns the index of the first message after the last reply.
func (h *history) unanswered() int {
	i := len(h.entries)
	for i > 0 && h.entries[i-1].kind != entryReply {
		i--
	}
	return i
}

func (h *history) awaitsReply() bool { return h.unanswered() < len(h.entries) }

// lastReply returns the text of the last message, if that is a reply.
func (h *history) lastReply() string {
	if len(h.messages) == 0 || h.awaitsReply() {
		return ""
	}
	return model.Text(h.messages[len(h.messages)-1].Content)
}

// replay applies a line of the log to an agent that has no goroutine.
func (a *agent) replay(line *sessionlog.Line) error {
	a.seq = max(a.seq, line.Seq+1)
	switch line.Type {
	case wire.EventTurnStart:
		a.position, a.end = position{Turn: a.Turn + 1}, wire.TurnEnd{}
	case wire.EventTurnEnd:
		a.end, a.history.calls = wire.TurnEnd{Kind: completed}, nil // all that matters is that it has ended
	case wire.EventToolCall:
		var call wire.ToolCall
		_ = wire.Decode(line.Data, &call) // the first release logged calls whose id is null
		i := slices.IndexFunc(a.history.calls, func(c pendingCall) bool { return !c.started && (c.ID == call.ID || call.ID == "") })
		if i >= 0 {
			a.history.calls[i].started = true
		}
	case wire.EventInboxSpliced:
		var data spliced
		if err := wire.Decode(line.Data, &data); err != nil || data.Target != nextStep {
			return err // a prompt that was never read must not run by itself
		}
		for _, m := range data.Inserted {
			isAwaited := m.Source.Kind == fromUser || slices.Contains(a.history.unreported, m.Source.Sender)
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
	a.notices = slices.DeleteFunc(a.notices, func(unread message) bool { return unread.ID == m.ID })
	a.history.nameCalls(line.Seq, m.Content)
	if a.history.add(line.Seq, m); m.Role == roleAssistant {
		a.history.count(data.Usage)
	}
	return nil
}

// nameCalls gives ids to the calls that the first release logged without one, and to their results, which are in the same order.
func (h *history) nameCalls(seq int64, content []model.Block) {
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

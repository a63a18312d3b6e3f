package agent

import (
	"context"
	"slices"
	"strconv"

	"github.com/troupe/troupe/internal/model"
	"github.com/troupe/troupe/internal/sessionlog"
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
	// brokenOff is why the last message, a reply, is not whole. Its turn ends with that error.
	brokenOff error
	// staleContext means that the first release described its sandbox to the model, and nothing has withdrawn that since.
	staleContext bool
	// unreported are the background subagents that have been started, and whose outcomes are not among the messages.
	unreported []string

	// lastModel gave the last reply, and repliedAt is the seq of that. Both outlast a summary that replaces it.
	lastModel string
	repliedAt int64

	tokens int // estimated, of all the messages
	// uncounted is by how much the server's count at the last reply was above tokens. It includes the instructions and the tools.
	uncounted int
}

type entry struct {
	seq       int64 // of its event
	kind      entryKind
	tokens    int
	hasImages bool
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
	key     string // unique to the call
	started bool   // so it may have had its effect
}

func isCall(b model.Block) bool { return b.Type == model.BlockToolCall }

func isResult(content []model.Block) bool {
	return len(content) > 0 && content[0].Type == model.BlockToolResult
}

func newEntry(seq int64, m message) entry {
	images, _ := model.Images(m.Content)
	e := entry{seq: seq, kind: entryNotice, tokens: model.Tokens(m.Content), hasImages: images > 0}
	switch {
	case m.Role == roleAssistant:
		e.kind = entryReply
	case isResult(m.Content):
		e.kind = entryResult
	case m.Source.Kind == fromUser:
		e.kind = entryUser
	}
	return e
}

func (h *history) add(seq int64, m message) {
	e := newEntry(seq, m)
	h.messages, h.entries = append(h.messages, model.Message{Role: m.Role, Content: m.Content}), append(h.entries, e)
	h.tokens, h.brokenOff = h.tokens+e.tokens, nil
	if m.Source.Plugin == contextPlugin {
		h.staleContext = m.Source.Form == "snapshot"
	}
	switch e.kind {
	case entryReply:
		h.calls, h.lastModel, h.repliedAt = nil, m.Source.Model, seq
		for _, block := range m.Content {
			if isCall(block) {
				h.calls = append(h.calls, pendingCall{Block: block, key: m.ID + "-" + strconv.Itoa(len(h.calls))})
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
	from, to := h.indexOf(replaced.Start), h.indexOf(replaced.End)+1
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
	if e.kind == entryNotice && m.Source.Plugin != aboutCut {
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

// noteReply takes what the event says of the reply that was just added.
func (h *history) noteReply(data *replied) {
	h.uncounted = max(0, data.Usage.Total()-h.tokens)
	if data.CutOff {
		h.brokenOff = errMaxTokens
	} else if data.Interrupted {
		h.brokenOff = context.Canceled
	}
}

// unanswered returns the index of the first message after the last reply.
func (h *history) unanswered() int {
	i := len(h.entries)
	for i > 0 && h.entries[i-1].kind != entryReply && h.entries[i-1].seq >= h.repliedAt {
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

// indexOf returns the index of the message of the event seq, or -1.
func (h *history) indexOf(seq int64) int {
	return slices.IndexFunc(h.entries, func(e entry) bool { return e.seq == seq })
}

// lastSaid returns the text of the last reply after the event seq.
func (h *history) lastSaid(seq int64) string {
	if i := h.indexOf(h.repliedAt); i >= 0 && h.repliedAt > seq {
		return model.Text(h.messages[i].Content)
	}
	return ""
}

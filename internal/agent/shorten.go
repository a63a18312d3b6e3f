package agent

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/troupe/troupe/internal/model"
	"github.com/troupe/troupe/internal/sessionlog"
	"github.com/troupe/troupe/messages"
)

// This file takes out of a history what does not fit the window, or what a content filter has refused.

const (
	cutMark  = "\n[The middle of this text was cut, because it did not fit.]\n"
	withheld = "[This text was left out, because the provider's content filter refused the request that had it.]"
	// aboutCut is the source of what is left of a notice.
	aboutCut = "cut"

	// minResultTokens is the size of a tool's result that is not worth cutting.
	minResultTokens = 250
)

// makeRoom shortens a history that the server has refused as too large. It returns nil if the call is worth another try.
func (t *turn) makeRoom(overflow *model.Error, summarized *bool) error {
	h := &t.history
	limit, largest := t.entryLimit(overflow), 0
	for _, e := range h.entries[h.unanswered():] {
		largest = max(largest, e.tokens)
	}
	if largest <= limit && !*summarized {
		*summarized = true
		done, err := t.summarize(min(limit, t.room()), 0, 0)
		// Nothing is cut in place of a summary that may succeed later.
		if refusal, ok := errors.AsType[*model.Error](err); done || err != nil && (!ok || !isFinal(refusal)) {
			return err
		}
	}
	shrunk := false
	for i := h.unanswered(); i < len(h.entries); i++ {
		e := h.entries[i]
		if e.canBeCut() && e.tokens > max(minResultTokens, largest/2) || !e.canBeCut() && e.seq < t.task && e.tokens > limit {
			t.shrink(i, min(e.tokens, limit)/2)
			shrunk = true
		}
	}
	if shrunk {
		return nil
	}
	// The turn fails, and leaves nothing of its input for the next one to fail on.
	for i := h.unanswered(); i < len(h.entries); i++ {
		if e := h.entries[i]; e.seq >= t.task && e.kind == entryUser {
			t.shrink(i, 0)
		}
	}
	return t.explain(overflow)
}

// explain names the instructions and the tools in an overflow, if they take most of the window.
func (t *turn) explain(overflow *model.Error) *model.Error {
	fixed := t.newRequest(nil).FixedTokens()
	if fixed < t.window/2 {
		return overflow
	}
	explained := *overflow
	explained.Message += fmt.Sprintf("; the instructions and the tools take about %d tokens", fixed)
	if t.role().agentsMD != "" {
		explained.Message += fmt.Sprintf(", of which the working directory's AGENTS.md has %d", model.Tokens([]model.Block{textBlock(t.role().agentsMD)}))
	}
	return &explained
}

// makeRoomForReply shortens a history whose reply reached the end of the window, and reports whether it could.
func (t *turn) makeRoomForReply() (shortened bool, err error) {
	h := &t.history
	for i := h.unanswered(); i < len(h.entries); i++ {
		if e := h.entries[i]; e.canBeCut() && e.tokens > max(t.window/2, minResultTokens) {
			t.shrink(i, t.window/4)
			shortened = true
		}
	}
	summarized, err := t.summarize(t.room(), 0, t.summaryCap())
	if _, ok := errors.AsType[*model.Error](err); ok {
		err = nil // a reply that was cut off is better than none
	}
	return shortened || summarized, err
}

// withholdInput takes out what is new since the last reply, since a filter that has refused it would refuse every later turn.
func (t *turn) withholdInput() {
	h := &t.history
	for i := h.unanswered(); i < len(h.entries); i++ {
		if h.entries[i].kind != entryStandIn {
			t.rewrite(i, withheld)
		}
	}
}

// isFinal reports whether a summary that failed in this way would fail again.
func isFinal(failure *model.Error) bool {
	return slices.Contains([]string{messages.CodeContextOverflow, messages.CodeInvalidRequest, messages.CodeContentFilter}, failure.Code)
}

// entryLimit returns the estimated tokens past which one message is itself the cause of an overflow.
func (t *turn) entryLimit(overflow *model.Error) int {
	fixed := t.newRequest(nil).FixedTokens()
	total, room := fixed+t.history.tokens, t.window
	if overflow.InputTokens > 0 { // which shows how far off the estimates are
		room = int(float64(room) * float64(total) / float64(overflow.InputTokens))
	}
	if total <= room { // it seems to fit, so the real window is unknown
		return total / 2
	}
	return max((room-fixed)*9/10, minResultTokens)
}

// canBeCut reports whether a part of the message is better than none, as for a tool's result or a subagent's outcome.
func (e entry) canBeCut() bool { return e.kind == entryResult || e.kind == entryNotice }

// shrink cuts the middle out of a message, to leave about that many tokens. One that cannot be cut is removed.
func (t *turn) shrink(i, tokens int) {
	e, content := t.history.entries[i], t.history.messages[i].Content
	if !e.canBeCut() {
		t.rewrite(i, "")
		return
	}
	if e.kind == entryResult {
		content = content[0].Content
	}
	text := model.Text(content)
	half := len(text) * tokens / e.tokens / 2
	t.rewrite(i, strings.ToValidUTF8(text[:half]+cutMark+text[len(text)-half:], ""))
}

// rewrite gives a tool's result or a notice another text. Any other message is removed.
func (t *turn) rewrite(i int, text string) {
	t.mu.Lock()
	defer t.mu.Unlock()
	e := t.history.entries[i]
	only := sessionlog.Replace(e.seq, e.seq)
	switch content := t.history.messages[i].Content; e.kind {
	case entryResult:
		t.replace(resultMessage(content[0].ToolCallID, content[0].IsError, textBlock(text)), only)
	case entryNotice:
		t.replace(ownMessage(aboutCut, text), only)
	default:
		t.replace(newMessage(roleUser, source{Kind: "plugin", Plugin: sessionlog.Removed}), only)
	}
}

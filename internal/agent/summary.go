package agent

import (
	"errors"
	"slices"
	"strings"

	"github.com/troupe/troupe/internal/model"
	"github.com/troupe/troupe/internal/sessionlog"
	"github.com/troupe/troupe/messages"
	"github.com/troupe/troupe/wire"
)

const (
	summaryRequest = "The conversation above is about to be replaced by a summary, which you now write for yourself. " +
		"Record what the user wants and has ruled out, what has been done and with what result, what failed, and what is left to do. " +
		"Name every action that had a side effect, so that none is repeated. Keep exact names, paths, ids and numbers. " +
		"Write only the summary, briefly and in plain text. Call no tool."
	summaryPreface = "Earlier messages were replaced by this summary of them. Go on from it, and do not repeat what it says is done.\n\n"

	maxSummaryTokens = 16_384
)

// room returns the part of the window that leaves room for a reply.
func (t *turn) room() int {
	reply := t.window / 4
	if limit := t.role().request.MaxTokens; limit > 0 {
		reply = min(reply, limit)
	}
	return t.window - reply
}

func (t *turn) summaryCap() int { return max(1, min(t.window/8, maxSummaryTokens)) }

// summarizeIfLong summarizes old messages before the server has to refuse them.
func (t *turn) summarizeIfLong() error {
	h := &t.history
	if h.tokens+h.uncounted < t.room()*4/5 {
		return nil
	}
	// A message that never fitted must go first, or the rest would be summarized for nothing.
	for i := h.unanswered(); i < len(h.entries); i++ {
		if e := h.entries[i]; e.tokens > t.window && e.kind == entryUser && e.seq >= t.task {
			return nil // the server may yet take it, since this is an estimate
		} else if e.tokens > t.window {
			t.shrink(i, t.window/4)
		}
	}
	if t.summaryFailed || h.tokens+h.uncounted < t.room()*4/5 {
		return nil
	}
	// A summary may be as long as its cap, so one of less than twice that saves too little.
	_, err := t.summarize(t.room(), t.room()/6, 2*t.summaryCap())
	if _, ok := errors.AsType[*model.Error](err); ok {
		t.summaryFailed = true
		return nil // the history may still fit
	}
	return err
}

// summarize replaces old messages of more than least tokens with a summary, and reports whether it did.
// The step's own input stays as it is, and so do the newest messages, up to spared tokens.
// room is about how many tokens the server takes.
func (t *turn) summarize(room, spared, least int) (bool, error) {
	h := &t.history
	end := t.summaryEnd(spared)
	kept, saved := t.keptOf(h.entries[:end], room)
	if saved <= least || !slices.ContainsFunc(h.entries[:end], func(e entry) bool { return e.kind != entryStandIn && !slices.Contains(kept, e.seq) }) {
		return false, nil
	}
	t.announce("compaction/start")
	defer t.announce("compaction/end")

	request := t.newRequest(append(h.withoutImages(end)[:end], model.Message{Role: roleUser, Content: []model.Block{textBlock(summaryRequest)}}))
	request.Purpose, request.MaxTokens, request.ReasoningEffort = model.PurposeCompaction, t.summaryCap(), ""
	hooks := t.run.meter.Hooks()
	hooks.Wait = func(wait model.Wait) { t.sendWait(wait, false) }
	reply, err := t.call(request, hooks)
	if err != nil {
		return false, err
	}
	text := strings.TrimSpace(model.Text(reply.Content))
	summary := ownMessage("summary", summaryPreface+text)
	if model.Tokens(summary.Content) >= saved {
		return false, &model.Error{Code: messages.CodeContextOverflow, Message: "the summary is no shorter than the messages"}
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	t.record(wire.EventCompaction, summarized{wire.HostedProvider, t.model.name, []model.Block{textBlock(text)}, reply.Usage})
	t.replace(summary, sessionlog.Replace(h.entries[0].seq, h.entries[end-1].seq, kept...))
	return true, nil
}

func (t *turn) announce(eventType string) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.emit(eventType, t.position)
}

// summaryEnd returns the index of the first message that a summary leaves. That is never a result, which needs its call.
func (t *turn) summaryEnd(spared int) int {
	entries := t.history.entries
	end := max(t.history.unanswered(), t.history.indexOf(t.task)) // earlier turns may have failed before any reply
	if end > 0 && end < len(entries) && entries[end].kind == entryResult {
		end--
	}
	for i, tokens := end-1, tokensOf(entries[end:]); i >= 0; i-- {
		if tokens += entries[i].tokens; tokens > spared {
			break
		} else if entries[i].kind != entryResult {
			end = i
		}
	}
	return end
}

// keptOf returns the old messages that stay word for word, whatever the summary says, and the tokens of the others.
// They are the conversation's first prompt, the turn's, and the user's latest message.
func (t *turn) keptOf(old []entry, room int) (kept []int64, saved int) {
	first, latest := int64(-1), int64(-1)
	for _, e := range t.history.entries {
		if e.kind != entryUser {
			continue
		}
		if latest < 0 && e.tokens < room/2 { // a larger one would leave no room for later turns
			first = e.seq
		}
		latest = e.seq
	}
	for _, e := range old {
		if e.seq == first || e.seq == latest || e.seq == t.task && e.kind == entryUser {
			kept = append(kept, e.seq)
		} else {
			saved += e.tokens
		}
	}
	return kept, saved
}

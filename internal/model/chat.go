package model

import (
	"context"
	"net/http"

	"github.com/troupe/troupe/messages"
)

// A chat is a request for chat completions. What its attempts show about the model, state remembers.
type chat struct {
	*draft
	state *modelState
}

// checkSize spares the upload of a request that cannot possibly fit.
func (c chat) checkSize() error {
	for {
		tooLarge := CheckSize(c.size(), c.window)
		if tooLarge == nil {
			return nil
		}
		if !c.isSummary() || !c.shorten(c.inputTokens()) {
			return tooLarge
		}
	}
}

func (c chat) newReader(hooks Hooks) replyReader {
	d := newDecoder(hooks, c.inputTokens())
	if d.summary = c.isSummary(); d.summary || len(c.tools) > 0 {
		d.markup = anyMarkup
	}
	return d
}

func (c chat) review(ctx context.Context, a *attempt, reply *Reply, f *failure) *failure {
	if f == nil {
		return c.reviewReply(ctx, a.target, reply)
	}
	switch {
	case f.Code == messages.CodeContextOverflow && f.ContextWindow == 0:
		f.ContextWindow = c.ask(ctx, a.target).window
		if f.crowded && c.inputTokens() < f.ContextWindow { // it fits, so other programs' calls have filled the server
			f.Code, f.remedy = messages.CodeServer, retry
			if a.usage.OutputTokens == 0 {
				f.remedy = waitOut
				a.noteLateRefusal(f)
			}
		}
	case f.Code == messages.CodeInvalidRequest && saysNoModel.MatchString(f.Message):
		if names := c.ask(ctx, a.target).names; names != "" {
			f.Message += " (the server's models: " + names + ")"
		}
	case f.Status == http.StatusNotFound:
		f.Message += ` (is the base URL right? "/chat/completions" is added to it, so it usually ends in "/v1")`
	}
	return f
}

// reviewReply finds out whether the window cut a reply, or its input.
func (c chat) reviewReply(ctx context.Context, t *target, reply *Reply) *failure {
	used, sentCap := reply.Usage, c.maxTokens()
	cutOff, reachedCap := reply.Finish == FinishMaxTokens, 0 < sentCap && sentCap <= used.OutputTokens
	if reply.fromOllama {
		c.state.learn(func(t *traits) { t.ollama = true })
	}
	if reply.fromOllama || cutOff && !reachedCap {
		c.window = smallestKnown(c.window, c.ask(ctx, t).window)
	}
	reply.OutOfRoom = cutOff && (used.Total() >= c.window-c.window/32 || reachedCap && sentCap < c.replyCap)
	if !reply.fromOllama || !c.lostInput(used.Total()-used.OutputTokens) {
		return nil
	}
	f := failed(messages.CodeContextOverflow, giveUp, "Ollama left out a part of the input, to fit its window of %d tokens", c.window)
	f.ContextWindow = c.window
	return f
}

// lostInput reports whether a server that drops what does not fit has done so, given the tokens that it read.
func (c chat) lostInput(read int) bool {
	size := c.size()
	for _, m := range c.messages {
		if m.Reasoning != nil { // most templates leave it out
			size -= len(*m.Reasoning)
		}
	}
	sent := tokensIn(size)
	return read >= c.window-1 || sent > c.window || sent > c.window/2 && read < sent/2
}

func (c chat) revise(f *failure) bool {
	f.sentCap = c.maxTokens()
	if f.ContextWindow > 0 || f.replyCap > 0 {
		c.state.learn(func(t *traits) {
			t.window, t.replyCap = smallestKnown(t.window, f.ContextWindow), smallestKnown(t.replyCap, f.replyCap)
		})
	}
	if f.Code == messages.CodeEmpty && c.isSummary() {
		c.insistOnText()
	}
	if f.Code == messages.CodeServer && saysSchema.MatchString(f.detail) {
		c.dropSchema()
	}
	return f.remedy == giveUp && c.avoid(f)
}

// succeeded remembers the fields that were left out: only a reply proves that they were the trouble.
func (c chat) succeeded() {
	if c.toggled != 0 {
		c.state.learn(func(t *traits) { t.refused = c.omitted })
	}
}

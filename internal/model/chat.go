package model

import (
	"github.com/troupe/troupe/messages"
)

// A chat is a request for chat completions. What its attempts show about the model, the account remembers.
type chat struct {
	*draft
	account *account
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
	d.summary = c.isSummary()
	return d
}

func (c chat) revise(f *failure) bool {
	f.sentCap = c.maxTokens()
	if f.ContextWindow > 0 || f.replyCap > 0 {
		c.account.learn(c.request.Model, func(t *traits) {
			t.window, t.replyCap = smallestKnown(t.window, f.ContextWindow), smallestKnown(t.replyCap, f.replyCap)
		})
	}
	if f.Code == messages.CodeEmpty && c.isSummary() {
		c.insistOnText()
	}
	return f.remedy == giveUp && c.avoid(f)
}

// succeeded remembers the fields that were left out: only a reply proves that they were the trouble.
func (c chat) succeeded() {
	if c.toggled != 0 {
		c.account.learn(c.request.Model, func(t *traits) { t.refused = c.omitted })
	}
}

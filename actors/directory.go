package actors

import (
	"github.com/asynkron/protoactor-go/ctxext"

	"github.com/troupe/troupe/internal/driver"
	"github.com/troupe/troupe/messages"
)

// A directory is what a Pool knows of conversations: which runtime holds each,
// and whether it has a history. It outlives a restart of the Pool.
type directory struct {
	// active holds the conversations that have runs, or that a runtime holds.
	active map[string]*conversation
	// unstored holds the histories of the others, unless a whole log exists. Without
	// it, a conversation that was lost would silently start again from nothing.
	unstored map[string]driver.History
}

var directoryID = ctxext.NextContextExtensionID()

func (*directory) ExtensionID() ctxext.ContextExtensionID { return directoryID }

func newDirectory() *directory {
	return &directory{active: map[string]*conversation{}, unstored: map[string]driver.History{}}
}

// get returns the conversation id, which it makes active.
func (d *directory) get(id string) *conversation {
	if d.active[id] == nil {
		d.active[id] = &conversation{id: id, history: d.unstored[id]}
		delete(d.unstored, id)
	}
	return d.active[id]
}

// deactivate drops a conversation that has no run and no runtime.
func (d *directory) deactivate(c *conversation) {
	delete(d.active, c.id)
	if c.history != driver.HistoryNone && !c.stored {
		d.unstored[c.id] = c.history
	}
}

// heldBy returns the conversations that a runtime holds.
func (d *directory) heldBy(runtime runtimeID) (held []*conversation) {
	for _, c := range d.active {
		if c.runtime == runtime {
			held = append(held, c)
		}
	}
	return held
}

// A conversation is a named session. Its runs take turns, because two prompts
// on one session would share one idle, and so one answer.
type conversation struct {
	id      string
	state   conversationState
	runtime runtimeID // the only one that may serve it, until it is closed there
	history driver.History
	// stored means that it was closed cleanly, so the Pool may forget it.
	stored bool
	// closers wait for it to be closed.
	closers []caller[messages.Done]
}

type conversationState int

const (
	conversationIdle        conversationState = iota
	conversationBusy                          // one of its runs is in flight, or waits for room
	conversationShouldClose                   // it should be closed, unless a run comes first
	conversationClosing
	conversationUnclosable // its runtime could not close it
)

// A conversationStep is what a Pool does next about a conversation.
type conversationStep int

const (
	stepWait conversationStep = iota
	stepStartRun
	stepClose
	stepDeactivate
	stepAnswerClosers
	stepStartIdleTimer
)

// next decides a conversation's next step. Owner is the runtime that holds it, or nil.
func (c *conversation) next(runWaiting bool, owner *member) conversationStep {
	closable := owner != nil && c.state != conversationUnclosable
	finished := !runWaiting && (c.state == conversationShouldClose || c.history == driver.HistoryNone || len(c.closers) > 0)
	switch {
	case c.state == conversationBusy, c.state == conversationClosing:
		return stepWait
	case closable && (finished || owner.retired && owner.canClose):
		return stepClose
	case runWaiting:
		return stepStartRun
	case owner == nil:
		return stepDeactivate
	case c.state == conversationUnclosable && owner.state == messages.StateReady:
		return stepAnswerClosers // it is as closed as this runtime can make it
	case closable && owner.canClose:
		return stepStartIdleTimer
	}
	return stepWait
}

func (c *conversation) answerClosers(err error) {
	for _, closer := range c.closers {
		replyDone(closer, err)
	}
	c.closers = nil
}

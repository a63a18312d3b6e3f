package agent

import (
	"context"
	"errors"
	"slices"

	"github.com/troupe/troupe/internal/contexts"
	"github.com/troupe/troupe/internal/guard"
	"github.com/troupe/troupe/internal/host"
	"github.com/troupe/troupe/internal/model"
	"github.com/troupe/troupe/internal/sessionlog"
	"github.com/troupe/troupe/internal/stack"
	"github.com/troupe/troupe/messages"
	"github.com/troupe/troupe/wire"
)

// An agent is the root of a conversation, or a subagent. It has a goroutine while its inbox has work for it.
type agent struct {
	*conversation
	id       string
	subagent *subagent // nil for the root

	// These belong to the conversation's mu.
	running  bool
	prompts  []message // each starts a turn
	notices  []message // steering and subagents' outcomes, which the next step reads
	children int       // its subagents that have not finished
	// startedBy has the id of each background subagent by its call's, until that call has its result.
	startedBy map[string]string
	seq       int64 // of its next event
	// paused means that it has stopped in mid-turn, and still counts as running. pausedChildren are among its children.
	paused         bool
	pausedChildren int
	restoredState
	position

	// These belong to its goroutine, or to whoever has mu while it has none.
	history history
	prefix  model.Prefix
	task    int64        // the seq of its latest prompt
	end     wire.TurnEnd // of its last turn; zero while one is under way
	// model is the last that it called, and window is the context window that the server has shown that to have.
	model  modelID
	window int
}

// A restoredState is what the log says of an agent whose submitted run another attempt has left.
type restoredState struct {
	origin   sessionlog.Header // a subagent's
	reported bool              // its parent has its outcome
	streamed bool              // a part of a reply is stored, but not the reply
}

func (a *agent) inTurn() bool { return a.Turn > 0 && a.end.Kind == "" }

// prompt gives the agent a turn to take. The caller has mu.
func (a *agent) prompt(m message) {
	a.closeLeftovers()
	a.prompts = append(a.prompts, m)
	a.unsent = slices.Grow(a.unsent, 7) // a turn has that many notifications before its first model call
	a.emit(wire.EventInboxSpliced, spliced{nextTurnTarget, []message{m}})
	a.wake()
}

// closeLeftovers closes what the log left open, so that it comes before a new prompt. The caller has mu.
func (a *agent) closeLeftovers() {
	if a.running {
		return
	}
	if a.inTurn() { // the host that had its last turn died
		a.endTurn(wire.TurnEnd{Kind: interrupted})
	}
	a.addNotices()
	a.noteLostSubagents()
}

// notice gives the agent a message for its next step. The caller has mu.
func (a *agent) notice(m message) {
	a.noticeLater(m)
	a.wake()
}

// noticeLater is notice for an agent that is not to work just now. The caller has mu.
func (a *agent) noticeLater(m message) {
	a.notices = append(a.notices, m)
	a.record(wire.EventInboxSpliced, spliced{nextStepTarget, []message{m}})
}

// noticeQuietly is notice for a message that is not worth a turn of its own. The caller has mu.
func (a *agent) noticeQuietly(m message) {
	if a.running {
		a.notice(m)
	} else {
		a.add(m)
	}
}

// addNotices moves the notices into the history. The caller has mu.
func (a *agent) addNotices() {
	for _, m := range a.notices {
		a.add(m)
	}
	a.notices = nil
}

func (a *agent) wake() {
	if !a.running {
		a.setRunning(true)
		first := a.startTurn()
		a.working.Go(func() { a.work(first) })
	}
}

// work takes turns until the inbox is empty.
func (a *agent) work(t *turn) {
	stack.Grow()
	defer func() {
		if t != nil { // users' code, such as an HTTPClient, has ended this goroutine
			err := guard.Exited()
			a.working.Go(func() { a.work(t.next(err)) })
		}
	}()
	for t != nil {
		t = t.next(t.loop())
	}
	_ = a.flush() // the log keeps a failure for the run's own flush
}

// startTurn starts a turn, which is never stored without its prompt, or goes on with the one that the log left open. The caller has mu.
func (a *agent) startTurn() *turn {
	t := &turn{agent: a, run: a.latest()}
	if t.ctx = t.run.ctx; a.subagent != nil {
		t.run, t.ctx = a.subagent.run, a.subagent.ctx
	}
	if a.inTurn() {
		return t
	}
	a.position, a.end = position{Turn: a.Turn + 1}, wire.TurnEnd{}
	a.record(wire.EventTurnStart, a.position)
	a.startStep()
	if len(a.prompts) > 0 {
		a.task = a.seq
		a.add(a.prompts[0])
		a.prompts = a.prompts[1:]
	}
	t.addInput()
	return t
}

// next ends a turn whose loop returned err, and starts the next. If there is none, the agent
// goes idle. It is all one step, so that no message can arrive unread in between.
func (t *turn) next(err error) *turn {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.paused = t.isPause(err); !t.paused {
		t.endTurn(t.endOf(err))
		if len(t.prompts)+len(t.notices) > 0 {
			return t.startTurn()
		}
		t.setRunning(false)
	}
	t.finishIfDone()
	t.forgetFinished()
	return nil
}

// endTurn leaves a history from which any later turn can go on. The caller has mu.
func (a *agent) endTurn(end wire.TurnEnd) {
	for len(a.history.calls) > 0 {
		call := a.history.calls[0]
		if call.started {
			a.addResult(call.ID, outcome{err: errUnknownOutcome})
		} else {
			a.addResult(call.ID, outcome{err: errNotStarted})
		}
	}
	if end.Kind != completed && end.Kind != maxTokens {
		// A turn of their own would hide the failure, so they only join the history.
		a.addNotices()
	}
	a.endStep()
	a.end = end
	a.record(wire.EventTurnEnd, turnEnded{a.position, end})
}

// The kinds of a turn's end.
const (
	completed   = "completed"
	maxTokens   = "max-tokens"
	aborted     = "aborted"
	interrupted = "interrupted"
	failed      = "error"
)

var errMaxTokens = errors.New("the reply reached its cap")

// A turn is an agent's work from one prompt or notice until the model has finished.
type turn struct {
	*agent
	run *run
	ctx context.Context

	failures map[uint64]repeats // of each call that has failed in the same way, since one succeeded
	// summaryFailed keeps a turn from paying at every step for a summary that does not work.
	summaryFailed bool
	servedAs      string // the server's name for the model of the latest reply
	// fallback says which model it calls: 0 is the agent's own, and 1 the first of its Fallbacks.
	fallback int
	// onlyNewImages leaves out the images that have had a reply, since the server has refused a request with them.
	onlyNewImages bool
}

// loop takes the step that follows from the history, until none does.
func (t *turn) loop() (err error) {
	defer guard.Recover(&err)
	for err == nil {
		switch {
		case t.history.brokenOff != nil:
			return t.history.brokenOff
		case len(t.history.calls) > 0:
			err = t.runCalls()
		case t.readNotices() || t.history.awaitsReply() && !t.hasAnswered():
			err = t.reply()
		case t.owesAnswer():
			err = t.askForAnswer()
		default:
			return nil
		}
	}
	return err
}

// readNotices moves the turn's new messages into the history, and reports whether there were any.
func (t *turn) readNotices() bool {
	t.mu.Lock()
	defer t.mu.Unlock()
	if len(t.notices) == 0 {
		return false
	}
	t.startStep()
	t.addInput()
	return true
}

// addInput adds what a step has for the model beside a prompt. The caller has mu.
func (t *turn) addInput() {
	t.addNotices()
	if t.history.staleContext {
		t.add(ownMessage(contextPlugin, contextWithdrawn))
	}
	if t.subagent == nil {
		t.run.answer.given.Store(false) // it must take the new messages into account
	}
}

// stopped returns an error if the turn must take no further step.
func (t *turn) stopped() error {
	if contexts.HasEnded(t.run.Context) {
		// The Session is about to notice. It must be first, so that the run fails with its context's error.
		select {
		case <-t.ctx.Done():
		case <-t.run.released:
		}
	}
	return t.ctx.Err()
}

// endOf returns the end of a turn whose loop returned err.
func (t *turn) endOf(err error) wire.TurnEnd {
	// These end the whole run, whichever of its agents meets them.
	if isRejection(err) { // first, since a hook's error may wrap any other
		t.run.cancel(err)
	} else if limit, ok := errors.AsType[*messages.LimitError](err); ok {
		t.run.cancel(limit)
	} else if fault, ok := errors.AsType[*messages.PanicError](err); ok {
		t.run.cancel(fault)
	}
	if cause := t.run.failure(); cause != nil && err != nil {
		err = cause
	}
	end := wire.TurnEnd{Kind: failed}
	limit, isLimit := errors.AsType[*messages.LimitError](err)
	call, isCall := errors.AsType[*model.Error](err)
	switch {
	case err == nil:
		end.Kind = completed
	case isRejection(err):
		end.Error.Code, end.Error.Message = errRejected.Code, errRejected.Message
	case errors.Is(err, errMaxTokens):
		end.Kind = maxTokens
	case errors.Is(err, context.Canceled), errors.As(err, new(stopError)):
		end.Kind = aborted
	case isLimit:
		end.Error.Code, end.Error.Message = host.CodeOf(limit), limit.Error()
	case isCall:
		end.Error.Code, end.Error.Status, end.Error.Message = call.Code, call.Status, call.Message
	default:
		end.Error.Code, end.Error.Message = "PANIC", "the turn panicked" // the value may hold users' text
	}
	return end
}

package agent

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"strconv"
	"time"

	"github.com/troupe/troupe/internal/contexts"
	"github.com/troupe/troupe/internal/driver"
	"github.com/troupe/troupe/internal/model"
	"github.com/troupe/troupe/internal/submitted"
	"github.com/troupe/troupe/messages"
	"github.com/troupe/troupe/wire"
)

const (
	// storeEvery is how often a submitted run stores the text that it has streamed.
	storeEvery = 250 * time.Millisecond
	// handoverGrace is how long a model call or a handler may delay a handover. Unlike a tool, it can be repeated.
	handoverGrace = 5 * time.Second
)

// errPaused stops an agent in the middle of its turn, which a later attempt goes on with.
var errPaused = errors.New("the run has paused")

// A stopError is why a submitted run was told to end. It hides its cause from those who look for the end of a context.
type stopError struct{ cause error }

func (e stopError) Error() string { return e.cause.Error() }

// An attempt is one host's work on a submitted run: from its lock until it has ended or paused.
type attempt struct {
	*submitted.Attempt
	inbox string // the revision that has been copied to the log; it belongs to whoever reads the inbox

	// These are set when it begins.
	began  time.Time
	before submitted.Progress
	// repeatable ends when the calls that can be repeated must make way for a handover.
	repeatable context.Context
	watched    chan struct{} // closes when watchAttempt has returned

	// These belong to the conversation's mu.
	stored *submitted.Run
	asks   []submitted.Ask
	over   bool
	err    error // what the actors are told once it is over
}

// begin starts the run's first attempt, or goes on from its log. The caller has mu.
func (r *run) begin(prompt message) {
	c, at := r.conversation, r.attempt
	at.stored = c.submitted.Current()
	isFirst := at.stored == nil
	if isFirst {
		at.stored = c.submitted.Next()
		c.root.closeLeftovers()
	}
	at.began, at.before, at.watched = time.Now(), at.stored.Progress, make(chan struct{})
	r.meter.Report(wire.Usage{}, at.before.Usage)
	r.steps.Store(at.before.Steps)
	if value := at.before.Value; value != nil {
		at.Value.Store(&value)
		r.answer.given.Store(true)
	}
	r.subagentsStarted = len(c.restored)
	if err := r.meter.OverBudget(); err != nil {
		r.cancel(err)
	}
	var cutShort context.CancelFunc
	at.repeatable, cutShort = context.WithCancel(r.ctx)
	c.working.Go(func() { r.watchAttempt(cutShort) })

	c.recordRun(submitted.Record{Type: submitted.Started, Run: at.Job.ID})
	if isFirst {
		c.root.prompt(prompt)
		for _, steering := range at.stored.Steering {
			c.root.notice(userMessage(textBlock(steering.Text)))
		}
		return
	}
	prompt.Content = nil // the history has it, and the actors need only its receipt
	c.root.emit(wire.EventInboxSpliced, spliced{nextTurnTarget, []message{prompt}})
	r.resume(c.root)
}

// resume has an agent that was read from the log go on, with its background subagents. The caller has mu.
func (r *run) resume(a *agent) {
	a.retract()
	var background []*agent
	for _, child := range a.restored {
		if origin := child.origin; origin.Parent == a.id && origin.Background && !child.reported {
			a.adopt(r, child, a.roleIn(r), nil)
			background = append(background, child)
		}
	}
	if a.inTurn() || len(a.notices) > 0 {
		a.wake()
	} else if len(background) == 0 {
		a.finishIfDone()
	}
	for _, child := range background { // after it has them all, or the first to finish would finish it too
		r.resume(child)
	}
}

// retract takes back the text of a reply that an earlier attempt did not finish. The caller has mu.
func (a *agent) retract() {
	if a.streamed {
		a.streamed = false
		a.record(wire.EventRetry, retried{position: a.position, Provider: wire.HostedProvider, Retry: 1, Failure: &model.Error{
			Code: messages.CodeStreamClosed, Message: "the reply's host has stopped",
		}})
	}
}

// watchAttempt does what a submitted run needs beside its agents' steps, until it is over.
func (r *run) watchAttempt(cutShort context.CancelFunc) {
	c, at := r.conversation, r.attempt
	defer close(at.watched)
	defer cutShort()
	if limit := time.Duration(at.stored.TimeLimitMS) * time.Millisecond; limit > 0 {
		defer time.AfterFunc(limit-at.before.Worked(), func() {
			r.cancel(stopError{fmt.Errorf("the run's time limit of %v has passed: %w", limit, context.DeadlineExceeded)})
		}).Stop()
	}
	ticker := time.NewTicker(storeEvery)
	defer ticker.Stop()
	for handover, unread := at.Serving.Done(), false; ; {
		select {
		case <-r.ctx.Done():
			return
		case <-handover:
			handover = nil
			defer time.AfterFunc(handoverGrace, cutShort).Stop()
		case <-at.InboxChanged:
			unread = true
		case <-ticker.C:
		}
		if unread {
			unread = r.readInbox(r.ctx) != nil
		}
		if c.flush() != nil {
			r.cancel(nil) // another host has the run, or will have
		}
	}
}

// mustPause reports whether the run is to take no further step on this host.
func (r *run) mustPause() bool { return r.attempt != nil && r.attempt.Serving.Err() != nil }

// isPause reports whether an error leaves the turn to a later attempt.
func (t *turn) isPause(err error) bool {
	at := t.run.attempt
	if at == nil || err == nil || t.run.failure() != nil {
		return false
	}
	return errors.Is(err, errPaused) || errors.Is(err, context.Canceled) && at.repeatable.Err() != nil
}

// repeatableContext returns the context for a model call or a person's handler.
func (t *turn) repeatableContext() (context.Context, context.CancelFunc) {
	if t.run.attempt == nil {
		return t.ctx, func() {}
	}
	return contexts.Until(t.ctx, t.run.attempt.repeatable)
}

// noteProgress records the run's usage and its typed answer, if either has changed. The caller has mu.
func (r *run) noteProgress(always bool) {
	at := r.attempt
	progress := submitted.Progress{Usage: r.meter.Total().Plus(r.meter.Nested()), Steps: r.steps.Load()}
	if r.answer.given.Load() {
		progress.Value = *at.Value.Load()
	}
	if at.over || !always && progress.Usage == at.stored.Usage && bytes.Equal(progress.Value, at.stored.Value) {
		return
	}
	progress.WorkedMS = (at.before.Worked() + time.Since(at.began)).Milliseconds()
	r.conversation.recordRun(submitted.Record{Type: submitted.Progressed, Run: at.Job.ID, Progress: &progress})
}

// endAttempt ends the attempt, once no agent is working. Some may have paused. The caller has mu.
func (r *run) endAttempt(paused bool) {
	c, at := r.conversation, r.attempt
	if at.over {
		return
	}
	r.noteProgress(true)
	at.over, at.err = true, r.failure()
	if stop, ok := errors.AsType[stopError](at.err); ok {
		at.err = stop.cause
	}
	switch {
	case at.err != nil:
		c.endRun(at.stored, r.root.request.Model, nil, at.err)
	case paused:
		c.recordRun(submitted.Record{Type: submitted.Paused, Run: at.Job.ID, Asks: at.asks, HandedOver: r.mustPause()})
		if at.err = fmt.Errorf("the run was left to another host: %w", messages.ErrClosed); at.stored.IsSuspended() {
			at.err = at.stored.Suspension(c.id)
		}
	default:
		if at.err = r.agent.Err(c.root.end, r.meter); at.err == nil {
			at.err = driver.TurnError(c.root.end)
		}
		if at.err == nil && r.Answer != nil && at.Value.Load() == nil {
			at.err = &messages.TurnError{Kind: failed, Code: messages.CodeInvalidAnswer, Message: "the run ended without a value"}
		}
		c.endRun(at.stored, r.root.request.Model, at.Value.Load(), at.err)
	}
	c.stale = paused
	c.root.setRunning(false)
	r.cancel(nil)
}

// nameCalls makes the ids of a reply's calls unique within a submitted run, so
// that a decision on one can never be taken for another's. The caller has mu.
func (c *conversation) nameCalls(content []model.Block) {
	if c.submitted.Current() == nil {
		return
	}
	for i := range content {
		if call := &content[i]; isCall(*call) {
			for given, n := call.ID, len(c.callIDs); c.callIDs[call.ID]; n++ {
				call.ID = given + "-" + strconv.Itoa(n)
			}
			c.callIDs[call.ID] = true
		}
	}
}

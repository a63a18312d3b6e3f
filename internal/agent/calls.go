package agent

import (
	"context"
	"errors"
	"fmt"
	"hash/maphash"
	"slices"
	"time"

	"github.com/troupe/troupe/internal/guard"
	"github.com/troupe/troupe/internal/model"
	"github.com/troupe/troupe/internal/stack"
	builtin "github.com/troupe/troupe/internal/tool"
	"github.com/troupe/troupe/messages"
	"github.com/troupe/troupe/wire"
)

const (
	// toolGrace is how long a turn that is stopped waits for the real results of the calls that are under way.
	toolGrace = 10 * time.Second
	// maxOverlap bounds the calls of one reply that run at once.
	maxOverlap = 10
	// maxResults bounds the bytes of one reply's results, at about the largest context window.
	maxResults = 4 << 20

	// A call that keeps failing in the same way gets a warning, and then ends the turn.
	warnAtRepeats, maxRepeats = 3, 8
)

// What the model is told of a call that has no result of its own.
var (
	errNotStarted     = errors.New("the run ended before this call started, so it had no effect")
	errUnknownOutcome = errors.New("outcome unknown: the run ended while this call was under way. It may have had its effect, so check before you repeat it")
	errHostStopped    = errors.New("outcome unknown: the program stopped while this call was under way. It may have had its effect, so check before you repeat it")
	errTooMuchOutput  = fmt.Errorf("not run: the earlier calls of this reply have returned over %d MiB of text or %d MiB of images", maxResults>>20, model.MaxImageBytes>>20)
)

// An outcome is how a call ended.
type outcome struct {
	text   string
	images []model.Block
	err    error
}

// size returns its share of maxResults.
func (o outcome) size() int {
	_, imageBytes := model.Images(o.images)
	size := len(o.text) + imageBytes/(model.MaxImageBytes/maxResults)
	if o.err != nil {
		size += len(o.err.Error())
	}
	return size
}

// A call is one that has been started or refused.
type call struct {
	model.Block
	tool *tool // nil if it was refused
	done chan outcome
}

// runCalls runs the last reply's calls, and adds their results in order. Only neighbours that allow it overlap.
func (t *turn) runCalls() error {
	for returned := 0; len(t.history.calls) > 0; {
		group := slices.Clone(t.history.calls[:t.overlapping()])
		started := make(chan call, len(group))
		var notStarted, err error
		start := func(returned int) {
			defer close(started)
			notStarted = t.startCalls(group, returned, started)
		}
		if len(group) == 1 {
			start(returned)
		} else {
			go start(returned) // so that a result is stored while a later call waits for its approval
		}
		var graceEnds time.Time // one for the whole group
		for c := range started {
			result := t.await(c, &graceEnds)
			if errors.Is(result.err, errPaused) || errors.Is(result.err, errUnknownOutcome) && t.isPause(t.ctx.Err()) {
				t.history.calls[t.history.findCall(c.ID)].started = true
				err = errors.Join(err, errPaused) // the next attempt knows whether it can be repeated
				continue
			}
			returned += result.size()
			err = errors.Join(err, t.finishCall(c, result))
			if c.ID != group[len(group)-1].ID {
				_ = t.flush() // before a wait; the next checkpoint reports a failure
			}
		}
		if err = errors.Join(notStarted, err); errors.Is(err, errPaused) {
			t.askAhead()
		}
		if err != nil {
			return err
		}
	}
	return t.stopped()
}

// startCalls starts calls in order, until one of them gives an error. It leaves the history alone.
func (t *turn) startCalls(group []pendingCall, returned int, started chan<- call) (err error) {
	defer guard.Recover(&err)
	for _, pending := range group {
		c, err := t.startCall(pending, returned)
		if err != nil {
			return err
		}
		started <- c
	}
	return nil
}

// overlapping returns how many of the pending calls run next.
func (t *turn) overlapping() (n int) {
	for _, pending := range t.history.calls[:min(maxOverlap, len(t.history.calls))] {
		if found := t.findTool(pending.Name); found == nil || !found.overlaps {
			break
		}
		n++
	}
	return max(1, n)
}

// startCall runs a call on a goroutine of its own, or refuses it. An error means that the turn must end.
func (t *turn) startCall(pending pendingCall, returned int) (call, error) {
	c := call{Block: pending.Block, done: make(chan outcome, 1)}
	if t.run.mustPause() {
		return c, errPaused
	}
	t.mu.Lock()
	event := t.emit(wire.EventToolCall, called{t.position, wire.ToolCall{ID: c.ID, Name: c.Name, Arguments: c.Arguments}})
	t.mu.Unlock()

	found := t.findTool(c.Name)
	var refusal error
	switch {
	case pending.started && (found == nil || !found.idempotent):
		refusal = errHostStopped
	case pending.started: // so it was approved then
	case t.hasAnswered():
		refusal = errors.New("the answer has been given")
	case found == nil:
		refusal = fmt.Errorf("unknown tool %q", c.Name)
	case t.role().spec.ToolChoice == messages.ToolChoiceNone: // which some servers ignore
		refusal = errors.New("no tool may be called, so reply in text")
	case returned > maxResults:
		refusal = errTooMuchOutput
	default:
		var err error
		if refusal, err = t.approve(c.Block); err != nil {
			return c, err
		}
	}
	if err := t.stopped(); err != nil {
		return c, err
	}
	if refusal != nil {
		c.done <- outcome{err: refusal}
		return c, nil
	}

	// The call is stored before it starts, so that no crash can make it happen twice.
	t.mu.Lock()
	t.store(event)
	t.mu.Unlock()
	if err := t.checkpoint(); err != nil {
		return c, err
	}
	c.tool = found
	go deliver(c.done, func() outcome {
		result := t.runTool(found, pending)
		t.failIfPanic(result.err) // now, since the turn may be waiting for an earlier call
		return result
	})
	return c, nil
}

// failIfPanic fails the run if a call has panicked, and reports whether it has.
func (t *turn) failIfPanic(err error) bool {
	fault, ok := errors.AsType[*messages.PanicError](err)
	if ok && t.stopped() == nil {
		t.run.cancel(fault)
	}
	return ok
}

// deliver sends the outcome of f, however f ends.
func deliver(done chan<- outcome, f func() outcome) {
	stack.Grow()
	result := outcome{err: errors.New("its goroutine exited")}
	defer func() { done <- result }()
	defer guard.Recover(&result.err)
	result = f()
}

// await returns a call's outcome. One that is stopped may still have had its effect, so its real result is worth a wait.
func (t *turn) await(c call, graceEnds *time.Time) (result outcome) {
	select {
	case result = <-c.done:
	case <-t.ctx.Done():
		if graceEnds.IsZero() {
			*graceEnds = time.Now().Add(toolGrace)
		}
		select {
		case result = <-c.done:
		case <-time.After(time.Until(*graceEnds)):
			if len(c.done) == 0 {
				return outcome{err: errUnknownOutcome}
			}
			result = <-c.done
		}
	}
	if t.failIfPanic(result.err) {
		return outcome{err: errUnknownOutcome}
	}
	if c.tool != nil && result.err != nil && !errors.Is(result.err, builtin.ErrExitStatus) && t.stopped() != nil {
		result.err = fmt.Errorf("%w. It returned: %w", errUnknownOutcome, result.err)
	}
	return result
}

var failureSeed = maphash.MakeSeed()

// finishCall adds a call's result. An error means that the turn must end.
func (t *turn) finishCall(c call, result outcome) (err error) {
	if c.tool != nil && c.Name == wire.AnswerTool {
		err = t.countAnswer(result.err)
	} else if times := t.countFailure(c, result); times >= maxRepeats {
		err = &model.Error{Code: messages.CodeLoop, Message: fmt.Sprintf("the model made the same failing call of %s %d times", c.Name, times)}
	} else if times >= warnAtRepeats {
		result.text += fmt.Sprintf("\n[This call has now failed in the same way %d times. Try something else, or tell the user. After %d the run ends.]", times, maxRepeats)
	}
	if errors.Is(result.err, builtin.ErrExitStatus) {
		result.err = nil // the tool has worked, and its text has the status
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	t.addResult(c.ID, result)
	return err
}

// repeats counts the replies in which a call has failed in the same way.
type repeats struct{ count, lastStep int }

// countFailure returns in how many replies a call has had this outcome since any call succeeded.
// Those of one reply count once, since the model has not seen the first of them fail.
func (t *turn) countFailure(c call, result outcome) int {
	if result.err == nil {
		t.failures = nil
		return 0
	}
	if t.failures == nil {
		t.failures = map[uint64]repeats{}
	}
	key := maphash.Comparable(failureSeed, [...]string{c.Name, c.Arguments, result.text, result.err.Error()})
	if earlier := t.failures[key]; earlier.lastStep != t.Step {
		t.failures[key] = repeats{earlier.count + 1, t.Step}
	}
	return t.failures[key].count
}

// addResult adds the result of a call. If it failed, the text follows the error. The caller has mu.
func (a *agent) addResult(callID string, result outcome) {
	if result.err != nil {
		result.text = "Error: " + result.err.Error() + result.text
	}
	m := resultMessage(callID, result.err != nil, append([]model.Block{textBlock(result.text)}, result.images...)...)
	m.Source.Sender = a.startedBy[callID]
	delete(a.startedBy, callID)
	a.add(m)
}

func resultMessage(callID string, isError bool, content ...model.Block) message {
	result := model.Block{Type: model.BlockToolResult, ToolCallID: callID, Content: content, IsError: isError}
	return newMessage(roleUser, source{Kind: "tool", CallID: callID}, result)
}

// withDeadline returns the context of a handler: the turn's, with the caller's deadline while the run lasts.
func (t *turn) withDeadline() (context.Context, context.CancelFunc) {
	if deadline, ok := t.run.Context.Deadline(); ok && !t.run.isReleased() {
		return context.WithDeadline(t.ctx, deadline)
	}
	return context.WithCancel(t.ctx)
}

package submitted

import (
	"bytes"
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"time"

	"github.com/troupe/troupe/internal/contexts"
	"github.com/troupe/troupe/internal/sessionlog"
	"github.com/troupe/troupe/messages"
	"github.com/troupe/troupe/store"
)

// retryFor is how long a store that fails is asked again. It outlasts a database's restart.
const retryFor = 15 * time.Second

// ErrCancelled is the error of a run that was cancelled.
var ErrCancelled = fmt.Errorf("the run was cancelled: %w", context.Canceled)

// Submit stores a run, unless the conversation has one with that id already.
func (h *Host) Submit(ctx context.Context, sessionID, runID string, submission *Submission, mustResume bool) error {
	if h.serving.Err() != nil {
		return messages.NotSent(messages.ErrClosed)
	}
	v := h.view(sessionID)
	defer h.release(v)
	if mustResume {
		if err := v.refresh(ctx); err != nil {
			return messages.NotSent(err)
		}
		if v.cursor.Size() == 0 && v.next() == "" {
			return messages.NotSent(fmt.Errorf("%w: %s has no log", messages.ErrSessionLost, sessionID))
		}
	}
	// The request goes first, since a look before it could not see one that is sent at the same time.
	if err := h.send(ctx, v, Record{Type: Submitted, Run: runID, Submission: submission}); err != nil {
		return err
	}
	run, err := v.run(runID)
	if err == nil && (run.Tenant != submission.Tenant || !sameJSON(run.Content, submission.Content)) {
		err = fmt.Errorf("%w: %s has a run %q with another prompt or tenant", messages.ErrInvalid, sessionID, runID)
	}
	return err
}

func sameJSON(a, b any) bool {
	first, _ := json.Marshal(a) // both have been encoded before
	second, _ := json.Marshal(b)
	return bytes.Equal(first, second)
}

// post adds a record to a conversation's inbox.
func (h *Host) post(ctx context.Context, id string, record Record) error {
	line, err := json.Marshal(request{record.Type, record})
	if err != nil {
		return fmt.Errorf("%w: %w", messages.ErrInvalid, err)
	}
	return storeError(ctx, sessionlog.Retry(ctx, retryFor, func() error { return h.opts.Queue.Send(ctx, id, append(line, '\n')) }))
}

// send stores a request, brings v up to date, and has this host look at the conversation if it needs one.
func (h *Host) send(ctx context.Context, v *view, record Record) error {
	if err := h.post(ctx, v.id, record); err != nil {
		return err
	}
	if err := v.refresh(ctx); err != nil {
		return err
	}
	next, _ := v.run(v.next())
	if next != nil && (v.isSuspended(next) || next.Cancelled || v.request(Cancelled, next.ID, nil) != nil) {
		next = nil // it needs no agent
	}
	if record.Type == Submitted && h.opts.Capacity > 0 && next != nil && (next.ID != record.Run || next.Unclosed > 0) {
		// A host is ahead of this one, and reads the inbox before it leaves. If it has died, a claim finds the run.
		h.Start()
		return nil
	}
	h.visit(v.id, next.Job())
	return nil
}

// find refreshes a view, and returns one of its runs.
func (h *Host) find(ctx context.Context, v *view, runID string) (*Run, error) {
	if h.life.Err() != nil {
		return nil, messages.ErrClosed
	}
	if err := v.refresh(ctx); err != nil {
		return nil, err
	}
	return v.run(runID)
}

// Cancel stores that a run is to end, unless it has.
func (h *Host) Cancel(ctx context.Context, sessionID, runID string) error {
	v := h.view(sessionID)
	defer h.release(v)
	run, err := h.find(ctx, v, runID)
	if err != nil || run.Outcome != nil {
		return err
	}
	return h.send(ctx, v, Record{Type: Cancelled, Run: runID})
}

// Decide stores a decision. Repeating the one that holds is no error.
// While a handler may still decide, it waits until the log says which of them was first.
func (h *Host) Decide(ctx context.Context, sessionID, runID string, decision *Decision) error {
	v := h.view(sessionID)
	defer h.release(v)
	run, err := h.find(ctx, v, runID)
	if err != nil {
		return err
	}
	subject := decision.Subject
	if !run.WasAsked(subject) {
		return fmt.Errorf("%w: the run %q does not wait for that about a call %q", messages.ErrInvalid, runID, subject.CallID)
	}
	if v.decision(run, subject) == nil && run.Outcome == nil {
		if err := h.send(ctx, v, Record{Type: Decided, Run: runID, Decision: decision}); err != nil {
			return err
		}
	}
	check := func() (done bool, err error) {
		run, err := v.run(runID)
		if err != nil {
			return true, err
		}
		switch holds := v.decision(run, subject); {
		case holds == nil:
			return run.Outcome != nil, fmt.Errorf("%w: the run %q has ended", messages.ErrNoRun, runID)
		case holds.Allow != decision.Allow || !sameJSON(holds.Answers, decision.Answers):
			return true, fmt.Errorf("%w: the call %q has been decided otherwise", messages.ErrInvalid, subject.CallID)
		}
		return true, nil
	}
	if done, err := check(); done {
		return err
	}
	return h.await(ctx, v, everyPoll, check)
}

// Steer adds a message to the run whose turn it is, and waits until that has accepted it.
func (h *Host) Steer(ctx context.Context, sessionID, text string) error {
	if h.life.Err() != nil {
		return messages.ErrNoRun
	}
	v := h.view(sessionID)
	defer h.release(v)
	if err := v.refresh(ctx); err != nil {
		return messages.NotSent(err)
	}
	runID, steering := v.next(), Steering{ID: rand.Text(), Text: text}
	if runID == "" {
		return messages.ErrNoRun
	}
	if err := h.send(ctx, v, Record{Type: Steered, Run: runID, Steering: &steering}); err != nil {
		return err
	}
	return h.await(ctx, v, everyPoll, func() (bool, error) {
		run, err := v.run(runID)
		switch {
		case err == nil && run.hasSteering(steering):
			return true, nil
		case err != nil || run.Outcome != nil:
			return true, messages.ErrNoRun
		}
		return false, nil
	})
}

// Wait waits until a run has ended, or is suspended.
func (h *Host) Wait(ctx context.Context, sessionID, runID string) (result *messages.Result, err error) {
	v := h.view(sessionID)
	defer h.release(v)
	err = h.await(ctx, v, forOutcome, func() (done bool, err error) {
		run, err := v.run(runID)
		if err == nil && (run.Outcome != nil || v.isSuspended(run)) {
			result, err = run.Result(sessionID)
		}
		return result != nil || err != nil, err
	})
	return result, err
}

// await brings v up to date and calls check, now and after each change, until that is done.
func (h *Host) await(caller context.Context, v *view, pace pace, check func() (done bool, err error)) error {
	ctx, cancel := contexts.Until(caller, h.life)
	defer cancel()
	changed, stop := h.watch(v.id, pace)
	defer stop()
	for h.life.Err() == nil {
		if err := v.refresh(ctx); ctx.Err() != nil {
			break
		} else if err != nil {
			return err
		}
		if done, err := check(); done {
			return err
		}
		select {
		case <-changed:
		case <-ctx.Done():
		}
	}
	if caller.Err() != nil {
		return caller.Err()
	}
	return messages.ErrClosed
}

// Suspended returns what the suspended runs of a page of conversations wait for.
func (h *Host) Suspended(ctx context.Context, cursor string, limit int) (page []*messages.SuspendedError, next string, err error) {
	ids, next, err := h.opts.Queue.Suspended(ctx, cursor, limit)
	if errors.Is(err, store.ErrBadCursor) {
		return nil, "", fmt.Errorf("%w: %w", messages.ErrInvalid, err)
	} else if err != nil {
		return nil, "", storeError(ctx, err)
	}
	for _, id := range ids {
		v := &view{queue: h.opts.Queue, id: id}
		if err := v.refresh(ctx); err != nil && !errors.Is(err, store.ErrDamaged) {
			return nil, "", err
		}
		if run := v.runs.Current(); run != nil && v.isSuspended(run) {
			page = append(page, run.Suspension(id))
		}
	}
	return page, next, nil
}

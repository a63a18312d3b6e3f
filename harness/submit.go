package harness

import (
	"context"
	"errors"
	"fmt"
	"iter"
	"maps"
	"time"
	"unicode/utf8"

	"github.com/troupe/troupe/internal/sessionlog"
	"github.com/troupe/troupe/internal/submitted"
	"github.com/troupe/troupe/internal/tool"
	"github.com/troupe/troupe/messages"
	"github.com/troupe/troupe/wire"
)

const (
	maxRunID    = 240
	maxMetadata = 64 << 10
)

// RunInfo says which submitted run it is, and whose. It is [messages.RunInfo].
//
//	SessionID, RunID, Tenant string
//	Metadata                 map[string]string // from WithMetadata
type RunInfo = messages.RunInfo

// A SuspendedError means that a submitted run waits for a person. It is [messages.SuspendedError].
//
//	RunInfo
//	Approvals []Approval  // each for [RunHandle.Decide]
//	Questions []Questions // each for [RunHandle.Answer]
type SuspendedError = messages.SuspendedError

// Questions are what an agent asks in one call. It is [messages.Questions].
//
//	SessionID, CallID string
//	Questions         []Question
type Questions = messages.Questions

// WithMetadata stores names and values, of up to 64 KiB in all, with a submitted run. Config.AgentFor gets them.
func WithMetadata(metadata map[string]string) RunOption {
	metadata = maps.Clone(metadata)
	return func(o *runOptions) { o.metadata = metadata }
}

// WithTimeLimit ends the run with context.DeadlineExceeded after limit. For a
// submitted run, only the time in which a host works on it counts.
func WithTimeLimit(limit time.Duration) RunOption {
	return func(o *runOptions) {
		if o.timeLimit = limit; limit <= 0 {
			o.err = errors.Join(o.err, errors.New("the time limit is not positive"))
		}
	}
}

// Submit stores prompt as a run of the conversation, and returns. The run then belongs to the
// store: any started Harness with Config.AgentFor works on it, and goes on with it if another dies.
//
// runID is the caller's, of up to 240 bytes. The same id gives the same run, at any time and on any replica,
// so Submit may be repeated after any error. With another prompt or tenant it gives [ErrInvalid].
//
// It takes the options that can be stored: [WithBlocks], [WithTenant], [WithMetadata],
// [WithTokenBudget], [WithTimeLimit], [WithSchema], [WithWorkingDir] and [MustResume].
func (s *Session) Submit(ctx context.Context, runID, prompt string, opts ...RunOption) (*RunHandle, error) {
	run := s.Attach(runID)
	host, err := run.host()
	if err != nil {
		return nil, messages.NotSent(err)
	}
	o, err := newRunOptions(s.id, prompt, opts)
	if err != nil {
		return nil, err
	}
	if outer := outerRunOf(ctx); outer != nil && o.Tenant == "" {
		o.Tenant = outer.options.Tenant
	}
	submission, err := s.runner.local.submission(o)
	if err != nil {
		return nil, messages.NotSent(err)
	}
	if err := host.Submit(ctx, s.id, runID, submission, o.MustResume || s.answered.Load()); err != nil {
		return nil, err
	}
	return run, nil
}

// submission returns what is stored of a run, or why it cannot be.
func (h *Harness) submission(o *runOptions) (*submitted.Submission, error) {
	err := o.CheckWithin(h.limits.FrameBytes)
	if err != nil {
		return nil, err
	}
	metadataSize, isText := 0, utf8.ValidString(o.Tenant) && utf8.ValidString(o.Dir)
	for name, value := range o.metadata {
		metadataSize += len(name) + len(value)
		isText = isText && utf8.ValidString(name) && utf8.ValidString(value)
	}
	switch {
	case h.config.AgentFor == nil:
		err = errors.New("a submitted run needs Config.AgentFor")
	case o.agent != nil:
		err = errors.New("a submitted run takes no WithAgent: its agent comes from Config.AgentFor")
	case o.observers != nil:
		err = errors.New("a submitted run takes no WithObserver: use RunHandle.Updates")
	case o.FirstIdle:
		err = errors.New("a submitted run takes no UntilFirstIdle")
	case o.Home != "":
		err = errors.New("a submitted run takes no WithHome")
	case !isText:
		err = errors.New("the tenant, the working directory or the metadata is not UTF-8")
	case metadataSize > maxMetadata:
		err = &LimitError{Limit: "the size of the metadata", Max: maxMetadata}
	}
	if err != nil {
		return nil, fmt.Errorf("%w: %w", ErrInvalid, err)
	}
	submission := &submitted.Submission{
		Content: o.Content, Tenant: o.Tenant, Metadata: o.metadata, Dir: o.Dir, TokenBudget: o.TokenBudget,
		TimeLimitMS: (o.timeLimit + time.Millisecond - 1).Milliseconds(),
	}
	if o.answer != nil {
		submission.Schema = o.answer.schema.JSON
	}
	return submission, nil
}

// Attach returns a handle on a submitted run, from any replica. If there is none, its methods give [ErrUnknownRun].
func (s *Session) Attach(runID string) *RunHandle { return &RunHandle{session: s, id: runID} }

// A RunHandle is a submitted run. It holds nothing, and is safe for concurrent use.
// The end of a method's context ends only that call, and not the run.
type RunHandle struct {
	session *Session
	id      string
}

// ID returns the run's id.
func (r *RunHandle) ID() string { return r.id }

func (r *RunHandle) host() (*submitted.Host, error) {
	host, err := r.session.runner.submittedRuns()
	if err != nil {
		return nil, err
	}
	if err := wire.CheckSessionID(r.session.id); err != nil {
		return nil, fmt.Errorf("%w: %w", ErrInvalid, err)
	}
	if r.id == "" || len(r.id) > maxRunID || !utf8.ValidString(r.id) {
		return nil, fmt.Errorf("%w: a run's id is 1 to %d bytes of UTF-8", ErrInvalid, maxRunID)
	}
	return host, nil
}

// hostToWaitOn is host for a call that waits for the run, which its own tools cannot do.
func (r *RunHandle) hostToWaitOn(ctx context.Context) (*submitted.Host, error) {
	if err := r.session.runner.checkOuterRuns(ctx, r.session.id); err != nil {
		return nil, err
	}
	return r.host()
}

// Wait returns the run's Result and error once it has ended, or a [*SuspendedError] while it waits for
// a person. They stay until the conversation is deleted. The Result has no events: see [RunHandle.Updates].
func (r *RunHandle) Wait(ctx context.Context) (*Result, error) {
	host, err := r.hostToWaitOn(ctx)
	if err != nil {
		return nil, err
	}
	result, err := host.Wait(ctx, r.session.id, r.id)
	return (*Result)(result), err
}

// Updates yields the run's steps whose Seq is above after, first those that are stored and then as they come.
// The last has what Wait returns. If that is a [*SuspendedError], going on from its Seq waits for the run to go on.
func (r *RunHandle) Updates(ctx context.Context, after int64) iter.Seq2[Update, error] {
	return func(yield func(Update, error) bool) {
		host, err := r.hostToWaitOn(ctx)
		if err != nil {
			yield(Update{Seq: after}, err)
			return
		}
		updates := updater{root: r.session.id}
		for step, err := range host.Steps(ctx, r.session.id, r.id, after) {
			update := updates.next(step.Notification) // also of earlier steps, since a retraction counts their text
			update.Seq, update.Result = max(step.Seq, after), (*Result)(step.Result)
			if isNew, failed := step.Seq > after, step.Seq == 0; (isNew || failed) && !yield(update, err) {
				return
			}
			after = update.Seq
		}
	}
}

// Cancel stores that the run is to end, with context.Canceled. It does nothing to one that has ended.
func (r *RunHandle) Cancel(ctx context.Context) error {
	host, err := r.host()
	if err != nil {
		return err
	}
	return host.Cancel(ctx, r.session.id, r.id)
}

// Decide stores whether a call that the run waits for may run, and the run goes on. The model is told the reason for a refusal.
// The first decision holds: repeating it is no error, and the opposite one gives [ErrInvalid].
// If the run has ended without one, the error is [ErrNoRun].
func (r *RunHandle) Decide(ctx context.Context, callID string, allow bool, reason string) error {
	return r.decide(ctx, &submitted.Decision{Subject: submitted.Subject{CallID: callID}, Allow: allow, Reason: tool.Clip(reason)})
}

// Answer is Decide for the questions of a call. With no answers, the model is told that there are none.
func (r *RunHandle) Answer(ctx context.Context, callID string, answers []Answer) error {
	return r.decide(ctx, &submitted.Decision{Subject: submitted.Subject{CallID: callID, IsQuestion: true}, Answers: messages.ListAnswers(answers)})
}

func (r *RunHandle) decide(ctx context.Context, decision *submitted.Decision) error {
	host, err := r.host()
	if err != nil {
		return err
	}
	return host.Decide(ctx, r.session.id, r.id, decision)
}

// Suspended returns a page of up to limit suspended runs, and what each waits for.
// The first page's cursor is empty, and so is next after the last page.
func (h *Harness) Suspended(ctx context.Context, cursor string, limit int) (page []*SuspendedError, next string, err error) {
	host, err := h.submittedRuns()
	if err != nil {
		return nil, "", err
	}
	if err := sessionlog.Check("", messages.StoreRequest{Op: messages.OpList, Limit: limit}); err != nil {
		return nil, "", err
	}
	return host.Suspended(ctx, cursor, limit)
}

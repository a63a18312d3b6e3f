package batch

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync/atomic"
	"time"

	"github.com/cenkalti/backoff/v5"

	"github.com/troupe/troupe/cmd/troupe/internal/jobs"
	"github.com/troupe/troupe/harness"
	"github.com/troupe/troupe/messages"
	"github.com/troupe/troupe/wire"
)

// haltGrace is how long a job that is answering may go on once the batch has
// halted, since its model call is paid for. Any other job is cancelled at once.
const haltGrace = 2 * time.Second

// ErrNoTranscript is why a Batch has stopped if it could not write a transcript.
var ErrNoTranscript = errors.New("a transcript cannot be saved")

type runFunc func(context.Context, string, ...harness.RunOption) (*harness.Result, error)

// A job is a jobs.Job on its way through its attempts.
type job struct {
	jobs.Job
	batch     *Batch
	workspace *workspace
	send      runFunc
	price     *Price
	began     time.Time

	row        Row
	transcript *transcript
	steps      int
	answering  atomic.Bool // its agent's model call is under way, or has given what may be the answer

	// These change only under Batch.mu, and only on the job's goroutine.
	started time.Time                 // zero while it waits for a cluster's node
	usage   Usage                     // of all attempts so far
	waits   map[string]wire.ModelWait // by session
}

func newJob(b *Batch, spec jobs.Job, place *workspace, send runFunc) *job {
	return &job{
		Job: spec, batch: b, workspace: place, send: send, price: b.Prices[spec.Model], began: time.Now(),
		row:   Row{ID: spec.ID, Repeat: spec.Repeat, Workspace: spec.Workspace, Input: spec.Input, Settings: b.Settings.of(spec), JobHash: spec.Hash()},
		waits: map[string]wire.ModelWait{},
	}
}

// run fills in the row. It reports false if the batch stopped before the prompt was sent, so that the job has none.
func (j *job) run(ctx context.Context) bool {
	b := j.batch
	unsaved := func(err error) {
		if err != nil {
			b.halt(fmt.Errorf("%w: %w", ErrNoTranscript, err))
		}
	}
	file, err := b.Results.Create(j.ID.String(), transcriptExtension)
	if unsaved(err); err != nil {
		return false
	}
	defer func() { unsaved(file.Close()) }()
	j.transcript, j.row.Transcript = &transcript{to: file, price: j.price, report: unsaved}, file.Path()

	b.start(j)
	result, err := j.attempt(ctx)
	unsent := errors.Is(err, harness.ErrNotSent)
	withdrawn := unsent && b.stopping(ctx)
	for delays := backoff.NewExponentialBackOff(); j.mayRetry(err) && j.pause(ctx, delays.NextBackOff()); {
		j.workspace.close()
		result, err = j.attempt(ctx)
		unsent = unsent && errors.Is(err, harness.ErrNotSent)
	}

	outcome := NewOutcome(result, err, j.began)
	outcome.Usage, outcome.Cost, outcome.Steps, outcome.NotSent = j.usage, j.price.Cost(j.usage), j.steps, unsent
	j.row.Outcome = outcome
	b.finish(j, err)
	if withdrawn {
		j.transcript.write(Entry{Type: EntryWithdrawn})
	}
	return !withdrawn
}

// finalKinds are the errors that another attempt would only repeat.
var finalKinds = []string{"auth", "no_balance", "limit", "invalid", "unsupported", "context_overflow", "content_filtered", "session_lost"}

func (j *job) mayRetry(err error) bool {
	switch b := j.batch; {
	case err == nil, j.row.Attempts > b.Retries, slices.Contains(finalKinds, errorKind(err)):
		return false
	case b.JobTokens > 0 && j.usage.Total() >= b.JobTokens:
		return false
	}
	return j.Session == "" || errors.Is(err, harness.ErrNotSent) // or else the conversation would have the turn twice
}

// pause waits for delay, and reports whether jobs may still start.
func (j *job) pause(ctx context.Context, delay time.Duration) bool {
	select {
	case <-time.After(delay):
	case <-j.batch.draining.Done():
	case <-j.batch.halted.Done():
	case <-ctx.Done():
	}
	return !j.batch.stopping(ctx)
}

// attempt takes the job once through its setup, its run, its patch and its check.
func (j *job) attempt(ctx context.Context) (result *harness.Result, err error) {
	j.row.Attempts++
	j.row.Setup, j.row.Patch = nil, ""
	j.transcript.write(Entry{Type: EntryPrompt, ID: j.ID, Attempt: j.row.Attempts, Text: j.Prompt})
	end := Entry{Type: EntryEnd}
	defer func() {
		if end.IsError = err != nil; end.IsError {
			end.Text = err.Error()
		}
		j.transcript.write(end)
	}()

	// A halt ends the setup and the run. The patch and the check cost no tokens, so they go on.
	working, cancel := context.WithCancel(ctx)
	defer cancel()
	j.answering.Store(false)
	defer context.AfterFunc(j.batch.halted, func() {
		if j.answering.Load() {
			time.AfterFunc(haltGrace, cancel)
		} else {
			cancel()
		}
	})()

	if err := j.workspace.prepare(working, j); err != nil {
		return nil, messages.NotSent(err)
	}
	if err := context.Cause(j.batch.halted); err != nil {
		return nil, messages.NotSent(err)
	}
	result, end.Usage, err = j.runAgent(working, cancel)
	if errors.Is(err, context.Canceled) && ctx.Err() == nil && working.Err() != nil {
		stopped := fmt.Errorf("the batch stopped: %w", context.Cause(j.batch.halted))
		if errors.Is(err, harness.ErrNotSent) {
			stopped = messages.NotSent(stopped)
		}
		err = jobError{kindStopped, stopped}
	}
	return result, j.workspace.conclude(ctx, j, result, err)
}

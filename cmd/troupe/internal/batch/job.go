package batch

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"github.com/cenkalti/backoff/v5"

	"github.com/troupe/troupe/cmd/troupe/internal/durable"
	"github.com/troupe/troupe/cmd/troupe/internal/jobs"
	"github.com/troupe/troupe/harness"
	"github.com/troupe/troupe/messages"
	"github.com/troupe/troupe/wire"
)

// haltGrace is how long a job that is answering may go on once the batch has
// halted, since its model call is paid for. Any other job is cancelled at once.
const haltGrace = 2 * time.Second

// A RunFunc is the method Run of a [harness.Runner] or a [harness.Session].
type RunFunc func(context.Context, string, ...harness.RunOption) (*harness.Result, error)

// A job is a jobs.Job that is running, with the state of its attempts.
type job struct {
	jobs.Job
	batch *Batch
	chain *chain
	send  RunFunc
	price *Price

	row        Row
	transcript *durable.File   // nil if it has none
	partial    strings.Builder // the reply that is being streamed
	steps      int
	answering  atomic.Bool // its agent's model call is under way, or has given what may be the answer

	// These change only under Batch.mu, and only on the job's goroutine.
	started time.Time       // zero while it waits for a cluster's node
	usage   Usage           // of all attempts so far
	wait    *wire.ModelWait // the last one, until a model call gives output
}

func newJob(b *Batch, c *chain, spec jobs.Job, send RunFunc) *job {
	j := &job{Job: spec, batch: b, chain: c, send: send, price: b.Prices[spec.Model]}
	j.row = Row{ID: spec.ID, Repeat: spec.Repeat, Workspace: spec.Workspace, Input: spec.Input, Settings: b.Settings.of(spec), JobHash: spec.Hash()}
	if !b.onCluster {
		j.started = time.Now()
	}
	return j
}

// run fills in the row. It reports false if the batch stopped before the prompt was sent, so that the job has none.
func (j *job) run(ctx context.Context) bool {
	began := time.Now()
	if !j.openTranscript() {
		return false
	}
	result, err := j.attempt(ctx)
	unsent := errors.Is(err, harness.ErrNotSent)
	withdrawn := unsent && j.batch.stopping(ctx)
	for delays := backoff.NewExponentialBackOff(); j.mayRetry(err) && j.pause(ctx, delays.NextBackOff()); {
		j.chain.closeWorkspace()
		result, err = j.attempt(ctx)
		unsent = unsent && errors.Is(err, harness.ErrNotSent)
	}

	j.row.Outcome = NewOutcome(result, err, began)
	j.row.Spending, j.row.Steps, j.row.NotSent = j.price.Of(j.usage), j.steps, unsent
	j.batch.noteEnd(cmp.Or(j.started, began), err)
	if withdrawn {
		j.log(Entry{Type: EntryWithdrawn})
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
	j.log(Entry{Type: EntryPrompt, ID: j.ID, Attempt: j.row.Attempts, Text: j.Prompt})
	end := Entry{Type: EntryEnd}
	defer func() {
		if end.IsError = err != nil; end.IsError {
			end.Text = err.Error()
		}
		j.log(end)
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

	if err := j.prepare(working); err != nil {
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
	return result, j.conclude(ctx, result, err)
}

// runAgent runs the prompt, and returns what that used. It calls cancel if the run goes on after a halt.
func (j *job) runAgent(ctx context.Context, cancel func()) (*harness.Result, Usage, error) {
	b, before := j.batch, j.usage
	var used Usage
	report := func(wait *wire.ModelWait) {
		b.locked(func() {
			b.addTokens(before.Total() + used.Total() - j.usage.Total())
			j.usage, j.wait = before.plus(used), wait
		})
	}
	observe := func(u harness.Update) {
		if j.started.IsZero() {
			b.locked(func() { j.started = time.Now() })
		}
		e, output := EntryOf(u.Notification), hasOutput(u.Notification.Event)
		newStep := u.Notification.Event.Type == wire.EventStepStart
		needsStep := e.Type == EntryWait || e.Type == EntryToolCall && e.Tool != wire.AnswerTool
		if u.Root && (needsStep || newStep || output) {
			j.answering.Store(!needsStep)
		}
		used = used.plus(e.Usage)
		if wait, ok := u.Notification.ModelWait(); ok {
			report(&wait)
		} else if e.Usage.Total() > 0 || output && j.wait != nil {
			report(nil)
		}
		if e.Type == EntryReply {
			j.steps++
		}
		if b.halted.Err() != nil && (needsStep || newStep) {
			cancel()
		}
		j.logUpdate(u, e)
	}

	opts := append(j.runOptions(), harness.WithoutHistory(), harness.WithObserver(observe))
	result, err := j.send.Within(ctx, cmp.Or(j.Timeout, b.Timeout), j.Prompt, opts...)
	// The Result also counts a call that failed last or was cancelled, but has no usage if its node was lost.
	if result != nil && result.Usage.Total() >= used.Total() {
		used = Usage(result.Usage)
	}
	report(nil)
	j.logPartial()
	return result, used, err
}

func (j *job) runOptions() []harness.RunOption {
	b := j.batch
	opts := b.RunOptions(j.Model)
	if b.JobTokens > 0 {
		opts = append(opts, harness.WithTokenBudget(b.JobTokens-j.usage.Total()))
	}
	if j.chain.resumes {
		opts = append(opts, harness.MustResume())
	}
	if open := j.chain.open; open != nil {
		return append(opts, open.Options()...)
	}
	if j.Workspace != "" || j.Session != "" && b.MoveSessions {
		return append(opts, harness.WithWorkingDir(j.dir()))
	}
	return opts
}

// hasOutput reports whether e shows that a model call has given output, or that its turn has ended.
func hasOutput(e harness.Event) bool {
	if chunk, ok := e.Chunk(); ok {
		return chunk.Type != "finish" // which ends the attempt that failed
	}
	return e.Type == wire.EventAssistantMessage || e.Type == wire.EventCompaction || e.Type == wire.EventTurnEnd
}

// limitFlags are the command's names for the library's limits.
var limitFlags = map[string]string{"TokenBudget": "--job-tokens", "Agent.MaxSteps": "--max-steps"}

// Within runs a prompt under a time limit, unless that is zero. Its error names the limit that the run passed.
func (run RunFunc) Within(ctx context.Context, limit time.Duration, prompt string, opts ...harness.RunOption) (*harness.Result, error) {
	if limit > 0 {
		opts = append(opts, harness.WithTimeLimit(limit))
	}
	result, err := run(ctx, prompt, opts...)
	if passed, ok := errors.AsType[*harness.LimitError](err); ok && limitFlags[passed.Limit] != "" {
		err = fmt.Errorf("not done within %s: %w", limitFlags[passed.Limit], err)
	} else if limit > 0 && errors.Is(err, context.DeadlineExceeded) {
		err = fmt.Errorf("not done within %v: %w", limit, err)
	}
	return result, err
}

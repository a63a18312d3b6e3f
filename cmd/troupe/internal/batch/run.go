package batch

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/troupe/troupe/harness"
	"github.com/troupe/troupe/wire"
)

// runAgent runs the prompt, and returns what that used. It calls cancel if the run goes on after a halt.
func (j *job) runAgent(ctx context.Context, cancel func()) (*harness.Result, Usage, error) {
	b, before := j.batch, j.usage
	var used Usage
	observe := func(u harness.Update) {
		if j.started.IsZero() {
			b.startOnNode(j)
		}
		e := entryOf(u.Notification)
		newStep := u.Notification.Event.Type == wire.EventStepStart
		needsStep := e.Type == EntryWait || e.Type == EntryToolCall && e.Tool != wire.AnswerTool
		if u.Root && (needsStep || newStep || hasOutput(u.Notification.Event)) {
			j.answering.Store(!needsStep)
		}
		if e.Usage.Total() > 0 {
			used = used.plus(e.Usage)
			b.setUsage(j, before.plus(used))
		}
		if e.Type == EntryReply {
			j.steps++
		}
		if b.halted.Err() != nil && (needsStep || newStep) {
			cancel()
		}
		j.noteWait(u.Notification)
		j.transcript.observe(u, e)
	}

	opts := append(b.RunOptions(j.Model), harness.WithoutHistory(), harness.WithObserver(observe))
	if b.JobTokens > 0 {
		opts = append(opts, harness.WithTokenBudget(b.JobTokens-before.Total()))
	}
	if j.workspace.chain.resumes {
		opts = append(opts, harness.MustResume())
	}
	if dir := j.workspace.dir(); dir != "" {
		opts = append(opts, harness.WithWorkingDir(dir))
	}
	if open := j.workspace.open; open != nil {
		opts = append(opts, open.Options()...)
	}
	result, err := Within(ctx, cmp.Or(j.Timeout, b.Timeout), func(ctx context.Context) (*harness.Result, error) {
		return j.send(ctx, j.Prompt, opts...)
	})

	// The Result also counts a call that failed last or was cancelled, but has no usage if its node was lost.
	if result != nil && result.Usage.Total() >= used.Total() {
		used = Usage(result.Usage)
	}
	b.setUsage(j, before.plus(used))
	j.transcript.writePartial()
	b.mu.Lock()
	defer b.mu.Unlock()
	clear(j.waits)
	return result, used, err
}

// noteWait keeps a session's wait until its model call gives output, or its turn ends.
func (j *job) noteWait(n harness.Notification) {
	wait, begins := n.ModelWait()
	_, waiting := j.waits[n.SessionID]
	if ends := waiting && hasOutput(n.Event); !begins && !ends {
		return
	}
	j.batch.mu.Lock()
	defer j.batch.mu.Unlock()
	if delete(j.waits, n.SessionID); begins {
		j.waits[n.SessionID] = wait
	}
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

// Within calls run under a time limit, unless that is zero. Its error names the limit that the run passed.
func Within(ctx context.Context, limit time.Duration, run func(context.Context) (*harness.Result, error)) (*harness.Result, error) {
	if limit > 0 {
		var cancel func()
		ctx, cancel = context.WithTimeout(ctx, limit)
		defer cancel()
	}
	result, err := run(ctx)
	if passed, ok := errors.AsType[*harness.LimitError](err); ok && limitFlags[passed.Limit] != "" {
		err = fmt.Errorf("not done within %s: %w", limitFlags[passed.Limit], err)
	} else if limit > 0 && errors.Is(err, context.DeadlineExceeded) {
		err = fmt.Errorf("not done within %v: %w", limit, err)
	}
	return result, err
}

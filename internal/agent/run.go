package agent

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"sync/atomic"

	"github.com/troupe/troupe/internal/driver"
	"github.com/troupe/troupe/internal/host"
	"github.com/troupe/troupe/internal/model"
	"github.com/troupe/troupe/internal/sandbox"
	"github.com/troupe/troupe/internal/submitted"
	"github.com/troupe/troupe/messages"
	"github.com/troupe/troupe/wire"
)

// A run is a [driver.Turn]: one prompt, and what binds the root and the subagents that work for it.
type run struct {
	*driver.Run
	conversation *conversation
	agent        *host.Agent
	prompt       []model.Block
	attempt      *attempt // nil unless the run is a submitted one

	// These are set before the prompt, and do not change.
	dir  string
	root role

	// ctx ends when the run's work must stop. Its cause is set if the loop itself has failed the run.
	ctx      context.Context
	cancel   context.CancelCauseFunc
	released chan struct{}

	meter  *host.Meter
	steps  atomic.Int64
	answer answerState // the root's alone

	// These belong to the conversation's mu.
	prompted                    bool
	subagents, subagentsStarted int
}

// newRun checks all that it can before the conversation is locked.
func newRun(c *conversation, request *driver.Run) (*run, error) {
	h := c.runtime.host
	r := &run{Run: request, conversation: c, agent: h.Agent(&request.Prompt), released: make(chan struct{})}
	r.meter = &host.ScopeOf(request.Context, request.TokenBudget).Meter
	if asked, ok := request.Attempt.(*submitted.Attempt); ok {
		r.attempt = &attempt{Attempt: asked}
	}
	if err := h.CheckAgent(&request.Prompt, sandbox.Check); err != nil {
		return nil, err
	}
	if request.Agent == nil { // checked now, so that no token is spent on a run whose commands would be refused
		if err := sandbox.Check(r.agent.Sandbox); err != nil {
			return nil, err
		}
	}
	if err := r.checkSize(); err != nil {
		return nil, err
	}
	for _, block := range request.Content {
		if err := r.addToPrompt(block); err != nil {
			return nil, err
		}
	}
	r.ctx, r.cancel = context.WithCancelCause(request.Work)
	return r, nil
}

func (r *run) addToPrompt(block wire.Block) (err error) {
	switch block.Type() {
	case model.BlockImage:
		if r.prompt, err = model.AppendImageBlocks(r.prompt, block); err != nil {
			return fmt.Errorf("%w: an image of the prompt: %w", messages.ErrInvalid, err)
		}
	case model.BlockText:
		r.prompt = append(r.prompt, textBlock(block.Text()))
	default:
		return driver.Unsupported(fmt.Sprintf("a block of type %q", block.Type()))
	}
	return nil
}

// checkSize refuses a prompt that cannot possibly fit, before it is copied into events and the log.
func (r *run) checkSize() error {
	size := len(r.spec().Instructions)
	for _, block := range r.Content {
		if block.Type() != model.BlockImage {
			size += len(block.JSON())
		}
	}
	if tooLarge := model.CheckSize(size, windowOf(r.agent.Endpoint)); tooLarge != nil {
		return &messages.TurnError{Kind: failed, Code: tooLarge.Code, Message: tooLarge.Message}
	}
	return nil
}

func (r *run) spec() *messages.Agent { return cmp.Or(r.Agent, &host.CodingAgent) }

func windowOf(e messages.Endpoint) int { return cmp.Or(e.ContextWindow, model.DefaultContextWindow) }

// Prompt implements [driver.Turn].
func (r *run) Prompt(_ context.Context, accepted func(messageID string, err error)) {
	c := r.conversation
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.ended {
		// The runtime is closing, so its context has ended, or is about to.
		served := c.runtime.conn.Context()
		context.AfterFunc(served, func() { accepted("", driver.Unsent(context.Cause(served))) })
		return
	}
	prompt := userMessage(r.prompt...)
	accepted(prompt.ID, nil)
	r.prompted, c.runs = true, append(c.runs, r)
	c.dir, c.hadAgent = r.dir, r.Agent != nil
	if r.attempt != nil {
		r.begin(prompt)
	} else {
		c.root.prompt(prompt)
	}
}

// Withdraw implements [driver.Turn].
func (r *run) Withdraw() bool {
	r.conversation.mu.Lock()
	defer r.conversation.mu.Unlock()
	return !r.prompted
}

// Steer implements [driver.Turn].
func (r *run) Steer(_ context.Context, text string) error {
	if !r.steer(text) {
		return messages.ErrNoRun
	}
	return r.conversation.flush()
}

// steer never starts a turn that the run would not wait for.
func (r *run) steer(text string) bool {
	c := r.conversation
	c.mu.Lock()
	defer c.mu.Unlock()
	if r.ctx.Err() != nil || r.isReleased() || !c.root.running && !r.waitsForSubagents() {
		return false
	}
	c.root.notice(userMessage(textBlock(text)))
	return true
}

// waitsForSubagents reports whether a subagent's outcome will give the root another turn in this run. The caller has mu.
func (r *run) waitsForSubagents() bool { return r.subagents > 0 && !r.FirstIdle }

// Spend implements [driver.Turn]. The loop has counted the call itself, and stops at the budget.
func (r *run) Spend(string, wire.Usage) error { return nil }

// Usage implements [driver.Turn].
func (r *run) Usage() wire.Usage { return r.meter.Total() }

// failure returns why the loop has stopped all the run's work, or nil if it has not.
func (r *run) failure() error {
	if cause := context.Cause(r.ctx); !errors.Is(cause, context.Canceled) || isRejection(cause) {
		return cause
	}
	return nil
}

// Err implements [driver.Turn].
func (r *run) Err(end wire.TurnEnd) error {
	if r.attempt != nil {
		r.conversation.mu.Lock()
		defer r.conversation.mu.Unlock()
		return r.attempt.err
	}
	if err := r.failure(); err != nil {
		return err
	}
	// Closing the runtime cuts its work short, and the run may see the end of that before it is told why.
	if err := context.Cause(r.conversation.runtime.conn.Context()); err != nil {
		return err
	}
	return driver.TurnError(end)
}

// Flush implements [driver.Turn]. It also frees the conversation for other replicas.
func (r *run) Flush(ctx context.Context) error {
	if workspace := r.conversation.openWorkspace(); workspace != nil {
		workspace.EndRun()
	}
	if messages.IsOneShot(r.conversation.id) {
		return nil
	}
	if r.attempt != nil {
		return r.settle(ctx)
	}
	c := r.conversation
	defer c.log.unlock(r)
	return c.flush()
}

// MayHaveWritten implements [driver.Writer].
func (r *run) MayHaveWritten() bool { return r.conversation.openWorkspace() != nil }

// Cancel implements [driver.Turn].
func (r *run) Cancel(context.Context) error {
	c := r.conversation
	c.stop()
	if workspace := c.openWorkspace(); workspace != nil {
		workspace.StopProcesses()
		workspace.EndRun()
	}
	return nil
}

// Release implements [driver.Turn].
func (r *run) Release() {
	c := r.conversation
	if c.log != nil && c.log.holder.Load() == r {
		go c.log.unlock(r) // the next run's lock waits for it, and so does close
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	close(r.released)
	if !r.prompted {
		r.cancel(nil)
	}
	c.forgetFinished()
}

func (r *run) isReleased() bool {
	select {
	case <-r.released:
		return true
	default:
		return false
	}
}

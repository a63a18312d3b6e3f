package harness

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"iter"
	"sync/atomic"
	"time"

	"github.com/troupe/troupe/messages"
	"github.com/troupe/troupe/store"
)

// A Runner runs prompts: a [*Harness] on this machine, or a cluster's client on many.
type Runner interface {
	Run(ctx context.Context, prompt string, opts ...RunOption) (*Result, error)
	Stream(ctx context.Context, prompt string, opts ...RunOption) iter.Seq2[Update, error]
	FanOut(ctx context.Context, prompts iter.Seq[string], opts ...RunOption) iter.Seq[Outcome]
	RunAll(ctx context.Context, prompts []string, opts ...RunOption) []Outcome
	Session(id string) *Session
	Sessions(ctx context.Context, cursor string, limit int) (page []store.Info, next string, err error)
	SessionsWithPrefix(ctx context.Context, prefix, cursor string, limit int) (page []store.Info, next string, err error)
	DeleteIdle(ctx context.Context, idle time.Duration) (int, error)
}

type runner struct {
	backend   Backend
	local     *Harness // nil on a cluster's client
	parallel  int
	steerable steerableRuns
	tools     runningTools
}

// Run runs prompt on a fresh session, which serves no later run.
//
// It returns when the agent and its subagents are done, or ctx ends. With an
// error the Result is partial, or nil if the prompt was not sent.
func (r *runner) Run(ctx context.Context, prompt string, opts ...RunOption) (*Result, error) {
	return r.run(ctx, "", prompt, opts)
}

// Stream is Run for a range loop. The last step has the Result and the run's
// error. The run starts with the loop, and leaving the loop cancels it.
func (r *runner) Stream(ctx context.Context, prompt string, opts ...RunOption) iter.Seq2[Update, error] {
	return stream(ctx, r.Run, prompt, opts)
}

// Session returns a handle on the conversation id, or on a new one if id is
// empty. An id is printable ASCII, of up to 240 letters, digits, dots, dashes
// and underscores; other characters count five.
func (r *runner) Session(id string) *Session {
	if id == "" {
		id = "session-" + rand.Text()
	}
	return &Session{runner: r, id: id}
}

func (r *runner) run(ctx context.Context, sessionID, prompt string, opts []RunOption) (*Result, error) {
	o, err := newRunOptions(sessionID, prompt, opts)
	if err != nil {
		return nil, err
	}
	if o.metadata != nil {
		return nil, messages.NotSent(fmt.Errorf("%w: WithMetadata is for submitted runs", ErrInvalid))
	}
	if o.timeLimit > 0 {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, o.timeLimit)
		defer cancel()
	}
	r.inherit(ctx, o)
	var spent Usage // by all attempts
	attempt := func() (*Result, error) {
		request := o.CallRequest
		if request.TokenBudget != nil && spent.Total() > 0 {
			request.TokenBudget = new(max(0, *request.TokenBudget-spent.Total()))
		}
		result, err := r.call(ctx, o, &request)
		if result != nil {
			spent = spent.Plus(result.Usage)
			result.Usage = spent
		}
		return result, err
	}
	result, err := attempt()
	for range o.retries {
		if _, died := errors.AsType[*TransportClosedError](err); !died || ctx.Err() != nil {
			break
		}
		again, againErr := attempt()
		if errors.Is(againErr, ErrNotSent) && !errors.Is(err, ErrNotSent) {
			continue // ErrNotSent would hide that an earlier attempt may have run
		}
		result, err = again, againErr
	}
	return result, err
}

// A Session is a conversation. Its runs take turns, in the order of their calls.
// It is safe for concurrent use.
type Session struct {
	runner   *runner
	id       string
	answered atomic.Bool
}

// ID returns the session's id.
func (s *Session) ID() string { return s.id }

// Run runs prompt as the conversation's next turn. If its history is gone,
// the error is [ErrSessionLost]: it never silently starts again from nothing.
func (s *Session) Run(ctx context.Context, prompt string, opts ...RunOption) (*Result, error) {
	if s.answered.Load() {
		opts = append([]RunOption{MustResume()}, opts...)
	}
	result, err := s.runner.run(ctx, s.id, prompt, opts)
	if err == nil {
		s.answered.Store(true)
	}
	return result, err
}

// Stream is Run for a range loop, like [Harness.Stream].
func (s *Session) Stream(ctx context.Context, prompt string, opts ...RunOption) iter.Seq2[Update, error] {
	return stream(ctx, s.Run, prompt, opts)
}

// Close waits for the conversation's runs, and then closes it on its runtime. A
// later run resumes it if the runtime can, and otherwise gets [ErrSessionLost].
func (s *Session) Close(ctx context.Context) error {
	if err := s.runner.checkOuterRuns(ctx, s.id); err != nil {
		return err
	}
	request := messages.CallRequest{Prompt: messages.Prompt{SessionID: s.id}, Close: true}
	_, err := s.runner.backend.Call(ctx, messages.Call{Request: request})
	return err
}

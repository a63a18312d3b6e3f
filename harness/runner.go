package harness

import (
	"context"
	"crypto/rand"
	"errors"
	"iter"
	"sync/atomic"
)

// A Runner runs prompts: a [*Harness] on this machine, or a cluster's client on many.
type Runner interface {
	Run(ctx context.Context, prompt string, opts ...RunOption) (*Result, error)
	Stream(ctx context.Context, prompt string, opts ...RunOption) iter.Seq2[Update, error]
	FanOut(ctx context.Context, prompts iter.Seq[string], opts ...RunOption) iter.Seq[Outcome]
	RunAll(ctx context.Context, prompts []string, opts ...RunOption) []Outcome
	Session(id string) *Session
}

// A Backend is what a [Runner] is built on. It matters only to code that carries runs elsewhere.
type Backend interface {
	// Do runs prompt once. Unless observe is nil, it gets each notification on
	// the caller's goroutine; an error from it cancels the run and is returned.
	Do(ctx context.Context, prompt Prompt, observe func(Notification) error) (*Result, error)
	// CloseSession lets go of a conversation, once its runs are over.
	CloseSession(ctx context.Context, id string) error
}

// NewRunner builds a Runner on backend. Its fan-outs keep parallel runs going by default.
func NewRunner(backend Backend, parallel int) Runner { return &runner{backend, max(1, parallel)} }

type runner struct {
	backend  Backend
	parallel int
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
	result, err := r.backend.Do(ctx, o.Prompt, narrate(o.observers))
	for range o.retries {
		if !isA[*TransportClosedError](err) || ctx.Err() != nil {
			break
		}
		again, againErr := r.backend.Do(ctx, o.Prompt, narrate(o.observers))
		if errors.Is(againErr, ErrNotSent) && !errors.Is(err, ErrNotSent) {
			continue // that error would hide that an earlier attempt may have run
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

// Run runs prompt as the conversation's next turn. If its history is out of
// reach, the error is [ErrSessionLost]: it never starts anew unnoticed.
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

// Close waits for the conversation's runs, and frees its runtime of it. A later
// run resumes it where the runtime can, and otherwise gets [ErrSessionLost].
func (s *Session) Close(ctx context.Context) error { return s.runner.backend.CloseSession(ctx, s.id) }

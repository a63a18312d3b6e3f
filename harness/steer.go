package harness

import (
	"context"
	"slices"
	"sync"

	"github.com/troupe/troupe/messages"
	"github.com/troupe/troupe/wire"
)

// Steer adds a message to the conversation's run that is under way, and returns once it is stored. The run
// reads it at its next step. If the run fails or is cancelled before that, the message stays in the history, as its prompt does.
//
// If the run has yet to start, Steer waits for that. It reaches a submitted run on any replica, and
// otherwise only runs of this Harness or client. If there is none, or it ends first, the error is [ErrNoRun].
func (s *Session) Steer(ctx context.Context, text string) error {
	run := s.runner.steerable.oldest(s.id)
	if run == nil {
		return s.steerSubmitted(ctx, text)
	}
	reply := make(chan error, 1)
	select {
	case run.steering <- messages.Steering{Text: text, Reply: reply}:
	case <-run.done:
		return ErrNoRun
	case <-ctx.Done():
		return messages.NotSent(ctx.Err())
	}
	select {
	case err := <-reply:
		return err
	case <-ctx.Done():
		return ctx.Err()
	}
}

func (s *Session) steerSubmitted(ctx context.Context, text string) error {
	host, err := s.runner.submittedRuns()
	if err != nil || wire.CheckSessionID(s.id) != nil {
		return ErrNoRun
	}
	prompt := messages.Prompt{Content: []Block{Text(text)}}
	if err := prompt.CheckWithin(s.runner.local.limits.FrameBytes); err != nil {
		return messages.NotSent(err)
	}
	return host.Steer(ctx, s.id, text)
}

// steerableRuns holds a runner's unfinished runs, by conversation and in the order of their calls.
type steerableRuns struct {
	mu   sync.Mutex
	runs map[string][]*steerableRun
}

type steerableRun struct {
	steering chan messages.Steering
	done     chan struct{}
}

func (s *steerableRuns) add(session string) (steering <-chan messages.Steering, done func()) {
	run := &steerableRun{make(chan messages.Steering), make(chan struct{})}
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.runs == nil {
		s.runs = map[string][]*steerableRun{}
	}
	s.runs[session] = append(s.runs[session], run)
	return run.steering, func() {
		s.mu.Lock()
		defer s.mu.Unlock()
		close(run.done)
		if s.runs[session] = slices.DeleteFunc(s.runs[session], func(other *steerableRun) bool { return other == run }); len(s.runs[session]) == 0 {
			delete(s.runs, session)
		}
	}
}

func (s *steerableRuns) oldest(session string) *steerableRun {
	s.mu.Lock()
	defer s.mu.Unlock()
	if runs := s.runs[session]; len(runs) > 0 {
		return runs[0]
	}
	return nil
}

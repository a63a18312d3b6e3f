package actors

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"runtime/debug"
	"slices"

	"github.com/asynkron/protoactor-go/actor"

	"github.com/troupe/troupe/internal/driver"
	"github.com/troupe/troupe/internal/stack"
	"github.com/troupe/troupe/messages"
	"github.com/troupe/troupe/supervisor"
	"github.com/troupe/troupe/wire"
)

type (
	// processEnded says that the Runtime can do no more work, and why.
	processEnded struct {
		private
		err error
	}
	// runCancelled says that a run's context has ended.
	runCancelled struct{ id runID }
	// promptAnswered is the response to a run's prompt.
	promptAnswered struct {
		id        runID
		messageID string
		err       error
	}

	// The results of the steps.
	sessionOpened  struct{ err error }
	sessionFlushed struct{ err error }
	// turnStopped follows the cancelling or closing of a run's session.
	turnStopped struct{}
	// stepPanicked takes the place of a step's result.
	stepPanicked struct{ err error }
)

// A sessionActor owns one session on one process: a conversation, or the session
// of a one-shot run. It alone calls the session's driver, and it
// takes one run at a time from opening to release.
type sessionActor struct {
	actorBase
	link    *link
	runtime address
	id      string
	session driver.Session // outlives a restart

	state sessionState
	run   *sessionRun // nil in the states without one
	// handlers are the latest prompt's. They also bind the subagents that its run leaves working.
	handlers map[string]messages.Handler

	// life is the context of the steps, and stepDone closes when the latest has returned.
	life     context.Context
	endLife  context.CancelFunc
	stepDone chan struct{}
	// handlerCtx is the context of the session's requests to the host. It ends when a
	// run fails, but outlasts one that succeeds, which may leave subagents working.
	// cleanUp ends it too, which costs less than making it a child of life.
	handlerCtx  context.Context
	endHandlers context.CancelFunc
}

func sessionProps(link *link, runtime address, id string) *actor.Props {
	session := link.driver.Session(id)
	return link.cfg.childProps(func() actor.Actor { return &sessionActor{link: link, runtime: runtime, id: id, session: session} })
}

func (s *sessionActor) Receive(ctx actor.Context) {
	defer s.guard()
	message := s.unwrap(ctx)
	if s.life != nil && s.life.Err() != nil {
		return // cleanUp has run
	}
	switch m := message.(type) {
	case *actor.Started:
		s.life, s.endLife = context.WithCancel(context.Background())
		s.handlerCtx, s.endHandlers = context.WithCancel(context.Background())

	// From the Runtime.
	case *incoming:
		s.serve(m)
	case startRun:
		s.begin(m)
	case closeSession:
		s.close()
	case processEnded:
		s.tellRun(abortRun{err: m.err})

	// About the current run. These may be late, and about an earlier one.
	case runCancelled:
		if s.has(m.id) {
			s.cancel()
		}
	case promptAnswered:
		if s.has(m.id) && s.state == sessionRunning {
			s.promptAnswered(m)
		}
	case runOutcome:
		if s.has(m.id) && s.state == sessionRunning {
			s.finish(m)
		}

	// From the steps.
	case stepPanicked:
		s.panicked = m.err
		panic(failure{m.err})
	case sessionOpened:
		s.opened(m)
	case sessionFlushed:
		if m.err == nil {
			s.run.History = driver.HistoryAnswered
		}
		s.endTurn(s.makeAnswer(s.run.collected.result, errors.Join(s.run.collected.err, m.err)), turnEnded)
	case turnStopped:
		s.become(sessionIdle)
		s.release(nil, nil)
	case runAnswer:
		s.become(sessionIdle)
		s.release(&m, nil)
	case sessionClosed:
		if m.stillOpen {
			s.become(sessionIdle)
		} else {
			s.become(sessionDone)
		}
		s.runtime.post(m)

	case *actor.Restarting, *actor.Stopping:
		s.cleanUp()
	}
}

func (s *sessionActor) become(next sessionState) {
	if !slices.Contains(sessionTransitions[s.state], next) {
		panic(fmt.Sprintf("a session cannot go from state %d to state %d", s.state, next))
	}
	s.state = next
}

// startStep enters a state that lasts until step has returned its message.
func (s *sessionActor) startStep(state sessionState, step func(context.Context) any) {
	s.become(state)
	s.stepDone = make(chan struct{})
	go func(ctx context.Context, self address, done chan struct{}) {
		stack.Grow()
		result := takeStep(ctx, step)
		close(done) // first, because post may run cleanUp on this goroutine
		self.post(result)
	}(s.life, s.self, s.stepDone)
}

// takeStep returns the step's message. A panic becomes the Session's own, and so fails only its run.
func takeStep(ctx context.Context, step func(context.Context) any) (result any) {
	defer func() {
		if value := recover(); value != nil {
			result = stepPanicked{&messages.PanicError{Value: value, Stack: string(debug.Stack())}}
		}
	}()
	return step(ctx)
}

func (s *sessionActor) has(id runID) bool { return s.run != nil && s.run.id == id }

func (s *sessionActor) isOneShot() bool { return messages.IsOneShot(s.id) }

func (s *sessionActor) tellRun(message any) {
	if s.state == sessionRunning {
		s.ctx.Send(s.run.actor, message)
	}
}

// serve answers a request that the process made about this session or one of its subagents.
func (s *sessionActor) serve(in *incoming) {
	scope := scope{ctx: s.handlerCtx, session: s.id, handlers: s.handlers}
	if run := s.run; run != nil {
		scope.ctx, scope.caller, scope.answered = run.Work, run.Context, run.answered
	}
	s.link.handlers.serve(scope, in)
}

func (s *sessionActor) close() {
	canClose := s.link.driver.Capabilities().Close
	closed := sessionClosed{session: s.id, stored: canClose && s.session.IsOpen()}
	if canClose {
		s.endHandlers()
	}
	s.startStep(sessionClosing, func(ctx context.Context) any {
		err := s.session.Close(ctx)
		if closed.stillOpen = err != nil; !errors.Is(err, driver.ErrCannotClose) {
			s.link.warn(wire.MethodClose, err)
			closed.err = err
		}
		return closed
	})
}

// HandleFailure fails the run whose Run panicked, and nothing else.
func (s *sessionActor) HandleFailure(_ *actor.ActorSystem, parent actor.Supervisor, child *actor.PID, _ *actor.RestartStatistics, reason, _ any) {
	cause := supervisor.Cause(reason)
	logPanic(s.link.cfg.Logger, cause)
	parent.StopChildren(child)
	if s.run != nil && child.Equal(s.run.actor) {
		s.self.post(runOutcome{id: s.run.id, result: &messages.Result{SessionID: s.id}, err: cause, turn: turnUnknown})
	}
}

// cleanUp ends the session's handlers and its step. After a panic it also
// reports whatever the Pool is waiting for.
func (s *sessionActor) cleanUp() {
	s.endLife()
	s.endHandlers()
	if s.stepDone != nil {
		<-s.stepDone // wait, so that the step cannot change the claim after a restart
	}
	cause := cmp.Or(s.panicked, messages.ErrClosed)
	switch {
	case s.state == sessionClosing:
		s.runtime.post(sessionClosed{session: s.id, stillOpen: true, err: cause})
	case s.run != nil:
		s.session.Abort()
		s.release(s.makeAnswer(&messages.Result{SessionID: s.id}, cause), nil)
	}
}

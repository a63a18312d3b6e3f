package actors

import (
	"cmp"
	"context"
	"errors"
	"fmt"

	"github.com/asynkron/protoactor-go/actor"

	"github.com/troupe/troupe/internal/contexts"
	"github.com/troupe/troupe/internal/driver"
	"github.com/troupe/troupe/messages"
	"github.com/troupe/troupe/wire"
)

// A sessionRun is the run that a Session has. The Session keeps it until the
// runtime is done with it, which may be after its caller has been answered.
type sessionRun struct {
	driver.Run
	id           runID
	stopWatching func() bool   // ends the watch on its context
	answered     chan struct{} // closes when its caller is answered

	// turn is set by the opening step, and is read only once that has returned.
	turn        driver.Turn
	actor       *actor.PID // its Run, once the prompt has been handed to the turn
	collected   runOutcome // while the session is flushing
	endSteering context.CancelFunc
}

func (r *sessionRun) isAnswered() bool {
	select {
	case <-r.answered:
		return true
	default:
		return false
	}
}

// withdrawPrompt reports whether the prompt was never written. If so, it never will be.
func (r *sessionRun) withdrawPrompt() bool { return r.actor == nil || r.turn.Withdraw() }

func (s *sessionActor) begin(m startRun) {
	if s.run != nil {
		s.runtime.post(returnRun(m, errors.New("the session already has a run")))
		panic("a session was given two runs at once")
	}
	if s.handlerCtx.Err() != nil {
		s.handlerCtx, s.endHandlers = context.WithCancel(context.Background())
	}
	caller := orBackground(m.request.Context)
	run := &sessionRun{
		Run: driver.Run{Run: m.request, Context: caller, Work: withValuesOf(s.handlerCtx, caller), History: m.history},
		id:  m.id, answered: make(chan struct{}), endSteering: func() {}, stopWatching: func() bool { return false },
	}
	s.run = run
	switch {
	case caller.Err() != nil:
		s.release(s.makeAnswer(nil, caller.Err()), nil)
	case run.Query != nil:
		s.startStep(sessionOpening, func(ctx context.Context) any {
			ctx, cancel := contexts.Until(caller, ctx)
			defer cancel()
			reply, err := s.link.driver.Stored(ctx, *run.Query)
			return runAnswer{store: reply, err: err}
		})
	default:
		run.stopWatching = s.self.postWhenDone(caller, runCancelled{m.id})
		s.startStep(sessionOpening, func(ctx context.Context) any {
			var err error
			run.turn, err = s.session.Open(ctx, &run.Run)
			return sessionOpened{err}
		})
	}
}

func (s *sessionActor) opened(m sessionOpened) {
	err := cmp.Or(s.run.Context.Err(), m.err)
	if err == nil {
		s.sendPrompt()
		return
	}
	// A run goes to another runtime only if this one never got the request that
	// failed. Otherwise a session that crashes its runtime would crash the next one too.
	if requeueCause := driver.UnsentCause(err); requeueCause != nil {
		s.become(sessionIdle)
		s.release(nil, requeueCause)
		return
	}
	s.endTurn(s.makeAnswer(nil, err), turnEnded)
}

func (s *sessionActor) sendPrompt() {
	run, link, self, session := s.run, s.link, s.self, s.id
	if link.hasProcess() { // a runtime without a process calls them itself
		s.handlers = run.Handlers
	}
	collector := &collector{request: run.Run.Run, limit: link.cfg.Limits.HistoryBytes, turn: run.turn, result: messages.Result{SessionID: s.id}}
	run.actor = s.ctx.Spawn(link.cfg.childProps(func() actor.Actor {
		return &runActor{link: link, session: self, id: run.id, root: session, isStock: link.hasProcess() && !link.driver.Capabilities().Plugin, collector: collector}
	}))
	s.become(sessionRunning)
	s.runtime.post(runStarted{s.id, run.actor})

	// A callback, and not startStep, because the response must reach the Run before processEnded does.
	run.turn.Prompt(s.life, func(messageID string, err error) { self.post(promptAnswered{run.id, messageID, err}) })
	if run.Steering != nil {
		var ctx context.Context
		ctx, run.endSteering = context.WithCancel(s.life)
		go steer(ctx, &link.cfg.Config, run.turn, run.Steering)
	}
}

// steer passes a run's steering messages to its turn, one at a time, until ctx ends.
func steer(ctx context.Context, cfg *Config, turn driver.Turn, steering <-chan messages.Steering) {
	for {
		select {
		case m := <-steering:
			prompt := messages.Prompt{Content: []wire.Block{wire.Text(m.Text)}}
			err := prompt.CheckWithin(cfg.Limits.FrameBytes)
			if err == nil {
				err = turn.Steer(ctx, m.Text)
			}
			m.Reply <- cmp.Or(driver.UnsentCause(err), err)
		case <-ctx.Done():
			return
		}
	}
}

func (s *sessionActor) promptAnswered(m promptAnswered) {
	switch {
	case driver.UnsentCause(m.err) != nil:
		s.become(sessionIdle)
		s.release(nil, driver.UnsentCause(m.err))
	case driver.IsRefusal(m.err), errors.Is(m.err, messages.ErrNotSent):
		s.tellRun(abortRun{err: m.err})
	default:
		s.tellRun(promptAccepted{messageID: m.messageID, err: m.err})
	}
}

// cancel answers the run's caller at once, whatever the session is waiting for.
func (s *sessionActor) cancel() {
	switch err := s.run.Context.Err(); {
	case s.run.isAnswered():
	case s.state != sessionRunning: // the step that is under way releases the run
		s.report(s.makeAnswer(s.run.collected.result, err), nil)
	case s.run.withdrawPrompt():
		s.endTurn(s.makeAnswer(nil, err), turnEnded)
	default:
		s.tellRun(abandonRun{err: err})
	}
}

// finish acts on what the Run reports.
func (s *sessionActor) finish(m runOutcome) {
	run := s.run
	run.endSteering()
	writer, ok := run.turn.(driver.Writer)
	needsFlush := !s.isOneShot() || ok && writer.MayHaveWritten()
	if m.turn == turnEnded && !run.isAnswered() && needsFlush && s.link.driver.Capabilities().Flush {
		run.collected = m
		s.startStep(sessionFlushing, func(ctx context.Context) any {
			if err := run.turn.Flush(ctx); err != nil {
				return sessionFlushed{fmt.Errorf("the turn may not be stored: %w", err)}
			}
			return sessionFlushed{}
		})
		if run.Context.Err() != nil { // abandonRun may have reached a Run that was already over
			s.cancel()
		}
		return
	}
	if m.turn == turnEnded {
		run.History = driver.HistoryAnswered
	}
	s.endTurn(s.makeAnswer(m.result, m.err), m.turn)
}

// endTurn sends the run's answer, and releases the run once the runtime is done with it.
func (s *sessionActor) endTurn(answer *runAnswer, status turnStatus) {
	can, turn := s.link.driver.Capabilities(), s.run.turn
	closing := s.isOneShot() && can.Close
	switch closer, ok := s.session.(driver.TryCloser); {
	case closing && ok && closer.TryClose(): // which spares a step, and a second report
		s.become(sessionIdle)
		s.release(answer, nil)
		return
	case closing, status != turnEnded && can.Cancel:
	case status == turnAbandoned: // the Run reports again when the session is idle
		s.report(answer, nil)
		return
	default:
		s.become(sessionIdle)
		s.release(answer, nil)
		return
	}
	s.endHandlers()
	s.report(answer, nil)
	s.startStep(sessionStopping, func(ctx context.Context) any {
		// The run has its answer, so a failure is only logged.
		if closing {
			s.link.warn(wire.MethodClose, s.session.Close(ctx))
		} else {
			s.link.warn(wire.MethodCancel, turn.Cancel(ctx))
		}
		return turnStopped{}
	})
}

// makeAnswer returns what the run's caller gets, or nil if it has been answered. The result must be reported.
func (s *sessionActor) makeAnswer(result *messages.Result, err error) *runAnswer {
	if s.run.isAnswered() {
		return nil
	}
	defer close(s.run.answered)
	s.run.stopWatching()
	if err == nil {
		return &runAnswer{result: result}
	}
	s.endHandlers()
	if s.run.withdrawPrompt() {
		return &runAnswer{err: messages.NotSent(err)}
	}
	return &runAnswer{result: result, err: err}
}

// release frees the session for its next run. If requeueCause is set, the run goes back to the Pool.
func (s *sessionActor) release(answer *runAnswer, requeueCause error) {
	run := s.run
	if !run.isAnswered() {
		close(run.answered) // its next runtime answers it
	}
	run.stopWatching()
	run.endSteering()
	s.handlers = refuseAll(s.handlers)
	if run.actor != nil {
		s.ctx.Stop(run.actor)
	}
	if run.turn != nil {
		run.turn.Release()
	}
	if !run.withdrawPrompt() {
		run.History = max(run.History, driver.HistoryPrompted)
	}
	s.report(answer, &runRelease{
		requeueCause: requeueCause, history: run.History, open: s.session.IsOpen(), canResume: s.link.driver.Capabilities().Resume,
	})
	s.run = nil
}

func (s *sessionActor) report(answer *runAnswer, released *runRelease) {
	if answer != nil || released != nil {
		s.runtime.post(runReport{id: s.run.id, session: s.id, answer: answer, released: released})
	}
}

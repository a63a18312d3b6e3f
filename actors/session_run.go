package actors

import (
	"cmp"
	"context"
	"errors"
	"fmt"

	"github.com/asynkron/protoactor-go/actor"

	"github.com/troupe/troupe/messages"
	"github.com/troupe/troupe/wire"
)

// A sessionRun is the run that a Session has. The Session keeps it until the
// process is done with it, which may be after its caller has been answered.
type sessionRun struct {
	startRun
	ctx          context.Context
	stopWatching func() bool // ends the watch on ctx
	answered     bool

	prompt      *request   // nil until the session is open
	actor       *actor.PID // its Run, from then on
	collected   runOutcome // while the session is flushing
	endSteering context.CancelFunc
}

// withdrawPrompt reports whether the prompt was never written. If so, it never will be.
func (r *sessionRun) withdrawPrompt() bool { return r.prompt == nil || r.prompt.line.withdraw() }

func (s *sessionActor) begin(m startRun) {
	if s.run != nil {
		s.runtime.post(returnRun(m, errors.New("the session already has a run")))
		panic("a session was given two runs at once")
	}
	s.run = &sessionRun{startRun: m, ctx: orBackground(m.request.Context), endSteering: func() {}}
	s.run.stopWatching = s.self.postWhenDone(s.run.ctx, runCancelled{m.id})
	if s.handlerCtx.Err() != nil {
		s.handlerCtx, s.endHandlers = context.WithCancel(s.life)
	}

	resume := !s.isOneShot() && s.state != sessionIdle
	switch err := cmp.Or(s.run.ctx.Err(), s.link.dialect.check(&m.request.Prompt)); {
	case err != nil:
		s.release(s.makeAnswer(nil, err), nil)
	case s.link.dialect.hosted && !s.isOneShot():
		from, leftWorking := s.state, s.agent != nil && s.agent.firstIdle
		s.startStep(sessionOpening, func(ctx context.Context) any { return s.link.openStored(ctx, m, from, leftWorking) })
	case resume || m.request.Dir != "" || m.request.Agent != nil:
		s.startStep(sessionOpening, func(ctx context.Context) any { return s.link.open(ctx, m, resume) })
	default:
		s.sendPrompt()
	}
}

func (s *sessionActor) opened(m sessionOpened) {
	s.run.history = m.history
	err := cmp.Or(s.run.ctx.Err(), m.err)
	if err == nil {
		s.sendPrompt()
		return
	}
	// A run goes to another runtime only if this one never got the request that
	// failed. Otherwise a session that crashes its runtime would crash the next one too.
	requeueCause := unsentCause(err)
	if requeueCause == nil && s.isOneShot() {
		s.endTurn(s.makeAnswer(nil, err), turnEnded) // setting its directory may have created the session
		return
	}
	s.become(m.state)
	if requeueCause != nil {
		s.release(nil, requeueCause)
	} else {
		s.release(s.makeAnswer(nil, err), nil)
	}
}

func (s *sessionActor) sendPrompt() {
	run, link, self := s.run, s.link, s.self
	s.agent, s.handlers = link.cfg.newAgent(&run.request.Prompt), run.request.Handlers
	s.agent.observed = run.request.Live != nil
	collector := &collector{
		request: run.request, limit: link.cfg.Limits.HistoryBytes, meter: s.agent.meter, hosted: link.dialect.hosted,
		result: messages.Result{SessionID: s.id},
	}
	run.actor = s.ctx.Spawn(link.cfg.childProps(func() actor.Actor {
		return &runActor{link: link, session: self, id: run.id, root: run.session, collector: collector}
	}))
	s.become(sessionRunning)
	s.runtime.post(runStarted{s.id, run.actor})

	// A callback, and not startStep, because the response must reach the Run before processEnded does.
	id, params := run.id, wire.SessionParams{SessionID: s.id, Content: run.request.Content}
	if link.dialect.hosted {
		params.Settings = link.cfg.runSettings(run.request, s.agent)
	}
	run.prompt = link.rpc.start(s.life, wire.MethodPrompt, params, link.cfg.RequestTimeout, func(result []byte, err error) {
		self.post(promptAnswered{id, result, err})
	})
	if run.request.Steering != nil {
		var ctx context.Context
		ctx, run.endSteering = context.WithCancel(s.life)
		go link.steer(ctx, run.startRun)
	}
}

func (s *sessionActor) promptAnswered(m promptAnswered) {
	switch {
	case unsentCause(m.err) != nil:
		s.become(sessionIdle)
		s.release(nil, unsentCause(m.err))
	case isNoLog(m.err): // the log of a cancelled session was deleted
		s.tellRun(abortRun{err: fmt.Errorf("%w: %w", messages.ErrSessionLost, m.err)})
	case lacksTool(m.err):
		s.tellRun(abortRun{err: messages.NotSent(fmt.Errorf("%w: %w", errors.ErrUnsupported, m.err))})
	case isRefusal(m.err):
		s.tellRun(abortRun{err: m.err})
	default:
		messageID, malformed := messages.ParsePromptResult(m.result)
		s.tellRun(promptAccepted{messageID: messageID, err: cmp.Or(m.err, malformed)})
	}
}

// cancel answers the run's caller at once, whatever the session is waiting for.
func (s *sessionActor) cancel() {
	switch err := s.run.ctx.Err(); {
	case s.run.answered:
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
	s.run.endSteering()
	if m.turn == turnEnded && !s.run.answered && !s.isOneShot() && s.link.dialect.canFlush {
		s.run.collected = m
		run := s.run.startRun
		s.startStep(sessionFlushing, func(ctx context.Context) any { return s.link.flush(ctx, run) })
		if s.run.ctx.Err() != nil { // abandonRun may have reached a Run that was already over
			s.cancel()
		}
		return
	}
	if m.turn == turnEnded {
		s.run.history = historyAnswered
	}
	s.endTurn(s.makeAnswer(m.result, m.err), m.turn)
}

// endTurn sends the run's answer, and releases the run once the process is done with it.
func (s *sessionActor) endTurn(answer *runAnswer, turn turnStatus) {
	closing := s.isOneShot() && s.link.dialect.canClose
	switch {
	case closing, turn != turnEnded && s.link.dialect.canCancel:
	case turn == turnAbandoned: // the Run reports again when the session is idle
		s.report(answer, nil)
		return
	default:
		s.become(sessionIdle)
		s.release(answer, nil)
		return
	}
	s.report(answer, nil)
	s.endHandlers()
	if s.agent != nil {
		s.agent.flushDeltas()
	}
	s.startStep(sessionStopping, func(ctx context.Context) any {
		if closing {
			_ = s.link.closeInProcess(ctx, s.id) // the run has its answer, and the failure is logged
		} else {
			s.link.cancel(ctx, s.id)
		}
		return turnStopped{}
	})
}

// makeAnswer returns what the run's caller gets, or nil if it has been answered. The result must be reported.
func (s *sessionActor) makeAnswer(result *messages.Result, err error) *runAnswer {
	if s.run.answered {
		return nil
	}
	s.run.answered = true
	s.run.stopWatching()
	if err == nil {
		return &runAnswer{result: result}
	}
	s.endHandlers()
	if s.run.withdrawPrompt() {
		return &runAnswer{err: messages.NotSent(err)}
	}
	return &runAnswer{result, err}
}

// release frees the session for its next run. If requeueCause is set, the run goes back to the Pool.
func (s *sessionActor) release(answer *runAnswer, requeueCause error) {
	run := s.run
	run.stopWatching()
	run.endSteering()
	s.handlers = refuseAll(s.handlers)
	s.link.logs.unlockSoon(run.startRun)
	if run.actor != nil {
		s.ctx.Stop(run.actor)
	}
	if run.prompt != nil {
		s.link.rpc.forget(run.prompt.id)
	}
	if !run.withdrawPrompt() {
		run.history = max(run.history, historyPrompted)
	}
	s.report(answer, &runRelease{requeueCause: requeueCause, history: run.history, open: s.isOpen(), canResume: s.link.dialect.canResume()})
	s.run = nil
}

func (s *sessionActor) report(answer *runAnswer, released *runRelease) {
	if answer != nil || released != nil {
		s.runtime.post(runReport{id: s.run.id, session: s.id, answer: answer, released: released})
	}
}

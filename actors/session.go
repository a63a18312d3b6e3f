package actors

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/asynkron/protoactor-go/actor"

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
		id     runID
		result []byte
		err    error
	}
)

// A sessionActor owns one session on one process: a conversation, or the session
// of a one-shot run. It alone talks to the process about that session, and it
// takes one run at a time from opening to release.
type sessionActor struct {
	actorBase
	link    *link
	runtime address
	id      string

	state sessionState
	run   *sessionRun // nil in the states without one
	// agent and handlers are the latest prompt's. They also bind the subagents that its run leaves working.
	agent    *agent
	handlers map[string]messages.Handler

	// life is the context of the steps, and stepDone closes when the latest has returned.
	life     context.Context
	endLife  context.CancelFunc
	stepDone chan struct{}
	// handlerCtx is the context of the session's requests to the host. It ends when a
	// run fails, but outlasts one that succeeds, which may leave subagents working.
	handlerCtx  context.Context
	endHandlers context.CancelFunc
}

func sessionProps(link *link, runtime address, id string) *actor.Props {
	last := new(sessionActor)
	return link.cfg.childProps(func() actor.Actor {
		last = &sessionActor{link: link, runtime: runtime, id: id, state: last.state}
		return last
	})
}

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

func (s *sessionActor) Receive(ctx actor.Context) {
	defer s.guard()
	message := s.unwrap(ctx)
	if s.life != nil && s.life.Err() != nil {
		return // cleanUp has run
	}
	switch m := message.(type) {
	case *actor.Started:
		s.life, s.endLife = context.WithCancel(context.Background())
		s.handlerCtx, s.endHandlers = context.WithCancel(s.life)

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
	case sessionOpened:
		s.opened(m)
	case sessionFlushed:
		if m.err == nil {
			s.run.history = historyAnswered
		}
		s.become(sessionIdle)
		s.release(s.makeAnswer(s.run.collected.result, errors.Join(s.run.collected.err, m.err)), nil)
	case turnStopped:
		if s.link.dialect.canResume() {
			s.become(sessionCancelled)
		} else {
			s.become(sessionIdle)
		}
		s.release(nil, nil)
	case sessionClosed:
		if m.stillOpen {
			s.become(sessionUnopened) // the close may still take effect, so the next run must ask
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
		result := step(ctx)
		close(done) // first, because post may run cleanUp on this goroutine
		self.post(result)
	}(s.life, s.self, s.stepDone)
}

func (s *sessionActor) has(id runID) bool { return s.run != nil && s.run.id == id }

func (s *sessionActor) isOneShot() bool { return messages.IsOneShot(s.id) }

func (s *sessionActor) isOpen() bool { return s.state == sessionIdle || s.state == sessionCancelled }

func (s *sessionActor) tellRun(message any) {
	if s.state == sessionRunning {
		s.ctx.Send(s.run.actor, message)
	}
}

// serve answers a request that the process made about this session or one of its subagents.
func (s *sessionActor) serve(in *incoming) {
	scope := scope{ctx: s.handlerCtx, session: s.id, agent: s.agent, handlers: s.handlers}
	if s.run != nil {
		scope.ctx = withValuesOf(s.handlerCtx, s.run.ctx)
		scope.deadline, _ = s.run.ctx.Deadline()
	}
	s.link.handlers.serve(scope, in)
}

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
	collector := &collector{
		request: run.request, limit: link.cfg.Limits.HistoryBytes, meter: s.agent.meter, hosted: link.dialect.hosted,
		result: messages.Result{SessionID: s.id},
	}
	if !run.request.NoHistory {
		collector.notifications = make([]wire.Notification, 0, link.lastRunLength.Load())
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
	if m.turn == turnEnded && m.result != nil && !s.run.request.NoHistory {
		s.link.lastRunLength.Store(int64(min(len(m.result.Notifications), 256)))
	}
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

func (s *sessionActor) close() {
	if d := s.link.dialect; d.canResume() && !d.canClose && s.state != sessionNew {
		// This process could still write the log, so no other may resume it.
		s.runtime.post(sessionClosed{session: s.id, stillOpen: true})
		return
	}
	wasOpen := s.isOpen()
	s.endHandlers()
	s.startStep(sessionClosing, func(ctx context.Context) any { return s.link.close(ctx, s.id, wasOpen) })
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
// reports whatever the Pool is waiting for, and leaves a state for the next incarnation to start in.
func (s *sessionActor) cleanUp() {
	s.endLife()
	if s.stepDone != nil {
		<-s.stepDone // wait, so that the step cannot change the claim after a restart
	}
	cause := cmp.Or(s.panicked, messages.ErrClosed)
	switch {
	case s.state == sessionClosing:
		s.state = sessionUnopened
		s.runtime.post(sessionClosed{session: s.id, stillOpen: true, err: cause})
	case s.run == nil:
	case s.link.dialect.canClose: // nobody follows the turn any more, so stop it
		s.link.tools.close(s.id)
		s.link.rpc.start(context.Background(), wire.MethodClose, wire.SessionParams{SessionID: s.id}, s.link.cfg.RequestTimeout, func([]byte, error) {})
		s.state = sessionUnopened
	case s.run.prompt == nil:
		s.state = sessionUnopened
	default:
		s.state = sessionIdle
	}
	if s.run != nil {
		s.release(s.makeAnswer(&messages.Result{SessionID: s.id}, cause), nil)
	}
}

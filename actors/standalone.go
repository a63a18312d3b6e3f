package actors

import (
	"cmp"
	"errors"
	"fmt"

	"github.com/asynkron/protoactor-go/actor"

	"github.com/troupe/troupe/internal/driver"
	"github.com/troupe/troupe/messages"
	"github.com/troupe/troupe/supervisor"
)

// RuntimeProps returns the Props of a Runtime without a Pool: one process,
// started by the first message that needs it. It takes messages.Start, Run,
// Request, Subscribe and Close. Its runs must be one-shot.
//
// It restarts nothing itself. When its process fails, it reaps it, fails the
// work in flight and escalates the cause, as an error, to its supervisor. After
// a restart, the next message starts a new process.
func RuntimeProps(cfg Config) (*actor.Props, error) { return standaloneProps(cfg, false) }

// ClientProps is [RuntimeProps] without the handshake, which is left to the sender of messages.Request.
// It refuses the bundled runtime and a Launch with Plugin set, with an error that matches [errors.ErrUnsupported].
func ClientProps(cfg Config) (*actor.Props, error) {
	switch {
	case cfg.Launch.Hosted:
		return nil, fmt.Errorf("%w: a client speaks to a process, and the bundled runtime has none: use harness.New", errors.ErrUnsupported)
	case cfg.Launch.Plugin:
		return nil, fmt.Errorf("%w: a client cannot drive Troupe's plugin for dsh: use harness.New, or set Launch.Plugin to false", errors.ErrUnsupported)
	}
	return standaloneProps(cfg, true)
}

func standaloneProps(cfg Config, noHandshake bool) (*actor.Props, error) {
	settings, err := newSettings(cfg)
	if err != nil {
		return nil, err
	}
	settings.noHandshake = noHandshake
	return actor.PropsFromProducer(func() actor.Actor { return &standaloneActor{cfg: settings, runs: map[runID]*standaloneRun{}} }), nil
}

type standaloneState int

const (
	standaloneUnready standaloneState = iota
	standaloneReady
	// standaloneFailing holds answers back until the actor fails. A caller that
	// tries again at once then reaches the next incarnation, and a new process.
	standaloneFailing
	standaloneClosing
	standaloneDone
)

// A standaloneActor owns one Runtime in place of a Pool, and translates the host's messages for it.
type standaloneActor struct {
	actorBase
	cfg     *settings
	runtime *actor.PID

	state standaloneState
	rpc   *rpc  // once the Runtime is ready
	err   error // ErrClosed, or the cause to escalate

	waiting  []any // for the Runtime to be ready: a caller of Start, a hostRequest or a runID
	runs     map[runID]*standaloneRun
	lastRun  runID
	watchers watchers
}

type standaloneRun struct {
	request      *messages.Run
	caller       caller[messages.RunDone]
	stopWatching func() bool
	started      bool
	held         *runAnswer // while the actor is failing
}

type hostRequest struct {
	*messages.Request
	caller caller[messages.Response]
}

func (s *standaloneActor) Receive(ctx actor.Context) {
	defer s.guard()
	switch m := s.unwrap(ctx).(type) {
	case *actor.Started:
		s.runtime = ctx.Spawn(runtimeProps(s.cfg, 0, s.self))

	// From the host.
	case *messages.Start:
		s.whenReady(callerOf(ctx, m.Reply))
	case *messages.Request:
		s.whenReady(hostRequest{m, callerOf(ctx, m.Reply)})
	case *messages.Run:
		s.admit(m, callerOf(ctx, m.Reply))
	case *messages.Subscribe:
		if s.err != nil {
			m.Feed.End(s.err)
		}
		ctx.Send(s.runtime, s.watchers.subscribe(m))
		replyDone(callerOf(ctx, m.Reply), s.err)
	case *messages.Close:
		s.state, s.err = max(s.state, standaloneClosing), messages.ErrClosed
		s.serveWaiting()
		ctx.Send(s.runtime, closeRuntime{})
	case runCancelled:
		if run := s.runs[m.id]; run != nil && !run.started {
			s.answer(m.id, nil, messages.NotSent(run.request.Context.Err()))
		}

	// From the Runtime.
	case runtimeEvent:
		logLifecycle(s.cfg.Logger, m.event)
	case runtimeReady:
		s.state, s.rpc = max(s.state, standaloneReady), m.rpc
		s.serveWaiting()
	case runtimeStopping:
		s.state = max(s.state, standaloneFailing)
	case runReport:
		s.runReported(m)
	case runtimeGone:
		if s.state == standaloneDone {
			return
		}
		closing := s.state == standaloneClosing
		s.cleanUp(func(id runID) bool { return m.unreleased[id] })
		if !closing {
			panic(failure{s.err})
		}
		ctx.Stop(ctx.Self())

	case *actor.Restarting, *actor.Stopping:
		s.cleanUp(func(id runID) bool { return s.runs[id].started })
	}
}

// HandleFailure stops the Runtime. Its failure is escalated at runtimeGone, after its last reports.
func (s *standaloneActor) HandleFailure(_ *actor.ActorSystem, parent actor.Supervisor, child *actor.PID, _ *actor.RestartStatistics, reason, _ any) {
	cause := supervisor.Cause(reason)
	logPanic(s.cfg.Logger, cause)
	s.state, s.err = max(s.state, standaloneFailing), cmp.Or(s.err, cause)
	parent.StopChildren(child)
}

func (s *standaloneActor) admit(request *messages.Run, from caller[messages.RunDone]) {
	s.lastRun++
	id := s.lastRun
	s.runs[id] = &standaloneRun{request: request, caller: from, stopWatching: s.self.postWhenDone(orBackground(request.Context), runCancelled{id})}
	err := checkRun(&s.cfg.Config, request)
	if err == nil && (request.SessionID != "" || request.Query != nil) {
		err = fmt.Errorf("%w: a conversation needs a Pool", messages.ErrInvalid)
	}
	if err != nil {
		s.answer(id, nil, messages.NotSent(err))
		return
	}
	s.whenReady(id)
}

func (s *standaloneActor) whenReady(work any) {
	s.waiting = append(s.waiting, work)
	if s.state == standaloneUnready {
		s.ctx.Send(s.runtime, startProcess{})
	}
	s.serveWaiting()
}

// serveWaiting starts the waiting work, or fails it if the actor is closing or done.
func (s *standaloneActor) serveWaiting() {
	if s.state == standaloneUnready || s.state == standaloneFailing {
		return
	}
	for _, work := range s.waiting {
		switch w := work.(type) {
		case caller[messages.Done]:
			replyDone(w, s.err)
		case hostRequest:
			s.request(w)
		case runID:
			if run := s.runs[w]; run != nil && s.err == nil {
				run.started = true
				s.ctx.Send(s.runtime, startRun{id: w, session: messages.NewOneShotID(), request: run.request})
			} else {
				s.answer(w, nil, messages.NotSent(s.err))
			}
		}
	}
	s.waiting = nil
}

func (s *standaloneActor) request(m hostRequest) {
	done := func(result []byte, err error) {
		m.caller.reply(&messages.Response{Result: result, Err: cmp.Or(driver.UnsentCause(err), err)})
	}
	switch {
	case s.err != nil:
		done(nil, s.err)
		return
	case s.cfg.Launch.Hosted:
		done(nil, driver.Unsupported("requests, since it has no process"))
		return
	}
	var params any
	if m.Params != nil {
		params = m.Params
	}
	send := s.rpc.start
	if m.Notify {
		send = s.rpc.notify
	}
	send(orBackground(m.Context), m.Method, params, cmp.Or(m.Timeout, s.cfg.RequestTimeout), done)
}

// answer ends a run for its caller, unless it has ended already.
func (s *standaloneActor) answer(id runID, result *messages.Result, err error) {
	if run := s.runs[id]; run != nil {
		delete(s.runs, id)
		run.stopWatching()
		replyRunDone(run.caller, &messages.RunDone{Run: run.request, Result: result, Err: err})
	}
}

func (s *standaloneActor) runReported(m runReport) {
	run, answer := s.runs[m.id], m.answer
	if answer == nil && m.released.requeueCause != nil {
		answer = &runAnswer{err: messages.NotSent(m.released.requeueCause)}
	}
	switch {
	case run == nil || answer == nil:
	case s.state == standaloneFailing:
		run.held = answer
	default:
		s.answer(m.id, answer.result, answer.err)
	}
}

// cleanUp answers all that is left.
func (s *standaloneActor) cleanUp(mayHaveRun func(runID) bool) {
	s.state, s.err = standaloneDone, cmp.Or(s.err, messages.ErrClosed)
	s.serveWaiting()
	for id, run := range s.runs {
		switch {
		case run.held != nil:
			s.answer(id, run.held.result, run.held.err)
		case mayHaveRun(id):
			s.answer(id, &messages.Result{}, s.err)
		default:
			s.answer(id, nil, messages.NotSent(s.err))
		}
	}
	s.watchers.end(s.err)
	s.cfg.Drivers.CloseIdleConnections()
}

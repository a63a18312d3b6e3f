package actors

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"runtime"

	"github.com/asynkron/protoactor-go/actor"
	"go.uber.org/zap"

	"github.com/troupe/troupe/internal/driver"
	"github.com/troupe/troupe/internal/proc"
	"github.com/troupe/troupe/messages"
	"github.com/troupe/troupe/supervisor"
)

type (
	// graceOver is the ladder's timer.
	graceOver       struct{}
	shutdownRefused struct{}
	handshakeDone   struct{ err error }
	// childFailed says that the Reader or the Writer panicked.
	childFailed struct{ cause error }
)

type runtimeState int

const (
	stateIdle runtimeState = iota
	stateLaunching
	stateHandshaking
	stateReady
	stateStopping // on the ladder
	stateReaped   // there is no process, and Sessions are reporting their last runs
	stateDone     // it has failed, or asked to be stopped
)

// runtimeParts is a set of the things that must end before a Runtime does.
type runtimeParts uint8

const (
	partProcess runtimeParts = 1 << iota
	partReader
	partWriter
	partHandshake
)

// A runtimeActor owns one process, from its launch until it is reaped. It fails
// only then, so its supervisor never has two processes where it wants one.
// The bundled runtime has no process, and so no Reader, Writer, probe or ladder.
type runtimeActor struct {
	actorBase
	cfg   *settings
	id    runtimeID
	owner address // a Pool, or a standaloneActor

	state   runtimeState
	running runtimeParts
	ladder  *supervisor.Ladder
	exit    proc.Exit
	// cause is why Troupe is ending the process, or nil if it is ending by itself.
	cause error
	// err is what the work fails with. It is ErrClosed from closeRuntime on.
	err error

	life        context.Context // of runProcess and the handshake
	endLife     context.CancelFunc
	processDone chan struct{} // closes when runProcess returns
	process     process
	reader      *actor.PID
	writer      *actor.PID
	link        *link
	router      router
	probe       probe
}

func runtimeProps(cfg *settings, id runtimeID, owner address) *actor.Props {
	return actor.PropsFromProducer(func() actor.Actor {
		return &runtimeActor{
			cfg: cfg, id: id, owner: owner,
			ladder: supervisor.NewLadder(runtime.GOOS, cfg.ShutdownTimeout, cfg.EOFGrace, cfg.TermGrace),
		}
	}, actor.WithDispatcher(goDispatcher{}))
}

func (r *runtimeActor) Receive(ctx actor.Context) {
	defer r.guard()
	message := r.unwrap(ctx)
	if r.state == stateDone && !isEnd(message) {
		return // the owner expects nothing more
	}
	switch m := message.(type) {
	case *actor.Started:
		r.router = router{cfg: r.cfg, ctx: ctx, runtime: r.self, owner: r.owner, routes: routes{}, runs: map[runID]bool{}}

	// From the owner.
	case startProcess:
		r.launch()
	case startRun:
		r.startRun(m)
	case closeSession:
		if r.state == stateReady { // otherwise the end of the process closes every session
			r.router.closeSession(m)
		}
	case *messages.Subscribe:
		r.router.subscribe(m)
	case closeRuntime:
		r.close()

	// From the Sessions.
	case runStarted:
		r.router.routes[m.session].run = m.run
	case runReport:
		r.router.runReported(m)
	case sessionClosed:
		r.router.sessionClosed(m)

	// From the process, the Reader and the Writer.
	case processStarted:
		r.attach(m)
	case launchFailed:
		r.state, r.err = stateReaped, cmp.Or(r.err, m.err)
	case handshakeDone:
		r.handshakeDone(m)
	case batch:
		r.probe.hear(len(m.frames))
		r.router.route(m.frames)
		r.router.countSkipped(m.skipped)
		ctx.Send(r.reader, credit{size: m.size})
	case notified:
		r.router.route(m.frames)
	case lineWritten:
		r.link.rpc.finish(m.id, nil, nil)
	case stdinClosed:
		r.stop(nil)
	case stdoutEnded:
		r.running &^= partReader
		r.stop(m.err)
	case writerStopped:
		r.running &^= partWriter
	case childFailed:
		r.stop(m.cause)
	case processExited:
		r.exited(m.exit)

	// From the probe and the ladder.
	case probeDue:
		r.checkLiveness()
	case probeAnswered:
		if r.probe.frozen(m) && r.state == stateReady {
			r.stop(messages.ErrUnresponsive)
		}
		r.checkLiveness()
	case graceOver:
		r.stepLadder(supervisor.GraceOver)
	case shutdownRefused:
		r.stepLadder(supervisor.ShutdownRefused)

	case *actor.Restarting:
		r.cleanUp(false)
	case *actor.Stopping:
		r.cleanUp(true)
	}
	r.advance()
}

func (r *runtimeActor) launch() {
	if r.state != stateIdle {
		return
	}
	r.state, r.processDone = stateLaunching, make(chan struct{})
	r.life, r.endLife = context.WithCancel(context.Background())
	go func(ctx context.Context, self address, done chan struct{}) {
		defer close(done)
		runProcess(ctx, r.cfg, self)
	}(r.life, r.self, r.processDone)
}

// attach connects the actors to a runtime that has started.
func (r *runtimeActor) attach(m processStarted) {
	cfg, self, p := r.cfg, r.self, m.process
	r.state, r.process, r.running = stateHandshaking, p, partProcess
	r.link = &link{cfg: cfg, driver: m.driver}
	write, stderr := func(*outgoing) {}, func() string { return "" }
	if p != nil {
		writer := r.ctx.Spawn(cfg.childProps(func() actor.Actor { return &writerActor{runtime: self, stdin: p.Stdin()} }))
		r.reader = r.ctx.Spawn(cfg.childProps(func() actor.Actor { return &readerActor{runtime: self, stdout: p.Stdout(), limits: cfg.Limits} }))
		r.writer, r.link.pid, r.running = writer, p.PID(), partProcess|partReader|partWriter
		write, stderr = func(line *outgoing) { self.root.Send(writer, line) }, p.Stderr
	}
	r.link.rpc, r.link.handlers = newRPC(write, stderr), newHandlers(cfg, m.driver, write)
	r.router.attach(r.link)
	r.announce(messages.LifecycleEvent{Kind: messages.LifecycleStart})

	if r.isClosing() {
		r.stop(nil)
		return
	}
	r.running |= partHandshake
	go func(ctx context.Context, conn conn) {
		self.post(handshakeDone{m.driver.Start(ctx, conn)})
	}(r.life, conn{r.link, self})
}

// handshakeDone may come after the process has begun to exit. The owner is told
// the same either way, so that the outcome does not depend on that race.
func (r *runtimeActor) handshakeDone(m handshakeDone) {
	r.running &^= partHandshake
	switch {
	case r.isClosing():
	case m.err != nil:
		r.err = cmp.Or(driver.UnsentCause(m.err), m.err) // it says more than the exit that follows
	default:
		r.announce(messages.LifecycleEvent{Kind: messages.LifecycleReady})
		r.owner.post(runtimeReady{r.id, r.link.driver.Capabilities().Close, r.link.rpc})
	}
	switch {
	case r.state != stateHandshaking:
		r.owner.post(runtimeStopping{r.id})
	case m.err != nil:
		r.stop(m.err)
	default:
		r.state = stateReady
	}
}

func (r *runtimeActor) startRun(m startRun) {
	switch r.state {
	case stateReady:
		r.router.startRun(m)
		if r.process != nil && r.probe.isOff() {
			r.probe.start()
			r.checkLiveness()
		}
	case stateIdle: // it was meant for the last incarnation, and the owner took it back at runtimeGone
	case stateStopping:
		r.owner.post(returnRun(m, cmp.Or[error](r.err, &messages.TransportClosedError{ExitCode: -1, Stderr: r.link.rpc.stderr(), Cause: r.cause})))
	case stateReaped:
		r.owner.post(returnRun(m, r.err))
	default:
		panic("a Runtime was given a run before it was ready")
	}
}

// checkLiveness carries out the probe's next step.
func (r *runtimeActor) checkLiveness() {
	if r.state != stateReady {
		return
	}
	// A request that timed out took its run with it, but the process may still be frozen.
	busy := len(r.router.runs) > 0 || r.link.rpc.timedOutSince(r.probe.heard)
	switch wait, ask := r.probe.next(busy, r.cfg.ProbeAfter); {
	case ask:
		self := r.self
		r.link.rpc.start(r.life, probeMethod, struct{}{}, r.cfg.ProbeTimeout, func(_ []byte, err error) { self.post(probeAnswered{err}) })
	case wait > 0:
		r.startTimer(probeDue{}, wait)
	}
}

func (r *runtimeActor) isClosing() bool { return errors.Is(r.err, messages.ErrClosed) }

// close fails the work at once, and ends the process by the ladder.
func (r *runtimeActor) close() {
	if r.isClosing() {
		return
	}
	r.err = messages.ErrClosed
	switch r.state {
	case stateIdle:
		r.state = stateReaped
	case stateHandshaking, stateReady, stateStopping:
		r.router.failWork(r.err)
		r.stop(nil)
	default: // while it is launching, attach starts the ladder
	}
}

// stop starts the ladder. A nil cause means that the Runtime is closing, or the process seems to be exiting.
func (r *runtimeActor) stop(cause error) {
	if r.state >= stateReaped {
		return
	}
	r.cause = cmp.Or(r.cause, cause)
	if r.state == stateStopping {
		return
	}
	r.state = stateStopping
	r.link.rpc.hold()
	if r.running&partHandshake == 0 {
		r.owner.post(runtimeStopping{r.id})
	}
	switch {
	case r.process == nil:
		r.endLife()
	case cause == nil && !r.isClosing():
		r.stepLadder(supervisor.PipeClosed)
	default:
		r.stepLadder(supervisor.StopWanted)
	}
}

// stepLadder gives the ladder an event, and carries out its step.
func (r *runtimeActor) stepLadder(event supervisor.Event) {
	step := r.ladder.Next(event)
	if step.Stuck {
		r.cfg.Logger.Error("runtime outlived SIGKILL", zap.Int("pid", r.link.pid))
		r.running, r.exit = r.running&partHandshake, proc.Exit{Code: -1}
	}
	if step.Grace > 0 {
		r.startTimer(graceOver{}, step.Grace)
	}
	if step.Rung != "" {
		r.announce(messages.LifecycleEvent{Kind: messages.LifecycleRung, Rung: string(step.Rung)})
	}
	switch self, p := r.self, r.process; step.Rung {
	case supervisor.Shutdown:
		r.link.rpc.shutdown(r.life, step.Grace, func(_ []byte, err error) {
			if driver.IsRefusal(err) {
				self.post(shutdownRefused{})
			}
		})
	case supervisor.EOF:
		go func() { _ = p.Stdin().Close() }() // on Windows this waits for a blocked write
	case supervisor.Term:
		p.Terminate()
	case supervisor.Kill:
		p.Kill()
	}
}

func (r *runtimeActor) exited(exit proc.Exit) {
	r.running, r.exit = r.running&^partProcess, exit
	if r.process == nil {
		return
	}
	r.stepLadder(supervisor.Exited)
	r.stop(nil)
	r.ctx.Send(r.writer, stopWriting{})
}

// advance runs after every message. It is the one place where a Runtime decides that it has ended.
func (r *runtimeActor) advance() {
	if r.state == stateStopping && r.running&^partHandshake == 0 {
		r.state = stateReaped
		r.err = cmp.Or[error](r.err, &messages.TransportClosedError{ExitCode: r.exit.Code, Signal: r.exit.Signal, Stderr: r.link.rpc.stderr(), Cause: r.cause})
		r.announce(messages.LifecycleEvent{Kind: messages.LifecycleExit, Rung: string(r.ladder.Rung())})
		r.router.logSkipped()
		r.router.failWork(r.err)
	}
	if r.state != stateReaped || r.running != 0 || len(r.router.runs) > 0 {
		return
	}
	r.state = stateDone
	if r.isClosing() {
		r.ctx.Stop(r.self.pid)
		return
	}
	r.announce(messages.LifecycleEvent{Kind: messages.LifecycleFailure, Err: r.err})
	panic(failure{r.err})
}

// HandleFailure supervises the children. A Session that panics fails its own run
// and is restarted. A Reader or a Writer that panics fails the process.
func (r *runtimeActor) HandleFailure(_ *actor.ActorSystem, parent actor.Supervisor, child *actor.PID, _ *actor.RestartStatistics, reason, _ any) {
	cause := supervisor.Cause(reason)
	logPanic(r.cfg.Logger, cause)
	if r.state != stateDone && r.router.routes.hasSession(child) {
		parent.RestartChildren(child)
		return
	}
	parent.StopChildren(child)
	if child.Equal(r.reader) || child.Equal(r.writer) {
		r.self.post(childFailed{cause})
	}
	if child.Equal(r.writer) {
		r.self.post(writerStopped{})
	}
}

// cleanUp is the last step of every incarnation. After the ladder there is little
// left to do. After a panic, or a Stop without closeRuntime, it kills the process.
func (r *runtimeActor) cleanUp(stopped bool) {
	r.state = stateDone
	if r.processDone != nil {
		// This blocks, so that whoever sees the actor stop can rely on the process being gone.
		r.endLife()
		<-r.processDone
	}
	r.router.failWork(cmp.Or(r.panicked, r.err, messages.ErrClosed))
	r.owner.post(runtimeGone{id: r.id, stopped: stopped, unreleased: maps.Clone(r.router.runs)})
}

func (r *runtimeActor) announce(event messages.LifecycleEvent) {
	if r.link != nil {
		event.PID = r.link.pid
	}
	r.owner.post(runtimeEvent{r.id, event})
}

package actors

import (
	"cmp"
	"context"
	"runtime"

	"github.com/asynkron/protoactor-go/actor"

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

func (r *runtimeActor) announce(event messages.LifecycleEvent) {
	if r.link != nil {
		event.PID = r.link.pid
	}
	r.owner.post(runtimeEvent{r.id, event})
}

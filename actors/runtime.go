package actors

import (
	"cmp"
	"context"
	"errors"
	"fmt"

	"github.com/asynkron/protoactor-go/actor"

	"github.com/troupe/troupe/internal/claim"
	"github.com/troupe/troupe/messages"
	"github.com/troupe/troupe/supervisor"
	"github.com/troupe/troupe/wire"
)

// RuntimeProps returns the Props of a Runtime: one process, started by the
// first message that needs it. It takes messages.Start, Run, Request, Subscribe
// and Close.
//
// It has no restart budget of its own. When its process fails, it reaps it,
// fails the work in flight and escalates the cause, as an error, to its
// supervisor. After a restart the next message starts a new process.
func RuntimeProps(cfg Config) (*actor.Props, error) {
	cfg, err := cfg.Resolve()
	if err != nil {
		return nil, err
	}
	return runtimeProps(&cfg, nil), nil
}

func runtimeProps(cfg *Config, pool *poolLink) *actor.Props {
	return actor.PropsFromProducer(func() actor.Actor {
		return &runtimeActor{
			cfg: cfg, pool: pool,
			calls: map[int64]*call{}, tasks: map[*task]struct{}{}, sessions: map[string]*session{}, asks: map[*ask]struct{}{},
		}
	})
}

// A poolLink is a pooled Runtime's line to its Pool.
type poolLink struct {
	address
	slot *slot // only to name in messages
}

// What a Runtime tells its Pool about its process.
type (
	became struct {
		slot  *slot
		state messages.RuntimeState // ready or stopping
		frees bool                  // whether it can close a session
	}
	happened struct {
		slot  *slot
		event messages.LifecycleEvent
	}
	// gone is an incarnation's last word, and follows the strategy's decision.
	// Unlike Failure and Terminated, it does not overtake the others.
	gone struct {
		slot    *slot
		stopped bool // rather than restarted
	}
)

type runtimeState int

const (
	idle runtimeState = iota
	spawning
	handshaking
	ready
	stopping // on the ladder
	reaped   // waiting for its Runs to report
	leaving  // it has asked to be stopped, or has failed
	left
)

// A runtimeActor owns one process, from exec to reaping. Its methods are
// grouped by job, in the files runtime_*.go.
type runtimeActor struct {
	cfg  *Config
	pool *poolLink // nil on its own
	ctx  actor.Context
	self address

	state   runtimeState
	waiters []func(error) // for the handshake's outcome
	cause   error         // why it is failing, unless the process just exited
	closing bool
	ladder  ladder
	probe   probe

	life     context.Context // the keeper's and the request handlers'
	endLife  context.CancelFunc
	kept     chan struct{} // closes when the keeper returns
	process  process
	holder   *claim.Holder
	reader   *actor.PID
	writer   *actor.PID
	can      wire.Capabilities
	noResume bool // learned by trying: stock runtimes announce nothing

	skipped, skipsLogged int

	lastID        int64
	calls         map[int64]*call
	asks          map[*ask]struct{}
	tasks         map[*task]struct{}
	sessions      map[string]*session
	subscriptions []*messages.Subscribe
	usualHistory  int // the last run's length, to size the next: growing histories is the largest source of garbage
	errands       int // goroutines doing file work, whose continuations are due
}

func (r *runtimeActor) Receive(ctx actor.Context) {
	defer guard()
	switch m := open(ctx).(type) {
	case *actor.Started:
		r.ctx, r.self = ctx, addressOf(ctx)

	// From the Pool, or a host.
	case *messages.Start:
		c := callerOf(ctx, m.Reply)
		r.whenReady(func(err error) { done(c, err) })
	case *messages.Run:
		r.admitAlone(m, callerOf(ctx, m.Reply))
	case assignment:
		r.admitAssigned(m)
	case eviction:
		r.evict(m)
	case *messages.Request:
		r.request(m, callerOf(ctx, m.Reply))
	case *messages.Subscribe:
		done(callerOf(ctx, m.Reply), r.subscribe(m))
	case *messages.Close:
		r.close()

	// From the process, and the children.
	case spawned:
		r.attach(m)
	case spawnFailed:
		r.cause = m.err
		r.conclude(m.err)
	case *batch:
		r.route(m)
	case outcome:
		r.finish(m)
	case eof:
		r.ladder.drained = true
		r.stop(m.err)
	case writeFailed:
		r.stop(nil)
	case exited:
		r.exited(m)
	case quiet:
		r.ladder.quiet = true

	// From timers and goroutines.
	case ring:
		m.answer()
	case continuation:
		m()

	case *actor.Restarting:
		r.leave(false)
	case *actor.Stopping:
		r.leave(true)
	}
	r.advance()
}

// errand does blocking work on a goroutine, and continues inside the actor.
func (r *runtimeActor) errand(work func() error, then func(error)) {
	r.errands++
	go func(self address) {
		err := work()
		self.post(continuation(func() {
			r.errands--
			then(err)
		}))
	}(r.self)
}

// whenReady starts the process if need be, and calls then with the handshake's outcome.
func (r *runtimeActor) whenReady(then func(error)) {
	switch {
	case r.state == ready:
		then(nil)
	case r.closing || r.state >= reaped:
		then(r.endError())
	default:
		r.waiters = append(r.waiters, then)
	}
	if r.state == idle {
		r.state, r.kept = spawning, make(chan struct{})
		r.life, r.endLife = context.WithCancel(context.Background())
		go func(life context.Context, self address, kept chan struct{}) {
			defer close(kept)
			keep(life, r.cfg, self)
		}(r.life, r.self, r.kept)
	}
}

func (r *runtimeActor) wake(err error) {
	waiters := r.waiters
	r.waiters = nil
	for _, then := range waiters {
		then(err)
	}
}

func (r *runtimeActor) attach(m spawned) {
	r.state, r.process, r.holder = handshaking, m.process, m.holder
	r.reader = r.ctx.Spawn(readerProps(r.self, m.process.Stdout(), r.cfg.Limits))
	r.writer = r.ctx.Spawn(writerProps(r.self, m.process.Stdin()))
	r.announce(messages.LifecycleEvent{Kind: messages.LifecycleStart})
	switch {
	case r.closing:
		r.stop(nil)
	case r.cfg.NoHandshake:
		r.becomeReady()
	default:
		r.handshake()
	}
}

func (r *runtimeActor) handshake() {
	params := r.cfg.InitializeParams()
	r.call(wire.MethodInitialize, params, r.cfg.InitializeTimeout, func(result []byte, err error) {
		server, malformed := messages.ParseInitializeResult(result)
		r.can = server.Capabilities
		switch {
		case r.state != handshaking:
			if _, refused := errors.AsType[*messages.RPCError](err); refused && r.state == stopping {
				r.stop(err) // it stopped reading before we heard why
			}
		case err != nil:
			r.stop(err)
		case malformed != nil:
			r.stop(malformed)
		case params.ApprovalRequests || params.Capabilities.UserQuestions:
			r.checkAsks()
		default:
			r.becomeReady()
		}
	})
}

// checkAsks makes sure that the runtime will ask. An older one ignores the
// opt-in and runs its tools unapproved; it is known by lacking session/wait.
func (r *runtimeActor) checkAsks() {
	r.call(wire.MethodWait, wire.SessionParams{SessionID: messages.NewOneShotID()}, r.cfg.InitializeTimeout, func(_ []byte, err error) {
		_, answered := errors.AsType[*messages.RPCError](err)
		switch {
		case r.state != handshaking:
		case unknownMethod(err):
			r.stop(unsupported("OnApproval and OnQuestion"))
		case err != nil && !answered:
			r.stop(err)
		default:
			r.becomeReady()
		}
	})
}

func (r *runtimeActor) becomeReady() {
	r.state = ready
	r.announce(messages.LifecycleEvent{Kind: messages.LifecycleReady})
	r.tellPool(messages.StateReady)
	r.wake(nil)
}

// HandleFailure supervises the children. None is restarted: a Run's failure is
// that run's alone, and a Reader's or a Writer's is the process's.
func (r *runtimeActor) HandleFailure(_ *actor.ActorSystem, parent actor.Supervisor, child *actor.PID, _ *actor.RestartStatistics, reason, _ any) {
	cause := supervisor.Cause(reason)
	logPanic(r.cfg.Logger, cause)
	parent.StopChildren(child)
	for t := range r.tasks {
		if t.actor != nil && t.actor.Equal(child) {
			r.self.post(outcome{task: t, result: &messages.Result{SessionID: t.session.id}, err: cause, ending: unknown})
			return
		}
	}
	if child.Equal(r.writer) {
		r.self.post(quiet{})
	}
	if child.Equal(r.reader) || child.Equal(r.writer) {
		r.self.post(continuation(func() { r.stop(cause) }))
	}
}

// leave is the last step on every way out. After the ladder it finds nothing
// to do; after a panic or a bare Stop it kills the process and fails the work.
func (r *runtimeActor) leave(stopped bool) {
	if r.state != left {
		r.state, r.closing = left, r.closing || stopped
		r.cause = cmp.Or[error](r.cause, &messages.TransportClosedError{ExitCode: -1, Signal: "killed", Cause: errors.New("the Runtime actor panicked")})
		r.ladder.grace.stop()
		r.probe.alarm.stop()
		if r.kept != nil {
			// The one wait inside an actor: whoever sees it stop may rely on the process being gone.
			r.endLife()
			<-r.kept
		}
		r.dropWork(r.endError())
	}
	if r.pool != nil {
		r.pool.post(gone{r.pool.slot, stopped})
	}
}

func (r *runtimeActor) tellPool(state messages.RuntimeState) {
	if r.pool != nil {
		r.pool.post(became{r.pool.slot, state, r.can.Close})
	}
}

func (r *runtimeActor) announce(event messages.LifecycleEvent) {
	event.PID = r.pid()
	if r.pool != nil {
		r.pool.post(happened{r.pool.slot, event})
	} else {
		logLifecycle(r.cfg.Logger, event)
	}
}

func (r *runtimeActor) pid() int {
	if r.process == nil {
		return 0
	}
	return r.process.PID()
}

func unsupported(what string) error {
	return fmt.Errorf("%w: this runtime cannot serve %s", errors.ErrUnsupported, what)
}

package actors

import (
	"cmp"
	"errors"
	"maps"
	"slices"

	"github.com/asynkron/protoactor-go/actor"

	"github.com/troupe/troupe/messages"
	"github.com/troupe/troupe/supervisor"
)

// PoolProps returns the Props of a Pool, which supervises Runtimes.
// It takes messages.Start, Run, CloseSession, Subscribe, WatchLifecycle,
// WatchRoom, GetStats, Drain and Close.
//
// When cfg.Restart.Budget is spent, the Pool fails its runs, ends every process
// by the ladder, and escalates the cause, as an error, to its own supervisor.
func PoolProps(cfg Config) (*actor.Props, error) {
	settings, err := newSettings(cfg)
	if err != nil {
		return nil, err
	}
	return poolProps(settings), nil
}

func poolProps(cfg *settings) *actor.Props {
	return actor.PropsFromProducer(
		func() actor.Actor {
			return &poolActor{cfg: cfg, runs: map[runID]*poolRun{}, scheduler: newScheduler(), fleet: fleet{cfg: &cfg.Config}}
		},
		actor.WithOnInit(func(ctx actor.Context) { ctx.Set(newDirectory()) }),
	)
}

type poolState int

const (
	poolServing  poolState = iota
	poolDraining           // it admits no runs, and closes when all are answered
	poolClosing            // it waits for its Runtimes to stop
	poolDone
)

// A poolActor admits runs and gives them to Runtimes. Its scheduler, directory
// and fleet make the choices, and it carries them out: for runs in pool_runs.go,
// for conversations in pool_conversations.go and for runtimes in pool_runtimes.go.
type poolActor struct {
	actorBase
	cfg *settings

	state poolState
	err   error // from poolClosing on: ErrClosed, or the cause to escalate

	runs       map[runID]*poolRun // waiting or in flight
	lastRun    runID
	unanswered int
	starts     []*pendingStart

	scheduler *scheduler
	directory *directory
	fleet     fleet
	watchers  watchers
	// supervisor restarts and stops the Runtimes. HandleFailure is given it.
	supervisor actor.Supervisor
}

func (p *poolActor) Receive(ctx actor.Context) {
	defer p.guard()
	switch m := p.unwrap(ctx).(type) {
	case *actor.Started:
		p.directory = ctx.Get(directoryID).(*directory)
		for range p.cfg.Runtimes {
			p.addRuntime()
		}

	// From the host.
	case *messages.Run:
		p.admit(m, callerOf(ctx, m.Reply))
	case *messages.Start:
		p.startAll(callerOf(ctx, m.Reply))
	case *messages.CloseSession:
		p.closeConversation(m.SessionID, callerOf(ctx, m.Reply))
	case *messages.Subscribe:
		forwarded := p.watchers.subscribe(m)
		for _, runtime := range p.fleet.members {
			ctx.Send(runtime.actor, forwarded)
		}
		replyDone(callerOf(ctx, m.Reply), p.err)
	case *messages.WatchLifecycle:
		p.watchers.lifecycle.add(m.Feed)
		replyDone(callerOf(ctx, m.Reply), p.err)
	case *messages.WatchRoom:
		p.watchers.watchRoom(m.Feed)
		replyDone(callerOf(ctx, m.Reply), p.err)
	case *messages.GetStats:
		callerOf(ctx, m.Reply).reply(&messages.Stats{
			Runtimes: p.fleet.stats(), Queued: p.scheduler.total(), Unanswered: p.unanswered, Restarts: p.fleet.restarts,
			Model: p.cfg.Drivers.ModelStats(),
		})
	case *messages.Drain:
		p.state = max(p.state, poolDraining)
	case *messages.Close:
		p.close(messages.ErrClosed)
	case *actor.Restarting, *actor.Stopping:
		p.cleanUp()
	default:
		if p.state != poolDone {
			p.receiveOwn(m)
		}
	}
	p.advance()
}

// receiveOwn handles the messages from the Runtimes, the timers and the runs' contexts.
func (p *poolActor) receiveOwn(message any) {
	switch m := message.(type) {
	case runReport:
		p.runReported(m)
	case runCancelled:
		if p.scheduler.has(m.id) {
			p.refuse(m.id, p.runs[m.id].request.Context.Err())
		}
	case sessionClosed:
		p.conversationClosed(m)
	case sessionIdleOver:
		c := p.directory.active[m.session]
		c.state = conversationShouldClose
		p.advanceConversation(c)
	case runtimeMessage:
		if runtime := p.fleet.get(m.runtime()); runtime != nil {
			p.runtimeChanged(runtime, m)
		}
	}
}

// advance runs after every message. It is the one place where runs and processes are started.
func (p *poolActor) advance() {
	if p.state == poolDraining && p.unanswered == 0 {
		p.close(messages.ErrClosed)
	}
	switch {
	case p.state < poolClosing:
		p.dispatch()
		p.fitFleet()
		p.watchers.updateRoom(p.fleet.room())
	case p.state == poolDone:
		p.watchers.end(p.err) // also those that were added since
	case len(p.fleet.members) > 0:
	case errors.Is(p.err, messages.ErrClosed):
		p.cleanUp()
		p.ctx.Stop(p.self.pid)
	default:
		p.cleanUp()
		panic(failure{p.err})
	}
}

// HandleFailure puts a Runtime's failure in the mailbox, because proto.actor lets
// it overtake earlier messages, such as the one that says the Runtime was ready.
func (p *poolActor) HandleFailure(_ *actor.ActorSystem, parent actor.Supervisor, child *actor.PID, _ *actor.RestartStatistics, reason, _ any) {
	cause := supervisor.Cause(reason)
	logPanic(p.cfg.Logger, cause)
	i := slices.IndexFunc(p.fleet.members, func(m *member) bool { return m.actor.Equal(child) })
	if i < 0 || p.state == poolDone {
		parent.StopChildren(child)
		return
	}
	p.supervisor = parent
	p.self.post(runtimeFailed{p.fleet.members[i].id, cause})
}

// admissionErr returns why the Pool takes no new work, or nil.
func (p *poolActor) admissionErr() error {
	if p.state == poolServing {
		return nil
	}
	return cmp.Or(p.err, messages.ErrClosed)
}

// close fails what waits, and has every Runtime fail its runs and stop.
func (p *poolActor) close(err error) {
	if p.state >= poolClosing {
		return
	}
	p.state, p.err = poolClosing, err
	p.watchers.updateRoom(messages.Room{})
	for _, runtime := range p.fleet.members {
		p.closeRuntime(runtime)
	}
	for _, id := range slices.Sorted(maps.Keys(p.scheduler.runs)) {
		p.refuse(id, err)
	}
	p.failStarts(err, func(*pendingStart) bool { return true })
}

// cleanUp is the last step of every incarnation. After a panic, or a Stop without
// Close, the Runtimes' reports will not be read, so it answers their runs itself.
func (p *poolActor) cleanUp() {
	p.close(messages.ErrClosed)
	p.state = poolDone
	for id := range p.runs {
		p.abort(id, p.err)
	}
	for _, c := range p.directory.active {
		p.directory.deactivate(c)
		c.answerClosers(nil)
	}
	p.watchers.end(p.err)
	p.cfg.Drivers.CloseIdleConnections()
}

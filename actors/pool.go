package actors

import (
	"slices"
	"time"

	"github.com/asynkron/protoactor-go/actor"

	"github.com/troupe/troupe/messages"
	"github.com/troupe/troupe/supervisor"
)

// PoolProps returns the Props of a Pool, which supervises cfg.Runtimes Runtimes.
// It takes messages.Start, Run, CloseSession, Subscribe, WatchLifecycle,
// GetStats, Drain and Close.
//
// When cfg.Restart.Budget is spent, the Pool walks the ladder on every process,
// fails its runs, and escalates the cause, as an error, to its own supervisor.
func PoolProps(cfg Config) (*actor.Props, error) {
	cfg, err := cfg.Resolve()
	if err != nil {
		return nil, err
	}
	cfg.NoHandshake = false
	return actor.PropsFromProducer(
		func() actor.Actor { return &poolActor{cfg: &cfg, conversations: map[string]*conversation{}} },
		actor.WithOnInit(func(ctx actor.Context) { ctx.Set(ledger{}) }),
	), nil
}

// A poolActor admits runs and places them on Runtimes. Its methods are grouped
// by job, in the files pool_*.go.
type poolActor struct {
	cfg  *Config
	ctx  actor.Context
	self address

	slots    []*slot
	lastSlot int
	restarts int
	starts   []*start

	waiting       queue // jobs whose session is free and on no runtime
	queued        int   // jobs in any queue
	unanswered    int
	lastJob       uint64
	conversations map[string]*conversation
	ledger        ledger

	subscriptions []*messages.Subscribe
	listeners     []*messages.Feed[messages.LifecycleEvent]

	room         messages.Room
	roomWatchers []*messages.Feed[messages.Room]

	draining bool
	end      error // set once closing: ErrClosed, or the cause to escalate
	left     bool
}

// withdrawal says that a waiting job's context has ended.
type withdrawal struct{ job *job }

func (p *poolActor) Receive(ctx actor.Context) {
	defer guard()
	switch m := open(ctx).(type) {
	case *actor.Started:
		p.ctx, p.self, p.ledger = ctx, addressOf(ctx), ctx.Get(ledgerID).(ledger)
		for range p.cfg.Runtimes {
			p.addSlot()
		}

	// From the host.
	case *messages.Run:
		p.admit(m, callerOf(ctx, m.Reply))
	case *messages.Start:
		p.warm(callerOf(ctx, m.Reply))
	case *messages.CloseSession:
		p.closeSession(m.SessionID, callerOf(ctx, m.Reply))
	case *messages.Subscribe:
		p.subscribe(m)
		done(callerOf(ctx, m.Reply), p.end)
	case *messages.WatchLifecycle:
		p.listen(m.Feed)
		done(callerOf(ctx, m.Reply), p.end)
	case *messages.WatchRoom:
		if p.end != nil {
			m.Feed.End(p.end)
		} else {
			_ = m.Feed.Push(p.room)
			p.roomWatchers = append(p.roomWatchers, m.Feed)
		}
		done(callerOf(ctx, m.Reply), p.end)
	case *messages.GetStats:
		callerOf(ctx, m.Reply).reply(p.stats())
	case *messages.Drain:
		p.draining = true
	case *messages.Close:
		p.close(messages.ErrClosed)

	// From the Runtimes.
	case report:
		p.record(m)
	case evicted:
		p.evicted(m)
	case happened:
		p.announce(m.slot, m.event)
	case became:
		p.became(m)
	case gone:
		p.gone(m)

	// From timers and contexts.
	case ring:
		m.answer()
	case continuation:
		m()
	case withdrawal:
		if m.job.queue != nil {
			p.refuse(m.job, m.job.run.Context.Err())
		}

	case *actor.Restarting, *actor.Stopping:
		p.leave()
	}
	p.advance()
}

// advance runs after every message: the one place that turns the state into action.
func (p *poolActor) advance() {
	if p.draining && p.unanswered == 0 {
		p.close(messages.ErrClosed)
	}
	switch {
	case p.left:
	case p.end == nil:
		p.dispatch()
		p.tend()
		p.publishRoom()
	case len(p.slots) > 0:
	case p.end == messages.ErrClosed: //nolint:errorlint // ours, unwrapped
		p.leave()
		p.ctx.Stop(p.self.pid)
	default:
		p.leave()
		panic(failure{p.end})
	}
}

// HandleFailure leaves each Runtime to its own strategy. The Pool acts on the verdict at gone.
func (p *poolActor) HandleFailure(system *actor.ActorSystem, parent actor.Supervisor, child *actor.PID, stats *actor.RestartStatistics, reason, message any) {
	logPanic(p.cfg.Logger, supervisor.Cause(reason))
	for _, s := range p.slots {
		if s.actor.Equal(child) && !p.left {
			// A Failure overtakes ordinary messages, such as the one that says the child was ready.
			p.self.post(continuation(func() { s.strategy.HandleFailure(system, parent, child, stats, reason, message) }))
			return
		}
	}
	parent.StopChildren(child)
}

func (p *poolActor) close(end error) {
	if p.end != nil {
		return
	}
	p.end = end
	for _, s := range p.slots {
		p.dismiss(s)
	}
	p.refuseWaiting(&p.waiting, end)
	for _, s := range p.slots {
		p.refuseWaiting(&s.waiting, end)
	}
	for _, c := range p.conversations {
		c.idle.stop()
		p.refuseWaiting(&c.line, end)
	}
	p.failStarts(func(*start) bool { return true }, end)
}

// leave is the last step on every way out. After a bare Stop or a panic the
// Runtimes' reports will not be read, so it answers their jobs itself.
func (p *poolActor) leave() {
	if p.left {
		return
	}
	p.left = true
	p.close(messages.ErrClosed)
	for _, s := range p.slots {
		for j := range s.jobs {
			p.answer(j, &messages.RunDone{Run: j.run, Err: p.end})
			if c := j.conversation; c != nil {
				c.past = max(c.past, prompted)
			}
		}
	}
	for _, c := range p.conversations {
		p.forget(c)
	}
	for _, s := range p.subscriptions {
		s.Feed.End(p.end)
	}
	for _, feed := range p.listeners {
		feed.End(p.end)
	}
	for _, feed := range p.roomWatchers {
		feed.End(p.end)
	}
}

func (p *poolActor) publishRoom() {
	room := messages.Room{Runs: p.cfg.Runtimes * p.cfg.MaxRunsPerRuntime}
	for _, s := range p.slots {
		room.Ready = room.Ready || s.state == messages.StateReady && !s.retired
		room.Runs -= len(s.jobs) - s.wanted
	}
	if room != p.room {
		p.room = room
		p.roomWatchers = slices.DeleteFunc(p.roomWatchers, func(feed *messages.Feed[messages.Room]) bool { return feed.Push(room) != nil })
	}
}

// subscribe has the Runtimes push to the feed directly: frames never pass through the Pool.
func (p *poolActor) subscribe(m *messages.Subscribe) {
	if p.end != nil {
		m.Feed.End(p.end)
		return
	}
	forwarded := &messages.Subscribe{Feed: m.Feed, Tree: m.Tree}
	p.subscriptions = append(slices.DeleteFunc(p.subscriptions, func(s *messages.Subscribe) bool { return s.Feed.Ended() }), forwarded)
	for _, s := range p.slots {
		p.ctx.Send(s.actor, forwarded)
	}
}

func (p *poolActor) listen(feed *messages.Feed[messages.LifecycleEvent]) {
	if p.end != nil {
		feed.End(p.end)
		return
	}
	p.listeners = append(slices.DeleteFunc(p.listeners, (*messages.Feed[messages.LifecycleEvent]).Ended), feed)
}

func (p *poolActor) announce(s *slot, event messages.LifecycleEvent) {
	if event.Kind == messages.LifecycleStart {
		s.pid = event.PID
	}
	event.Time, event.Runtime, event.PID = time.Now(), s.id, s.pid
	logLifecycle(p.cfg.Logger, event)
	for _, feed := range p.listeners {
		_ = feed.Push(event) // one that overflows has ended with the reason
	}
}

func (p *poolActor) stats() *messages.Stats {
	stats := &messages.Stats{Queued: p.queued, Unanswered: p.unanswered, Restarts: p.restarts}
	for _, s := range p.slots {
		state := s.state
		if s.retired && state == messages.StateReady {
			state = messages.StateDraining
		}
		stats.Runtimes = append(stats.Runtimes, messages.RuntimeStats{
			ID: s.id, State: state, PID: s.pid, Restarts: s.restarts, Runs: len(s.jobs), Sessions: s.sessions,
		})
	}
	return stats
}

package actors

import (
	"cmp"
	"slices"

	"github.com/asynkron/protoactor-go/actor"

	"github.com/troupe/troupe/messages"
	"github.com/troupe/troupe/supervisor"
)

// A slot is the Pool's view of one Runtime actor, across its restarts.
// Until the Pool closes, exactly cfg.Runtimes slots are not retired.
type slot struct {
	id       int
	actor    *actor.PID
	strategy *supervisor.Strategy
	restarts int
	state    messages.RuntimeState
	eager    bool  // start it even without load
	retired  bool  // it takes no new sessions, and is not restarted
	alarm    alarm // the backoff, or the grace of abandoned work

	// Of the current process:
	pid            int
	frees, resumes bool
	sessions       int
	jobs           map[*job]struct{} // in flight
	wanted         int               // jobs whose caller still waits
	waiting        queue             // jobs of its conversations, for lack of room
	conversations  map[*conversation]struct{}
}

// pinned reports whether a conversation would be lost with the process.
func (s *slot) pinned() bool { return len(s.conversations) > 0 && !s.resumes }

// promising reports whether s is ready, or on its way there with attempts left.
func (s *slot) promising() bool {
	return !s.retired && !s.strategy.Verdict().GiveUp && (s.state != messages.StateIdle || s.eager)
}

func (s *slot) hasProcess() bool {
	return s.state != messages.StateIdle && s.state != messages.StateBackoff
}

// A start is a caller who waits for every runtime to be ready.
type start struct {
	caller  caller[messages.Done]
	pending []*slot
}

func (p *poolActor) addSlot() *slot {
	p.lastSlot++
	s := &slot{
		id: p.lastSlot, strategy: supervisor.NewStrategy(p.cfg.Restart), state: messages.StateIdle,
		jobs: map[*job]struct{}{}, conversations: map[*conversation]struct{}{},
	}
	s.actor = p.ctx.Spawn(runtimeProps(p.cfg, &poolLink{p.self, s}))
	p.slots = append(p.slots, s)
	return s
}

// tend starts and stops processes to fit the load.
func (p *poolActor) tend() {
	// A process is bound by one core, so each run in flight is a reason for one more.
	shortfall, processes := p.waiting.len(), 0
	for _, s := range p.slots {
		p.recycle(s)
		if s.hasProcess() {
			processes++
		}
		if !s.retired && (s.state == messages.StateStarting || s.state == messages.StateReady) {
			shortfall += s.wanted
			if s.wanted > 0 || len(s.jobs) < p.cfg.MaxRunsPerRuntime { // one that is full of abandoned runs serves nobody
				shortfall--
			}
		}
	}
	for _, s := range p.slots {
		if s.state == messages.StateIdle && (s.eager || shortfall > 0) && processes < p.maxProcesses() {
			p.launch(s)
			shortfall--
			processes++
		}
	}
}

func (p *poolActor) launch(s *slot) {
	s.state, s.eager = messages.StateStarting, false
	for _, sub := range p.subscriptions {
		p.ctx.Send(s.actor, sub)
	}
	p.ctx.Send(s.actor, &messages.Start{})
}

// dismiss has a Runtime walk the ladder and stop for good.
func (p *poolActor) dismiss(s *slot) {
	s.state, s.retired = messages.StateStopping, true
	s.alarm.stop()
	s.strategy.Dismiss()
	p.ctx.Send(s.actor, &messages.Close{})
}

func (p *poolActor) became(m became) {
	s := m.slot
	if s.state == messages.StateStopping {
		return
	}
	s.alarm.stop()
	if s.state, s.frees = m.state, m.frees; s.state != messages.StateReady {
		return
	}
	s.strategy.Ready()
	p.starts = slices.DeleteFunc(p.starts, func(w *start) bool {
		if w.pending = slices.DeleteFunc(w.pending, func(other *slot) bool { return other == s }); len(w.pending) == 0 {
			done(w.caller, nil)
		}
		return len(w.pending) == 0
	})
}

// gone acts on the end of a Runtime's incarnation, and on its strategy's verdict.
func (p *poolActor) gone(m gone) {
	s := m.slot
	if p.left || !slices.Contains(p.slots, s) {
		return
	}
	verdict := s.strategy.Verdict()
	s.alarm.stop()
	s.state = messages.StateStopping
	for j := range s.jobs { // it reported all that it had read, so these were still in its mailbox
		p.record(report{job: j, over: true, retry: cmp.Or(verdict.Cause, messages.ErrClosed)})
	}
	for c := range s.conversations {
		p.unbind(c)
	}

	switch {
	case m.stopped:
		p.slots = slices.DeleteFunc(p.slots, func(other *slot) bool { return other == s })
		if !s.retired { // by its strategy: the budget is spent
			p.close(cmp.Or(verdict.Cause, messages.ErrClosed))
		}
	case s.retired:
		p.dismiss(s)
	default:
		p.backOff(s, verdict)
	}
}

func (p *poolActor) backOff(s *slot, verdict supervisor.Verdict) {
	p.announce(s, messages.LifecycleEvent{Kind: messages.LifecycleBackoff, Delay: verdict.Delay})
	p.restarts++
	s.restarts++
	s.state, s.pid, s.sessions, s.frees, s.resumes = messages.StateBackoff, 0, 0, false, false
	s.eager = !verdict.GiveUp // after giving up, only a caller is worth another attempt
	s.alarm.set(p.self, verdict.Delay, func() { s.state = messages.StateIdle })
	if !verdict.GiveUp {
		return
	}
	p.failStarts(func(w *start) bool { return slices.Contains(w.pending, s) }, verdict.Cause)
	if !slices.ContainsFunc(p.slots, (*slot).promising) {
		p.refuseWaiting(&p.waiting, verdict.Cause)
	}
}

func (p *poolActor) warm(from caller[messages.Done]) {
	if p.end != nil || p.draining {
		done(from, cmp.Or(p.end, messages.ErrClosed))
		return
	}
	w := &start{caller: from}
	for _, s := range p.slots {
		if !s.retired && s.state != messages.StateReady {
			s.eager, w.pending = !s.hasProcess(), append(w.pending, s)
		}
	}
	if len(w.pending) == 0 {
		done(from, nil)
		return
	}
	p.starts = append(p.starts, w)
}

func (p *poolActor) failStarts(match func(*start) bool, err error) {
	p.starts = slices.DeleteFunc(p.starts, func(w *start) bool {
		if !match(w) {
			return false
		}
		done(w.caller, err)
		return true
	})
}

package actors

import (
	"cmp"
	"slices"
	"time"

	"github.com/troupe/troupe/messages"
	"github.com/troupe/troupe/supervisor"
)

// What a Pool tells itself about a runtime.
type (
	runtimeFailed struct {
		id    runtimeID
		cause error
	}
	backoffOver struct{ id runtimeID }
	// abandonGraceOver says that a runtime has had only abandoned runs for Config.AbandonGrace.
	abandonGraceOver struct{ id runtimeID }
	// startOverdue says that runs should wait no longer for a runtime that is starting.
	startOverdue struct{ id runtimeID }
)

// A runtimeMessage is about one member of the fleet.
type runtimeMessage interface{ runtime() runtimeID }

func (m runtimeReady) runtime() runtimeID     { return m.id }
func (m runtimeStopping) runtime() runtimeID  { return m.id }
func (m runtimeEvent) runtime() runtimeID     { return m.id }
func (m runtimeFailed) runtime() runtimeID    { return m.id }
func (m runtimeGone) runtime() runtimeID      { return m.id }
func (m backoffOver) runtime() runtimeID      { return m.id }
func (m abandonGraceOver) runtime() runtimeID { return m.id }
func (m startOverdue) runtime() runtimeID     { return m.id }

// A pendingStart is a caller of Start, who waits for some runtimes to be ready.
type pendingStart struct {
	caller   caller[messages.Done]
	runtimes []runtimeID
}

func (p *poolActor) runtimeChanged(runtime *member, message runtimeMessage) {
	switch m := message.(type) {
	case runtimeEvent:
		p.announce(runtime, m.event)
	case runtimeReady:
		if runtime.state != messages.StateStopping {
			p.ready(runtime, m)
		}
	case runtimeStopping:
		p.setState(runtime, messages.StateStopping)
	case runtimeFailed:
		p.setState(runtime, messages.StateStopping)
		// The actor is restarted at once, and its process after the delay.
		// proto.actor's own backoff cannot be cancelled, and would revive a stopped actor.
		runtime.decision = runtime.strategy.Decide(m.cause)
		if runtime.decision.RestartsActor() {
			p.supervisor.RestartChildren(runtime.actor)
		} else {
			p.supervisor.StopChildren(runtime.actor)
		}
	case runtimeGone:
		p.gone(runtime, m)
	case backoffOver:
		p.setState(runtime, messages.StateIdle)
	case startOverdue:
		runtime.expected = false
	case abandonGraceOver:
		if !runtime.retired {
			p.retire(runtime, retireAbandoned)
		}
		p.closeRuntime(runtime)
	}
}

// setState also stops the timers that belonged to the old state.
func (p *poolActor) setState(runtime *member, state messages.RuntimeState) {
	runtime.state, runtime.expected = state, false
	p.stopTimer(startOverdue{runtime.id})
	p.stopTimer(backoffOver{runtime.id})
	p.stopTimer(abandonGraceOver{runtime.id})
}

func (p *poolActor) addRuntime() *member {
	runtime := p.fleet.add()
	runtime.actor = p.ctx.Spawn(runtimeProps(p.cfg, runtime.id, p.self))
	return runtime
}

// fitFleet starts and stops processes to fit the load.
func (p *poolActor) fitFleet() {
	for _, runtime := range p.fleet.members {
		p.recycle(runtime)
	}
	for _, runtime := range p.fleet.toStart(p.scheduler.len(anyRuntime)) {
		p.setState(runtime, messages.StateStarting)
		runtime.eager = false
		for _, subscription := range p.watchers.subscriptions {
			p.ctx.Send(runtime.actor, subscription)
		}
		p.ctx.Send(runtime.actor, startProcess{})
	}
}

// recycle retires a runtime that has had enough sessions, closes a retired one
// that has no work left, and times one that has only abandoned runs.
func (p *poolActor) recycle(runtime *member) {
	if runtime.state != messages.StateReady {
		return
	}
	if reason := p.fleet.retireReason(runtime); reason != "" {
		p.retire(runtime, reason).eager = true
	}
	needed := runtime.unanswered > 0 || runtime.isPinned()
	switch timer := (abandonGraceOver{runtime.id}); {
	case needed || runtime.runs == 0:
		p.stopTimer(timer)
	case !p.hasTimer(timer):
		p.startTimer(timer, p.cfg.AbandonGrace)
	}
	if runtime.retired && !needed && runtime.runs == 0 && p.scheduler.len(queueID{runtime: runtime.id}) == 0 {
		p.closeRuntime(runtime)
	}
}

func (p *poolActor) retire(runtime *member, reason string) (successor *member) {
	runtime.retired = true
	runtime.strategy.Retire()
	if reason == retireFailing {
		p.fleet.replaced++
	}
	p.announce(runtime, messages.LifecycleEvent{Kind: messages.LifecycleRecycle, Reason: reason})
	for _, c := range p.directory.heldBy(runtime.id) {
		p.advanceConversation(c)
	}
	return p.addRuntime()
}

// closeRuntime has a Runtime end its process and stop for good.
func (p *poolActor) closeRuntime(runtime *member) {
	p.setState(runtime, messages.StateStopping)
	runtime.retired = true
	runtime.strategy.Retire()
	p.ctx.Send(runtime.actor, closeRuntime{})
}

func (p *poolActor) ready(runtime *member, m runtimeReady) {
	p.setState(runtime, messages.StateReady)
	runtime.canClose, runtime.decision = m.canClose, supervisor.Decision{}
	runtime.strategy.Ready()
	p.expectOthers()
	p.starts = slices.DeleteFunc(p.starts, func(start *pendingStart) bool {
		if start.runtimes = slices.DeleteFunc(start.runtimes, func(id runtimeID) bool { return id == runtime.id }); len(start.runtimes) == 0 {
			replyDone(start.caller, nil)
		}
		return len(start.runtimes) == 0
	})
}

// expectOthers keeps a share of the waiting runs for each runtime that is still starting, or the first
// to be ready would take them all. It does so only for a while, since such a start may never end.
func (p *poolActor) expectOthers() {
	if p.scheduler.len(anyRuntime) == 0 {
		return
	}
	for _, runtime := range p.fleet.members {
		if runtime.state == messages.StateStarting && !runtime.expected {
			runtime.expected = true
			p.startTimer(startOverdue{runtime.id}, p.cfg.InitializeTimeout/10)
		}
	}
}

// gone takes back all that a Runtime had, and carries out the decision about it.
func (p *poolActor) gone(runtime *member, m runtimeGone) {
	p.setState(runtime, messages.StateStopping)
	cause := cmp.Or(runtime.decision.Cause, messages.ErrClosed)
	for id, run := range p.runs {
		switch {
		case run.runtime != runtime.id:
		case m.unreleased[id]:
			p.abort(id, cause)
		default:
			p.release(id, runRelease{requeueCause: cause})
		}
	}
	p.scheduler.moveAll(queueID{runtime: runtime.id}, anyRuntime)
	for _, c := range p.directory.heldBy(runtime.id) {
		p.detach(c)
	}

	switch {
	case m.stopped:
		p.fleet.remove(runtime)
		if runtime.decision.Action == supervisor.Escalate {
			p.close(cause)
		}
	case runtime.retired: // it was retired after the decision to restart it
		p.closeRuntime(runtime)
	default:
		p.backOff(runtime)
	}
}

func (p *poolActor) backOff(runtime *member) {
	decision := runtime.decision
	p.announce(runtime, messages.LifecycleEvent{Kind: messages.LifecycleBackoff, Delay: decision.Delay})
	p.setState(runtime, messages.StateBackoff)
	p.startTimer(backoffOver{runtime.id}, decision.Delay)
	p.fleet.restarts++
	runtime.restarts++
	runtime.processInfo = processInfo{}
	runtime.eager = decision.Action == supervisor.Restart
	if runtime.eager {
		return
	}
	p.failStarts(decision.Cause, func(start *pendingStart) bool { return slices.Contains(start.runtimes, runtime.id) })
	if !p.fleet.mayBecomeReady() {
		// Refusing a conversation's run brings its next one into this queue.
		for id, _, found := p.scheduler.next(anyRuntime); found; id, _, found = p.scheduler.next(anyRuntime) {
			p.refuse(id, decision.Cause)
		}
	}
}

// startAll has every runtime start, and answers when all are ready.
func (p *poolActor) startAll(from caller[messages.Done]) {
	start := &pendingStart{caller: from}
	for _, runtime := range p.fleet.members {
		if p.state == poolServing && !runtime.retired && runtime.state != messages.StateReady {
			runtime.eager, start.runtimes = !runtime.hasProcess(), append(start.runtimes, runtime.id)
		}
	}
	if len(start.runtimes) == 0 {
		replyDone(from, p.admissionErr())
		return
	}
	p.starts = append(p.starts, start)
}

func (p *poolActor) failStarts(err error, match func(*pendingStart) bool) {
	p.starts = slices.DeleteFunc(p.starts, func(start *pendingStart) bool {
		if !match(start) {
			return false
		}
		replyDone(start.caller, err)
		return true
	})
}

func (p *poolActor) announce(runtime *member, event messages.LifecycleEvent) {
	if event.Kind == messages.LifecycleStart {
		runtime.pid = event.PID
	}
	event.Time, event.Runtime, event.PID = time.Now(), int(runtime.id), runtime.pid
	logLifecycle(p.cfg.Logger, event)
	p.watchers.lifecycle.push(event)
}

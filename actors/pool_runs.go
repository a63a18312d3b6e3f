package actors

import (
	"cmp"
	"errors"
	"fmt"
	"time"

	"go.uber.org/zap"

	"github.com/troupe/troupe/internal/driver"
	"github.com/troupe/troupe/messages"
)

// A poolRun is a run that a Pool has admitted. It is either in the scheduler or on a runtime.
type poolRun struct {
	request *messages.Run
	caller  caller[messages.RunDone]
	arrived time.Time
	waited  time.Duration

	runtime      runtimeID   // zero while it waits
	stopWatching func() bool // ends the watch on its context; nil unless it waits
	returns      int         // how many runtimes ended before it was sent
	answered     bool
	// awaited means that a run in flight waits for this one, so it needs no room of its own.
	awaited bool
}

func (p *poolActor) admit(request *messages.Run, from caller[messages.RunDone]) {
	err := p.runAdmissionErr(request)
	if err == nil {
		err = checkRun(&p.cfg.Config, request)
	}
	if err != nil {
		replyRunDone(from, &messages.RunDone{Run: request, Err: messages.NotSent(err)})
		return
	}
	p.lastRun++
	id := p.lastRun
	p.runs[id] = &poolRun{request: request, caller: from, arrived: time.Now(), awaited: request.Nested}
	p.unanswered++
	p.scheduler.add(id, request.Tenant, request.Nested, queueID{session: request.SessionID})
	if request.Nested && request.SessionID != "" {
		p.hurryTurnsOf(request.SessionID)
	}
	if request.SessionID != "" {
		p.advanceConversation(p.directory.get(request.SessionID))
	}

	p.dispatch()
	switch limit := p.cfg.Limits.QueuedRuns; {
	case !p.scheduler.has(id):
	case p.scheduler.total() > limit && !request.WaitForRoom:
		p.refuse(id, fmt.Errorf("%w: Limits.QueuedRuns is %d", messages.ErrOverloaded, limit))
	default:
		p.watch(id)
	}
}

// hurryTurnsOf lets a conversation's waiting runs start without room, because a nested run waits behind them.
func (p *poolActor) hurryTurnsOf(session string) {
	if p.directory.active[session] == nil {
		return
	}
	for id, run := range p.runs {
		if run.request.SessionID == session && p.scheduler.has(id) {
			run.awaited = true
			p.scheduler.hurry(id)
		}
	}
}

// runAdmissionErr lets in a nested run while the Pool drains, since an accepted run waits for it.
func (p *poolActor) runAdmissionErr(request *messages.Run) error {
	if request.Nested && p.state == poolDraining {
		return nil
	}
	return p.admissionErr()
}

// watch notices if a waiting run's context ends. Once it is on a runtime, its Session does that.
func (p *poolActor) watch(id runID) {
	p.runs[id].stopWatching = p.self.postWhenDone(orBackground(p.runs[id].request.Context), runCancelled{id})
}

// dispatch starts waiting runs, in the scheduler's order, while there is room for them.
func (p *poolActor) dispatch() {
	for p.scheduler.total() > 0 {
		queues := make([]queueID, 0, 8)
		var placed *member
		if id, _, found := p.scheduler.next(anyRuntime); found {
			run := p.runs[id]
			placed = p.fleet.place(run.request.SessionID != "", run.awaited)
			if placed != nil && (run.awaited || !p.fleet.keepsForExpected(placed, p.scheduler.len(anyRuntime))) {
				queues = append(queues, anyRuntime)
			}
		}
		for _, runtime := range p.fleet.members {
			queue := queueID{runtime: runtime.id}
			if id, _, found := p.scheduler.next(queue); found && p.fleet.hasRoomFor(runtime, p.runs[id].awaited) {
				queues = append(queues, queue)
			}
		}
		switch id, queue, found := p.scheduler.next(queues...); {
		case !found:
			return
		case queue == anyRuntime:
			p.place(id, placed)
		default:
			p.start(id, p.fleet.get(queue.runtime))
		}
	}
}

// place gives a runtime the session of a waiting run.
func (p *poolActor) place(id runID, runtime *member) {
	runtime.sessions++
	if c := p.conversationOf(id); c != nil {
		c.runtime, c.stored = runtime.id, false
		runtime.conversations++
	}
	if p.fleet.hasRoomFor(runtime, p.runs[id].awaited) {
		p.start(id, runtime)
	} else {
		p.scheduler.move(id, queueID{runtime: runtime.id})
	}
	p.recycle(runtime)
}

func (p *poolActor) start(id runID, runtime *member) {
	run := p.runs[id]
	p.scheduler.starts(id)
	p.stopWaiting(id)
	run.runtime = runtime.id
	runtime.runs++
	runtime.unanswered++
	m := startRun{id: id, request: run.request}
	if c := p.conversationOf(id); c != nil {
		m.session, m.history = c.id, c.history
	} else {
		m.session = messages.NewOneShotID()
	}
	p.ctx.Send(runtime.actor, m)
}

// stopWaiting takes a run out of the scheduler, and returns the queue that it was in.
func (p *poolActor) stopWaiting(id runID) queueID {
	run := p.runs[id]
	run.waited = time.Since(run.arrived)
	if run.stopWatching != nil {
		run.stopWatching()
		run.stopWatching = nil
	}
	return p.scheduler.remove(id)
}

func (p *poolActor) runReported(m runReport) {
	if m.answer != nil {
		err := m.answer.err
		p.fleet.recordOutcome(p.fleet.get(p.runs[m.id].runtime), err)
		if errors.Is(err, messages.ErrClosed) && p.err != nil && !errors.Is(p.err, messages.ErrClosed) {
			err = fmt.Errorf("%w: %w", err, p.err) // the Pool closed by itself, so say why
		}
		p.answer(m.id, runAnswer{m.answer.result, err, m.answer.store})
	}
	if m.released != nil {
		p.release(m.id, *m.released)
	}
}

// release takes a run off its runtime.
func (p *poolActor) release(id runID, released runRelease) {
	run, c := p.runs[id], p.conversationOf(id)
	runtime := p.fleet.get(run.runtime)
	runtime.canResume = runtime.canResume || released.canResume
	runtime.runs--
	run.runtime = 0
	if c != nil {
		c.history = max(c.history, released.history)
	}
	if !run.answered {
		runtime.unanswered--
		p.requeue(id, released.requeueCause)
		return
	}
	delete(p.runs, id)
	if c != nil {
		c.state = conversationIdle
		if !released.open {
			c.state = conversationShouldClose
		}
		p.advanceConversation(c)
	}
}

// requeue takes back a run whose runtime ended before it was sent. It has had its wait, so it goes first.
func (p *poolActor) requeue(id runID, cause error) {
	queue := anyRuntime
	if c := p.conversationOf(id); c != nil {
		queue.runtime = c.runtime
	}
	run := p.runs[id]
	p.scheduler.add(id, run.request.Tenant, true, queue)
	run.returns++
	if p.err != nil || run.returns >= p.cfg.Restart.Attempts {
		p.refuse(id, cmp.Or(p.err, cause))
		return
	}
	p.watch(id)
}

// refuse fails a run that is waiting.
func (p *poolActor) refuse(id runID, err error) {
	queue, c := p.stopWaiting(id), p.conversationOf(id)
	p.answer(id, runAnswer{err: messages.NotSent(err)})
	delete(p.runs, id)
	if c != nil {
		if queue.session == "" { // it was the conversation's turn to run it
			c.state = conversationIdle
		}
		p.advanceConversation(c)
	}
}

// abort fails a run whose runtime will never report on it. Its prompt may have run.
func (p *poolActor) abort(id runID, err error) {
	p.answer(id, runAnswer{result: &messages.Result{SessionID: p.runs[id].request.SessionID}, err: err})
	p.release(id, runRelease{history: driver.HistoryPrompted})
}

func (p *poolActor) answer(id runID, answer runAnswer) {
	run := p.runs[id]
	if run.answered {
		return
	}
	run.answered = true
	p.unanswered--
	if run.runtime != 0 {
		p.fleet.get(run.runtime).unanswered--
	}
	if entry := p.cfg.Logger.Check(zap.DebugLevel, "run ended"); entry != nil {
		entry.Write(zap.Bool("ok", answer.err == nil), zap.Duration("waited", run.waited), zap.Duration("took", time.Since(run.arrived)))
	}
	replyRunDone(run.caller, &messages.RunDone{Run: run.request, Result: answer.result, Err: answer.err, Waited: run.waited, Store: answer.store})
}

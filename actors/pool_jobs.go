package actors

import (
	"cmp"
	"errors"
	"fmt"
	"time"

	"go.uber.org/zap"

	"github.com/troupe/troupe/messages"
)

func (p *poolActor) admit(run *messages.Run, from caller[messages.RunDone]) {
	err := p.end
	if p.draining {
		err = messages.ErrClosed
	}
	if err = cmp.Or(err, checkRun(p.cfg, run)); err != nil {
		deliver(from, &messages.RunDone{Run: run, Err: messages.NotSent(err)})
		return
	}

	p.lastJob++
	p.unanswered++
	p.queued++
	j := &job{run: run, caller: from, serial: p.lastJob, arrived: time.Now()}
	if run.SessionID == "" {
		p.waiting.add(j)
	} else {
		j.conversation = p.conversation(run.SessionID)
		j.conversation.line.add(j)
		p.proceed(j.conversation)
	}

	p.dispatch()
	switch limit := p.cfg.Limits.QueuedRuns; {
	case j.queue == nil:
	case p.queued > limit && !run.WaitForRoom:
		p.refuse(j, fmt.Errorf("%w: Limits.QueuedRuns is %d", messages.ErrOverloaded, limit))
	default:
		j.unwatch = p.self.whenDone(run.Context, withdrawal{j})
	}
}

// offer queues a job whose session is free: for the runtime that holds it, or else for any.
func (p *poolActor) offer(j *job) {
	if c := j.conversation; c != nil && c.slot != nil {
		c.slot.waiting.add(j)
	} else {
		p.waiting.add(j)
	}
}

// dispatch starts waiting jobs, oldest first, while there is room for them.
func (p *poolActor) dispatch() {
	for {
		next, to := p.waiting.first(), (*slot)(nil)
		if next != nil {
			to = p.place(next)
		}
		for _, s := range p.slots {
			if j := s.waiting.first(); j != nil && p.hasRoom(s) && (to == nil || j.serial < next.serial) {
				next, to = j, s
			}
		}
		if to == nil {
			return
		}

		if next.queue == &p.waiting {
			to.sessions++
			if c := next.conversation; c != nil {
				p.bind(c, to)
			}
		}
		if p.hasRoom(to) {
			p.assign(next, to)
		} else {
			next.dequeue()
			to.waiting.add(next)
		}
		p.recycle(to)
	}
}

// place chooses the runtime for a new session, or nil if it must wait.
func (p *poolActor) place(j *job) (best *slot) {
	if j.conversation != nil {
		if s := p.keeper(); s != nil {
			return s
		}
	}
	for _, s := range p.slots {
		if s.retired || !p.hasRoom(s) {
			continue
		}
		// Among equals the fewest conversations, so that they spread even when they start one by one.
		if best == nil || cmp.Or(cmp.Compare(len(s.jobs), len(best.jobs)), cmp.Compare(len(s.conversations), len(best.conversations))) < 0 {
			best = s
		}
	}
	return best
}

func (p *poolActor) hasRoom(s *slot) bool {
	return s.state == messages.StateReady && len(s.jobs) < p.cfg.MaxRunsPerRuntime
}

func (p *poolActor) assign(j *job, s *slot) {
	p.stopWaiting(j)
	j.slot, s.jobs[j] = s, struct{}{}
	s.wanted++
	a := assignment{job: j, run: j.run}
	if c := j.conversation; c != nil {
		a.sessionID, a.past = c.id, c.past
	} else {
		a.sessionID = messages.NewOneShotID()
	}
	p.ctx.Send(s.actor, a)
}

func (p *poolActor) stopWaiting(j *job) {
	j.dequeue()
	j.waited = time.Since(j.arrived)
	p.queued--
	if j.unwatch != nil {
		j.unwatch()
		j.unwatch = nil
	}
}

// record acts on a Runtime's report.
func (p *poolActor) record(m report) {
	j := m.job
	if m.answer != nil {
		if p.end != nil && errors.Is(m.answer.Err, messages.ErrClosed) && !errors.Is(p.end, messages.ErrClosed) {
			m.answer.Err = fmt.Errorf("%w: %w", m.answer.Err, p.end)
		}
		p.answer(j, m.answer)
	}
	if !m.over || p.left {
		return
	}

	s, c := j.slot, j.conversation
	s.resumes = s.resumes || m.resumable
	if !j.answered {
		s.wanted--
	}
	delete(s.jobs, j)
	j.slot = nil
	if c != nil && m.retry == nil {
		c.past, c.unwanted = max(c.past, m.past), !m.open
	}
	if m.retry != nil && !j.answered {
		p.requeue(j, m.retry)
	} else if c != nil {
		c.current = nil
		p.proceed(c)
	}
}

// requeue takes back a job that a dying runtime was never sent. It keeps its place in the order.
func (p *poolActor) requeue(j *job, cause error) {
	p.queued++
	p.offer(j)
	if j.bounces++; p.end != nil || j.bounces >= p.cfg.Restart.Attempts {
		p.refuse(j, cmp.Or(p.end, cause))
		return
	}
	j.unwatch = p.self.whenDone(j.run.Context, withdrawal{j})
}

// refuse fails a job that is waiting.
func (p *poolActor) refuse(j *job, err error) {
	p.stopWaiting(j)
	p.answer(j, &messages.RunDone{Run: j.run, Err: messages.NotSent(err)})
	if c := j.conversation; c != nil {
		if c.current == j {
			c.current = nil
		}
		p.proceed(c)
	}
}

// refuseWaiting empties q, of the jobs that move up into it as well.
func (p *poolActor) refuseWaiting(q *queue, err error) {
	for j := q.first(); j != nil; j = q.first() {
		p.refuse(j, err)
	}
}

func (p *poolActor) answer(j *job, answer *messages.RunDone) {
	if j.answered {
		return
	}
	j.answered, answer.Waited = true, j.waited
	p.unanswered--
	if j.slot != nil {
		j.slot.wanted--
	}
	if entry := p.cfg.Logger.Check(zap.DebugLevel, "run ended"); entry != nil {
		entry.Write(zap.Bool("ok", answer.Err == nil), zap.Duration("waited", j.waited), zap.Duration("took", time.Since(j.arrived)))
	}
	deliver(j.caller, answer)
}

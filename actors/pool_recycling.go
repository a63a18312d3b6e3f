package actors

import "github.com/troupe/troupe/messages"

// How many sessions a process is given by default. One that cannot free them
// swells and slows with each.
const (
	recycleHoarder = 300
	recycleFreer   = 30_000
)

// maxProcesses leaves room for the active runtimes, for old ones that
// conversations pin (at most twice as many: see keeper), and for one that drains.
func (p *poolActor) maxProcesses() int { return 3*p.cfg.Runtimes + 1 }

// recycle retires a runtime that is worn or does only abandoned work, and closes one that has drained.
func (p *poolActor) recycle(s *slot) {
	if s.state != messages.StateReady {
		return
	}
	if !s.retired && p.worn(s) && p.roomForSuccessor() {
		p.retire(s, "sessions").eager = true
	}

	switch {
	case s.wanted > 0 || s.pinned():
		s.alarm.stop()
	case len(s.jobs) == 0:
		if s.alarm.stop(); s.retired && s.waiting.len() == 0 {
			p.dismiss(s)
		}
	case !s.alarm.isSet():
		s.alarm.set(p.self, p.cfg.AbandonGrace, func() {
			if !s.retired {
				p.retire(s, "abandoned")
			}
			p.dismiss(s)
		})
	}
}

func (p *poolActor) worn(s *slot) bool {
	switch {
	case p.cfg.RecycleAfter != 0:
		return p.cfg.RecycleAfter > 0 && s.sessions >= p.cfg.RecycleAfter
	case s.frees:
		return s.sessions >= recycleFreer
	}
	return s.sessions >= recycleHoarder
}

// roomForSuccessor reports whether one could start without waiting for a run
// to end. If not, a worn runtime serves on: slower is better than stalled.
func (p *poolActor) roomForSuccessor() bool {
	staying := 0
	for _, s := range p.slots {
		if !s.retired || s.state != messages.StateStopping {
			staying++
		}
	}
	return staying < p.maxProcesses()
}

func (p *poolActor) retire(s *slot, reason string) (successor *slot) {
	s.retired = true
	s.strategy.Dismiss()
	p.announce(s, messages.LifecycleEvent{Kind: messages.LifecycleRecycle, Reason: reason})
	for c := range s.conversations {
		p.proceed(c)
	}
	return p.addSlot()
}

// keeper returns the old runtime that new conversations must go to, or nil.
// Once conversations pin more old processes than there are active ones, they
// join the newest of those rather than pin yet another.
func (p *poolActor) keeper() (newest *slot) {
	pinned := 0
	for _, s := range p.slots {
		if s.retired && s.state == messages.StateReady && s.pinned() {
			pinned, newest = pinned+1, s
		}
	}
	if pinned <= p.cfg.Runtimes {
		return nil
	}
	return newest
}

package actors

import "github.com/troupe/troupe/messages"

// sessionIdleOver says that a conversation has been idle for Config.SessionIdle.
type sessionIdleOver struct{ session string }

// conversationOf returns nil for a one-shot run.
func (p *poolActor) conversationOf(id runID) *conversation {
	return p.directory.active[p.runs[id].request.SessionID]
}

// advanceConversation carries out a conversation's next step. It is called after each change to one.
func (p *poolActor) advanceConversation(c *conversation) {
	p.stopTimer(sessionIdleOver{c.id})
	if p.state >= poolClosing {
		return // cleanUp answers its closers
	}
	owner := p.fleet.get(c.runtime)
	switch next, _, runWaiting := p.scheduler.next(queueID{session: c.id}); c.next(runWaiting, owner) {
	case stepStartRun:
		c.state = conversationBusy
		p.scheduler.move(next, queueID{runtime: c.runtime})
	case stepClose:
		c.state = conversationClosing
		p.ctx.Send(owner.actor, closeSession{session: c.id})
	case stepDeactivate:
		p.directory.deactivate(c)
		c.answerClosers(nil)
	case stepAnswerClosers:
		c.answerClosers(nil)
	case stepStartIdleTimer:
		p.startTimer(sessionIdleOver{c.id}, p.cfg.SessionIdle)
	case stepWait:
	}
}

func (p *poolActor) closeConversation(id string, from caller[messages.Done]) {
	c := p.directory.active[id]
	if c == nil {
		replyDone(from, nil)
		return
	}
	c.closers = append(c.closers, from)
	if c.state == conversationUnclosable {
		c.state = conversationIdle // so that it is tried again
	}
	p.advanceConversation(c)
}

func (p *poolActor) conversationClosed(m sessionClosed) {
	c := p.directory.active[m.session]
	if !m.stillOpen {
		c.stored = m.stored
		p.detach(c)
		return
	}
	c.state = conversationUnclosable
	// If the runtime is ending, the closers do not need the error: its end closes the session.
	if m.err != nil && p.fleet.get(c.runtime).state == messages.StateReady {
		c.answerClosers(m.err)
	}
	p.advanceConversation(c)
}

// detach records that no runtime holds c any more.
func (p *poolActor) detach(c *conversation) {
	p.fleet.get(c.runtime).conversations--
	c.runtime = 0
	if c.state != conversationBusy {
		c.state = conversationIdle
	}
	p.advanceConversation(c)
}

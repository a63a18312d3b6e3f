package actors

import (
	"github.com/asynkron/protoactor-go/ctxext"

	"github.com/troupe/troupe/messages"
)

// A conversation is a named session that has runs, or that a runtime holds.
// Its runs take turns: two prompts on one session would share one idle.
type conversation struct {
	id      string
	past    past
	slot    *slot // the only runtime that may serve it, until it lets go
	current *job  // offered, or in flight
	line    queue // the jobs behind current

	unwanted bool // its runtime should let go of it
	evicting bool
	kept     bool // its runtime could not
	saved    bool // its log alone tells its past
	idle     alarm
	closers  []caller[messages.Done]
}

// A ledger remembers the conversations that no process holds and no log vouches
// for, so that none starts anew unnoticed. It outlives a restart of the Pool.
type ledger map[string]past

var ledgerID = ctxext.NextContextExtensionID()

func (ledger) ExtensionID() ctxext.ContextExtensionID { return ledgerID }

func (p *poolActor) conversation(id string) *conversation {
	c := p.conversations[id]
	if c == nil {
		c = &conversation{id: id, past: p.ledger[id]}
		p.conversations[id] = c
		delete(p.ledger, id)
	}
	return c
}

// proceed gives a conversation its next step, if it is between two.
func (p *poolActor) proceed(c *conversation) {
	if c.current != nil || c.evicting || p.end != nil {
		return
	}
	c.idle.stop()
	s, next := c.slot, c.line.first()
	finished := next == nil && (c.unwanted || c.past == blank || len(c.closers) > 0)
	switch {
	case s != nil && !c.kept && (finished || s.retired && s.frees):
		c.evicting = true
		p.ctx.Send(s.actor, eviction{conversation: c, sessionID: c.id})
	case next != nil:
		next.dequeue()
		c.current, c.unwanted, c.kept = next, false, false
		p.offer(next)
	case s == nil:
		p.forget(c)
	case c.kept && s.state == messages.StateReady:
		c.closed(nil)
	case s.frees && !c.kept:
		c.idle.set(p.self, p.cfg.SessionIdle, func() {
			c.unwanted = true
			p.proceed(c)
		})
	}
}

func (p *poolActor) bind(c *conversation, s *slot) {
	c.slot, c.saved, s.conversations[c] = s, false, struct{}{}
}

func (p *poolActor) unbind(c *conversation) {
	delete(c.slot.conversations, c)
	c.slot, c.evicting, c.kept = nil, false, false
	if j := c.current; j != nil && j.queue != nil {
		j.dequeue()
		p.offer(j)
	}
	p.proceed(c)
}

func (p *poolActor) evicted(m evicted) {
	c := m.conversation
	switch {
	case c.slot != m.slot || !c.evicting:
	case m.kept:
		c.evicting, c.kept = false, true
		if m.err != nil && p.end == nil && c.slot.state == messages.StateReady { // a runtime that is ending lets go soon
			c.closed(m.err)
		}
		p.proceed(c)
	default:
		c.saved = m.saved
		p.unbind(c)
	}
}

func (p *poolActor) forget(c *conversation) {
	delete(p.conversations, c.id)
	if c.past != blank && !c.saved {
		p.ledger[c.id] = c.past
	}
	c.closed(nil)
}

func (p *poolActor) closeSession(id string, from caller[messages.Done]) {
	c := p.conversations[id]
	if c == nil {
		done(from, nil)
		return
	}
	c.closers, c.kept = append(c.closers, from), false
	p.proceed(c)
}

func (c *conversation) closed(err error) {
	for _, closer := range c.closers {
		done(closer, err)
	}
	c.closers = nil
}

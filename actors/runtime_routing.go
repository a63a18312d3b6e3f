package actors

import (
	"slices"
	"time"

	"go.uber.org/zap"

	"github.com/troupe/troupe/messages"
	"github.com/troupe/troupe/wire"
)

// A session is one that the process holds: a root, or a subagent under one.
type session struct {
	id           string
	parent, root *session

	// For a root:
	descendants []string
	task        *task // the run that it serves
	claimed     bool  // no other runtime may write its log
	open        bool  // the process has its history
}

func (s *session) within(id string) bool {
	for ; s != nil; s = s.parent {
		if s.id == id {
			return true
		}
	}
	return false
}

// rootSession returns the root with that id, which may be new.
func (r *runtimeActor) rootSession(id string) *session {
	s := r.sessions[id]
	if s == nil || s.parent != nil {
		s = &session{id: id}
		s.root, r.sessions[id] = s, s
	}
	return s
}

func (r *runtimeActor) forgetSession(root *session) {
	delete(r.sessions, root.id)
	for _, id := range root.descendants {
		if s := r.sessions[id]; s != nil && s.root == root {
			delete(r.sessions, id)
		}
	}
}

// adopt records a subagent. A session keeps its first place, so lineage cannot loop.
func (r *runtimeActor) adopt(parentID, childID string) {
	parent := r.sessions[parentID]
	if parent == nil && r.cfg.NoHandshake { // its prompts pass through as plain requests
		parent = r.rootSession(parentID)
	}
	if parent != nil && r.sessions[childID] == nil {
		r.sessions[childID] = &session{id: childID, parent: parent, root: parent.root}
		parent.root.descendants = append(parent.root.descendants, childID)
	}
}

func (r *runtimeActor) route(b *batch) {
	if len(b.frames) > 0 {
		r.probe.heard, r.probe.suspect = time.Now(), false
	}
	for i := range b.frames {
		switch frame := &b.frames[i]; {
		case frame.RPC == nil:
			r.notify(&frame.Notification)
		case frame.Method == "":
			r.respond(frame.RPC)
		default:
			r.serve(frame)
		}
	}
	if r.skipped = b.skipped; r.skipped >= 2*r.skipsLogged { // as the count doubles, so that a flood stays out of the log
		r.logSkipped()
	}
	r.ctx.Send(r.reader, credit{batch: b})
}

func (r *runtimeActor) logSkipped() {
	if r.skipped > r.skipsLogged {
		r.skipsLogged = r.skipped
		r.cfg.Logger.Warn("skipped lines on stdout that are not frames", zap.Int("pid", r.pid()), zap.Int("skipped", r.skipped))
	}
}

func (r *runtimeActor) notify(n *wire.Notification) {
	var child string
	if n.Method != wire.SessionEvent {
		subagent, ok := n.Subagent()
		if child = subagent.ChildSessionID; ok && n.Method == wire.SubagentStarted {
			r.adopt(n.SessionID, child)
		} else if n.Method == wire.QuestionCanceled {
			r.withdrawQuestion(n)
		}
	}

	s := r.sessions[n.SessionID]
	if s != nil && s.root.task != nil && s.root.task.actor != nil {
		r.ctx.Send(s.root.task.actor, (*notice)(n))
	}

	if len(r.subscriptions) > 0 {
		r.subscriptions = slices.DeleteFunc(r.subscriptions, func(sub *messages.Subscribe) bool {
			wanted := sub.Tree == "" || sub.Tree == n.SessionID || sub.Tree == child || s.within(sub.Tree)
			return wanted && sub.Feed.Push(*n) != nil
		})
	}
}

func (r *runtimeActor) subscribe(m *messages.Subscribe) error {
	if r.pool == nil && (r.closing || r.state >= reaped) {
		m.Feed.End(r.endError())
		return r.endError()
	}
	r.subscriptions = slices.DeleteFunc(r.subscriptions, func(sub *messages.Subscribe) bool { return sub.Feed == m.Feed || sub.Feed.Ended() })
	r.subscriptions = append(r.subscriptions, m)
	return nil
}

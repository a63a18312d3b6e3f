package actors

import (
	"fmt"
	"slices"

	"github.com/asynkron/protoactor-go/actor"
	"go.uber.org/zap"

	"github.com/troupe/troupe/messages"
	"github.com/troupe/troupe/wire"
)

// A router is the part of a Runtime that spawns its Sessions, and passes each
// frame and each message from the owner to the right one.
type router struct {
	cfg            *settings
	ctx            actor.Context // the Runtime's
	runtime, owner address
	link           *link // nil until there is a process

	routes        routes
	runs          map[runID]bool // that Sessions have yet to release
	subscriptions []*messages.Subscribe

	skipped, skippedLogged int // lines that were not frames
}

func (r *router) attach(link *link) {
	r.link = link
	r.dropSubscriptions(hasEnded)
}

func (r *router) startRun(m startRun) {
	if r.routes.isSubagent(m.session) { // a Session for it would take frames from its root's run
		err := messages.NotSent(fmt.Errorf("%w: %s belongs to a subagent", messages.ErrSessionLost, m.session))
		r.owner.post(runReport{id: m.id, session: m.session, answer: &runAnswer{err: err}, released: &runRelease{history: m.history}})
		return
	}
	if r.routes[m.session] == nil {
		r.routes.addRoot(m.session, r.ctx.Spawn(sessionProps(r.link, r.runtime, m.session)))
	}
	r.runs[m.id] = true
	r.ctx.Send(r.routes.sessionFor(m.session), m)
}

func (r *router) runReported(m runReport) {
	if m.released != nil {
		r.routes[m.session].run = nil
		delete(r.runs, m.id)
		if messages.IsOneShot(m.session) {
			r.removeSession(m.session)
		}
	}
	r.owner.post(m)
}

func (r *router) closeSession(m closeSession) {
	if r.routes[m.session] == nil || r.routes.isSubagent(m.session) {
		r.owner.post(sessionClosed{session: m.session})
		return
	}
	r.ctx.Send(r.routes.sessionFor(m.session), m)
}

func (r *router) sessionClosed(m sessionClosed) {
	if !m.stillOpen {
		r.removeSession(m.session)
	}
	r.owner.post(m)
}

func (r *router) removeSession(id string) {
	r.ctx.Poison(r.routes.sessionFor(id)) // and not Stop, which would drop the requests in its actorBase
	r.routes.removeRoot(id)
}

// failWork fails the process's requests, in both directions, and its runs.
func (r *router) failWork(err error) {
	if r.link == nil {
		return
	}
	r.link.handlers.close(err)
	r.link.rpc.close(err)
	for _, route := range r.routes {
		if route.session != nil {
			r.ctx.Send(route.session, processEnded{err: err})
		}
	}
}

func (r *router) route(frames []wire.Frame) {
	for len(frames) > 0 {
		n := 1
		switch frame := &frames[0]; {
		case frame.RPC == nil:
			n = r.routeNotifications(frames)
		case frame.Method == "":
			r.link.rpc.deliver(frame.RPC)
		default:
			r.routeRequest(frame)
		}
		frames = frames[n:]
	}
}

// countSkipped logs the count each time it doubles, so that a flood stays out of the log.
func (r *router) countSkipped(total int) {
	if r.skipped = total; r.skipped >= 2*r.skippedLogged {
		r.logSkipped()
	}
}

// routeNotifications sends the leading notifications that are about one session
// in one message, and returns how many those were. They go straight to the Run,
// which spares each of them a hop through the Session.
func (r *router) routeNotifications(frames []wire.Frame) int {
	id, n := frames[0].SessionID, 0
	for ; n < len(frames) && frames[n].RPC == nil && frames[n].SessionID == id; n++ {
		r.observe(&frames[n].Notification)
	}
	if run := r.routes.runFor(id); run != nil {
		r.ctx.Send(run, notifications{frames: frames[:n:n]})
	}
	return n
}

// observe learns lineage from a notification, and gives it to the subscribers.
func (r *router) observe(n *wire.Notification) {
	var child string
	if n.Method != wire.SessionEvent {
		subagent, ok := n.Subagent()
		if child = subagent.ChildSessionID; ok && n.Method == wire.SubagentStarted {
			r.hostsRoot(n.SessionID)
			r.routes.addSubagent(n.SessionID, child)
		}
	}
	if len(r.subscriptions) > 0 {
		r.dropSubscriptions(func(s *messages.Subscribe) bool {
			wanted := s.Tree == "" || s.Tree == child || r.routes.isWithin(n.SessionID, s.Tree)
			return wanted && s.Feed.Push(*n) != nil
		})
	}
}

func (r *router) routeRequest(frame *wire.Frame) {
	in := r.link.handlers.accept(frame)
	if in == nil {
		return
	}
	if session := r.routes.sessionFor(frame.SessionID); session != nil {
		r.ctx.Send(session, in)
	} else {
		r.link.handlers.serve(scope{ctx: in.ctx, session: r.hostsRoot(frame.SessionID)}, in)
	}
}

// hostsRoot returns the root of a session that the host prompts with requests of
// its own, and learns it if it is new. It returns "" if the host cannot do that.
func (r *router) hostsRoot(id string) string {
	if !r.cfg.noHandshake || id == "" {
		return ""
	}
	if r.routes[id] == nil {
		r.routes.addRoot(id, nil)
	}
	return r.routes[id].root.id
}

func (r *router) subscribe(m *messages.Subscribe) {
	r.subscriptions = append(slices.DeleteFunc(r.subscriptions, func(s *messages.Subscribe) bool { return s.Feed == m.Feed }), m)
	r.dropSubscriptions(hasEnded)
}

func hasEnded(s *messages.Subscribe) bool { return s.Feed.Ended() }

func (r *router) dropSubscriptions(should func(*messages.Subscribe) bool) {
	if r.subscriptions = slices.DeleteFunc(r.subscriptions, should); r.link != nil {
		r.link.subscribed.Store(len(r.subscriptions) > 0)
	}
}

func (r *router) logSkipped() {
	if r.skipped > r.skippedLogged {
		r.skippedLogged = r.skipped
		r.cfg.Logger.Warn("skipped lines on stdout that are not frames", zap.Int("pid", r.link.pid), zap.Int("skipped", r.skipped))
	}
}

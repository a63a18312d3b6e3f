package actors

import "github.com/asynkron/protoactor-go/actor"

// routes finds the actors for a session id, which may be a subagent's.
type routes map[string]*route

// A route is the place of a session among its ancestors.
type route struct {
	id           string
	parent, root *route

	// Only a root has these.
	session     *actor.PID // nil if the host prompts the session with its own requests
	run         *actor.PID // nil between runs
	descendants []string
}

func (r routes) addRoot(id string, pid *actor.PID) {
	root := &route{id: id, session: pid}
	root.root, r[id] = root, root
}

// addSubagent ignores a child that is already known, so lineage cannot loop.
func (r routes) addSubagent(parentID, childID string) {
	if parent := r[parentID]; parent != nil && r[childID] == nil {
		r[childID] = &route{id: childID, parent: parent, root: parent.root}
		parent.root.descendants = append(parent.root.descendants, childID)
	}
}

// removeRoot forgets a root and its subagents.
func (r routes) removeRoot(id string) {
	for _, descendant := range r[id].descendants {
		delete(r, descendant)
	}
	delete(r, id)
}

// sessionFor returns the Session that the session id belongs to, or nil.
func (r routes) sessionFor(id string) *actor.PID {
	if found := r[id]; found != nil {
		return found.root.session
	}
	return nil
}

// runFor returns the Run that wants the notifications of the session id, or nil.
func (r routes) runFor(id string) *actor.PID {
	if found := r[id]; found != nil {
		return found.root.run
	}
	return nil
}

func (r routes) isSubagent(id string) bool { return r[id] != nil && r[id].parent != nil }

// isWithin reports whether the session id is ancestor, or descends from it.
func (r routes) isWithin(id, ancestor string) bool {
	for found := r[id]; found != nil; found = found.parent {
		if found.id == ancestor {
			return true
		}
	}
	return id == ancestor
}

func (r routes) hasSession(pid *actor.PID) bool {
	for _, found := range r {
		if found.session != nil && found.session.Equal(pid) {
			return true
		}
	}
	return false
}

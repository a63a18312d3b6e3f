package actors

import "github.com/troupe/troupe/wire"

type subagentState int

const (
	subagentStarted subagentState = iota
	subagentRunning
	subagentIdle // it may be waiting for subagents of its own
	subagentFinished
)

// subagents tracks those that one run started, at any depth. It ignores any that earlier runs left.
type subagents struct {
	states map[string]subagentState
	count  [subagentFinished + 1]int
}

func (s *subagents) unfinished() int { return len(s.states) - s.count[subagentFinished] }

// update records what n says about the descendants of root. Status is n.Status().
func (s *subagents) update(root string, n *wire.Notification, status string) {
	sender, senderKnown := s.states[n.SessionID]
	subagent, aboutChild := n.Subagent()
	child, childKnown := s.states[subagent.ChildSessionID]
	switch {
	case !aboutChild:
		if senderKnown && sender != subagentFinished && status == "running" {
			s.set(n.SessionID, subagentRunning)
		} else if sender == subagentRunning && status == "idle" {
			s.set(n.SessionID, subagentIdle)
		}
	case n.Method == wire.SubagentFinished:
		if childKnown {
			s.set(subagent.ChildSessionID, subagentFinished)
		}
	case subagent.ChildSessionID == root, childKnown && child != subagentFinished:
		// The lineage loops, so this start is ignored.
	case senderKnown || n.SessionID == root:
		s.set(subagent.ChildSessionID, subagentStarted)
	}
}

func (s *subagents) set(id string, next subagentState) {
	if previous, known := s.states[id]; known {
		s.count[previous]--
	} else if s.states == nil {
		s.states = map[string]subagentState{}
	}
	s.states[id] = next
	s.count[next]++
}

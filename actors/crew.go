package actors

import "github.com/troupe/troupe/wire"

// A shift is where a subagent stands.
type shift int

const (
	hired shift = iota
	running
	resting // idle, but it may be waiting for subagents of its own
	finished
)

// A crew is the subagents that one run set to work, at any depth. Those that
// earlier runs left behind are not its business.
type crew struct {
	members map[string]shift
	count   [finished + 1]int
}

func (c *crew) working() int { return len(c.members) - c.count[finished] }

// update notes what n, whose Status is status, says about the descendants of root.
func (c *crew) update(root string, n *wire.Notification, status string) {
	sender, senderKnown := c.members[n.SessionID]
	subagent, aboutChild := n.Subagent()
	child, childKnown := c.members[subagent.ChildSessionID]
	switch {
	case !aboutChild:
		if senderKnown && sender != finished && status == "running" {
			c.set(n.SessionID, running)
		} else if sender == running && status == "idle" {
			c.set(n.SessionID, resting)
		}
	case n.Method == wire.SubagentFinished:
		if childKnown {
			c.set(subagent.ChildSessionID, finished)
		}
	case subagent.ChildSessionID == root, childKnown && child != finished: // lineage that loops
	case senderKnown || n.SessionID == root:
		c.set(subagent.ChildSessionID, hired)
	}
}

func (c *crew) set(id string, next shift) {
	if previous, known := c.members[id]; known {
		c.count[previous]--
	} else if c.members == nil {
		c.members = map[string]shift{}
	}
	c.members[id] = next
	c.count[next]++
}

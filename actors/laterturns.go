package actors

import "github.com/troupe/troupe/wire"

// laterTurns tracks what a run's root has begun, other than subagents, that makes
// a stock runtime start more turns after it has gone idle.
type laterTurns struct {
	jobs       map[string]bool // the commands that are running, by id
	jobNotice  bool            // one has ended since the root went idle
	goalActive bool
}

func (l *laterTurns) expected() bool { return len(l.jobs) > 0 || l.jobNotice || l.goalActive }

// update records a notification of the root's. wasIdle is the root's status before it.
func (l *laterTurns) update(n *wire.Notification, wasIdle bool) {
	if n.Event.Type == wire.EventAssistantChunk {
		return // most are, and data would be allocated for each
	}
	var data struct {
		JobID string `json:"jobId"`
		Goal  struct {
			Phase string `json:"phase"`
		} `json:"goal"`
	}
	switch n.Event.Type {
	case "job/registered":
		if l.jobs == nil {
			l.jobs = map[string]bool{}
		}
		if wire.Decode(n.Event.Data, &data) == nil {
			l.jobs[data.JobID] = true
		}
	case "job/settled":
		if wire.Decode(n.Event.Data, &data) == nil && l.jobs[data.JobID] {
			delete(l.jobs, data.JobID)
			l.jobNotice = wasIdle
		}
	case "goal/change":
		l.goalActive = wire.Decode(n.Event.Data, &data) == nil && data.Goal.Phase == "active"
	case wire.EventTurnEnd:
		end, _ := n.Event.TurnEnd()
		l.jobNotice = false
		l.goalActive = l.goalActive && end.Kind == "completed" // the runtime does not go on after a failure
	}
}

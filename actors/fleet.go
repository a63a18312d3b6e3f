package actors

import (
	"cmp"
	"slices"

	"github.com/asynkron/protoactor-go/actor"

	"github.com/troupe/troupe/messages"
	"github.com/troupe/troupe/supervisor"
)

// The defaults of Config.RecycleAfter. A process that cannot close sessions grows and slows with each one.
const (
	recycleWithoutClose = 300
	recycleWithClose    = 30_000
)

// minFaults is how many runs in a row a runtime may fail by its own fault before it is replaced.
const minFaults = 5

// A fleet is the runtimes of a Pool. It decides where new sessions go, which
// processes to start, and which to recycle. Until the Pool closes, exactly
// Config.Runtimes members are not retired.
type fleet struct {
	cfg      *Config
	members  []*member // oldest first
	lastID   runtimeID
	restarts int // those of removed members included
	// replaced counts the runtimes replaced for their faults since a run last succeeded. Each doubles
	// the faults that the next is allowed, because the cause may be one that they all share.
	replaced int
}

// A member is what a Pool knows of one Runtime actor, across its restarts.
type member struct {
	id       runtimeID
	actor    *actor.PID
	strategy *supervisor.Strategy
	// decision is about its last failure. It is zero if it has been ready since.
	decision supervisor.Decision
	restarts int

	state    messages.RuntimeState
	eager    bool // its process is to be started even without load
	expected bool // it is starting, and its share of the waiting runs is kept for it
	retired  bool // it takes no new sessions, and is not restarted
	processInfo
}

// processInfo is the part of a member that starts afresh with each process.
type processInfo struct {
	pid                 int
	canClose, canResume bool
	sessions            int // that it has been given so far
	conversations       int // that it holds now
	runs                int // in flight
	faults              int // runs in a row that failed by its own fault
	unanswered          int // those of the runs whose callers still wait
}

// isPinned reports whether a conversation would be lost with the process.
func (m *member) isPinned() bool { return m.conversations > 0 && !m.canResume }

func (m *member) hasProcess() bool {
	return m.state != messages.StateIdle && m.state != messages.StateBackoff
}

func (f *fleet) add() *member {
	f.lastID++
	m := &member{id: f.lastID, strategy: supervisor.NewStrategy(f.cfg.Restart), state: messages.StateIdle}
	f.members = append(f.members, m)
	return m
}

func (f *fleet) remove(m *member) {
	f.members = slices.DeleteFunc(f.members, func(other *member) bool { return other == m })
}

// get returns nil for an id that is zero or has been removed.
func (f *fleet) get(id runtimeID) *member {
	for _, m := range f.members {
		if m.id == id {
			return m
		}
	}
	return nil
}

// maxProcesses leaves room for the active runtimes, for the retired ones that
// conversations pin (at most twice as many: see place), and for one that is finishing its runs.
func (f *fleet) maxProcesses() int { return 3*f.cfg.Runtimes + 1 }

func (f *fleet) hasRoom(m *member) bool {
	return m.state == messages.StateReady && m.runs < f.cfg.MaxRunsPerRuntime
}

// hasRoomFor lets a run that another awaits pass the bound, since all the runs in flight may be waiting for it.
func (f *fleet) hasRoomFor(m *member, awaited bool) bool {
	return f.hasRoom(m) || awaited && m.state == messages.StateReady
}

// place chooses the runtime for a session that none holds, or nil if it must wait.
//
// Once conversations pin more retired processes than there are active ones, a new
// conversation joins the newest of those, with or without room, rather than pin another.
func (f *fleet) place(isConversation, awaited bool) *member {
	var best, newestPinned *member
	pinned := 0
	for _, m := range f.members {
		switch {
		case m.retired && m.state == messages.StateReady && m.isPinned():
			pinned, newestPinned = pinned+1, m
		case m.retired || !f.hasRoomFor(m, awaited):
		// The count of conversations breaks ties, so that they spread even if they start one by one.
		case best == nil || cmp.Or(cmp.Compare(m.runs, best.runs), cmp.Compare(m.conversations, best.conversations)) < 0:
			best = m
		}
	}
	if isConversation && pinned > f.cfg.Runtimes {
		return newestPinned
	}
	return best
}

// keepsForExpected reports whether the waiting runs should stay for the expected
// members, because they would leave those no busier than m already is.
func (f *fleet) keepsForExpected(m *member, waiting int) bool {
	share := 0
	for _, other := range f.members {
		if other.expected {
			share += m.runs
		}
	}
	return waiting <= min(share, f.cfg.Limits.QueuedRuns)
}

// toStart returns the members whose processes should start now, given how many runs wait for any runtime.
// A process can use only one core, so each run is a reason for one more process.
func (f *fleet) toStart(waiting int) (start []*member) {
	shortfall, processes := waiting, 0
	for _, m := range f.members {
		if m.hasProcess() {
			processes++
		}
		if !m.retired && (m.state == messages.StateStarting || m.state == messages.StateReady) {
			shortfall += m.unanswered
			if m.unanswered > 0 || m.runs < f.cfg.MaxRunsPerRuntime { // one that is full of abandoned runs serves nobody
				shortfall--
			}
		}
	}
	for _, m := range f.members {
		if m.state == messages.StateIdle && (m.eager || shortfall > 0) && processes < f.maxProcesses() {
			start, shortfall, processes = append(start, m), shortfall-1, processes+1
		}
	}
	return start
}

// recordOutcome counts a run's outcome against the runtime that had it.
func (f *fleet) recordOutcome(m *member, err error) {
	if err == nil {
		m.faults, f.replaced = 0, 0
	} else if blamesRuntime(err) {
		m.faults++
	}
}

// The reasons to retire a runtime.
const (
	retireSessions  = "sessions"
	retireFailing   = "failing"
	retireAbandoned = "abandoned"
)

// retireReason returns why m should be retired now, or "". It waits until a successor could
// start without waiting for a run to end, and until then m keeps taking sessions.
func (f *fleet) retireReason(m *member) string {
	limit := f.cfg.RecycleAfter
	if limit == 0 && m.canClose {
		limit = recycleWithClose
	}
	limit = cmp.Or(limit, recycleWithoutClose)
	switch {
	case m.retired || limit < 0:
	case m.faults >= minFaults<<f.replaced && f.hasRoomForSuccessor():
		return retireFailing
	case m.sessions >= limit && f.hasRoomForSuccessor():
		return retireSessions
	}
	return ""
}

func (f *fleet) hasRoomForSuccessor() bool {
	staying := 0
	for _, other := range f.members {
		if !other.retired || other.state != messages.StateStopping {
			staying++
		}
	}
	return staying < f.maxProcesses()
}

// mayBecomeReady reports whether any runtime is ready, or is on its way there with attempts left.
func (f *fleet) mayBecomeReady() bool {
	return slices.ContainsFunc(f.members, func(m *member) bool {
		return !m.retired && m.decision.Action != supervisor.GiveUp && (m.state != messages.StateIdle || m.eager)
	})
}

func (f *fleet) room() messages.Room {
	room := messages.Room{Runs: f.cfg.Capacity()}
	for _, m := range f.members {
		room.Ready = room.Ready || m.state == messages.StateReady && !m.retired
		room.Runs -= m.runs - m.unanswered
	}
	return room
}

func (f *fleet) stats() (stats []messages.RuntimeStats) {
	for _, m := range f.members {
		state := m.state
		if m.retired && state == messages.StateReady {
			state = messages.StateDraining
		}
		stats = append(stats, messages.RuntimeStats{ID: int(m.id), State: state, PID: m.pid, Restarts: m.restarts, Runs: m.runs, Sessions: m.sessions})
	}
	return stats
}

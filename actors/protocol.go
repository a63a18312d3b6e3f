package actors

import (
	"github.com/asynkron/protoactor-go/actor"

	"github.com/troupe/troupe/internal/driver"
	"github.com/troupe/troupe/messages"
)

// This file holds what a Pool, its Runtimes and their Sessions say to each other.
// A Runtime passes on the messages between its Sessions and the Pool, so the
// Pool gets them in order, and before runtimeGone.

// A runID names a run. Ids rise in the order that runs arrive.
type runID uint64

// A runtimeID names a Runtime across its restarts. Zero means none.
type runtimeID int

// From the Pool.
type (
	// startProcess asks an idle Runtime to start its process.
	startProcess struct{ private }
	// closeRuntime asks a Runtime to fail its runs, end its process by the ladder, and stop.
	closeRuntime struct{ private }
	// startRun gives a session a run. The session has no other run in flight.
	startRun struct {
		private
		id      runID
		session string
		history driver.History
		request *messages.Run // nobody changes it once it is admitted
	}
	// closeSession asks for a conversation that has no run in flight to be closed.
	closeSession struct {
		private
		session string
	}
)

// From a Session.
type (
	// runStarted tells the Runtime where to send a session's notifications until
	// the run is released. It is posted before the prompt is written, so it precedes them all.
	runStarted struct {
		session string
		run     *actor.PID
	}
	// runReport says that a run has its answer, that its session is free again, or both.
	runReport struct {
		id       runID
		session  string
		answer   *runAnswer // in at most one report of a run
		released *runRelease
	}
	runAnswer struct {
		result *messages.Result
		err    error
		store  messages.StoreReply
	}
	// runRelease is in the last report of a run.
	runRelease struct {
		// requeueCause, if set, hands the run back without an answer. It is why the
		// runtime could not take the prompt, which another runtime may be sent.
		requeueCause error
		history      driver.History
		open         bool // the process has the conversation open
		canResume    bool // the process is known to resume conversations
	}
	// sessionClosed answers closeSession.
	sessionClosed struct {
		session string
		// stillOpen means that the process still has the session, so no other may resume it.
		stillOpen bool
		// err is why it is still open, unless the runtime simply cannot close sessions.
		err error
		// stored means that the session was open and closed cleanly, so its log is whole.
		stored bool
	}
)

// From a Runtime.
type (
	runtimeReady struct {
		id       runtimeID
		canClose bool
		rpc      *rpc // for the host's own requests
	}
	// runtimeStopping says that the process is being ended, and takes no more work.
	runtimeStopping struct{ id runtimeID }
	runtimeEvent    struct {
		id    runtimeID
		event messages.LifecycleEvent
	}
	// runtimeGone is the last message of an incarnation. Unlike proto.actor's
	// Failure and Terminated, it does not overtake the earlier ones.
	runtimeGone struct {
		id      runtimeID
		stopped bool // for good, rather than restarted
		// unreleased holds the runs that it read and never released, as happens after
		// a panic. Their prompts may have run. It never read any others that it was sent.
		unreleased map[runID]bool
	}
)

// returnRun is the report that hands back a run whose prompt was not sent.
func returnRun(m startRun, cause error) runReport {
	return runReport{id: m.id, session: m.session, released: &runRelease{requeueCause: cause, history: m.history}}
}

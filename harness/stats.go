package harness

import "github.com/troupe/troupe/messages"

// Stats is a snapshot of a Harness. It is [messages.Stats].
//
//	Runtimes   []RuntimeStats
//	Queued     int // runs that wait for room, or for their session
//	Unanswered int // runs whose callers wait, queued or in flight
//	Restarts   int // since the Harness was made
//	Model      ModelStats
type Stats = messages.Stats

// ModelStats counts the model calls that a Harness makes for the bundled runtime or dsh. It is [messages.ModelStats].
//
//	Calls   int // being answered now
//	Waiting int // waiting now, for the limiter or to be tried again
//	Retries int // attempts so far that failed and were made again
//	Refused int // attempts so far that got 429 or 503
type ModelStats = messages.ModelStats

// RuntimeStats is a snapshot of one runtime. It is [messages.RuntimeStats].
//
//	ID       int // the same across restarts
//	State    RuntimeState
//	PID      int // 0 without a process
//	Restarts int
//	Runs     int // in flight, abandoned ones included
//	Sessions int // given to this process so far
type RuntimeStats = messages.RuntimeStats

// A RuntimeState is a string that says what a runtime is doing. It is [messages.RuntimeState].
type RuntimeState = messages.RuntimeState

// The states of a runtime.
const (
	StateIdle     RuntimeState = messages.StateIdle // it has no process, until load needs one
	StateStarting RuntimeState = messages.StateStarting
	StateReady    RuntimeState = messages.StateReady
	StateDraining RuntimeState = messages.StateDraining // it was recycled, and has runs or conversations left
	StateStopping RuntimeState = messages.StateStopping
	StateBackoff  RuntimeState = messages.StateBackoff // it failed, and waits to start again
)

// A LifecycleEvent is one step in a runtime's life. It is [messages.LifecycleEvent].
//
//	Time    time.Time
//	Kind    LifecycleKind // which says which of the last four fields are set
//	Runtime int           // as in RuntimeStats.ID
//	PID     int
//	Rung    string        // "shutdown", "eof", "sigterm" or "sigkill"
//	Reason  string        // "sessions", "failing" or "abandoned"
//	Delay   time.Duration
//	Err     error
//
//	Size() int // the memory that keeping it costs
type LifecycleEvent = messages.LifecycleEvent

// A LifecycleKind is a string that says what happened to a runtime. It is [messages.LifecycleKind].
type LifecycleKind = messages.LifecycleKind

// The kinds of [LifecycleEvent].
const (
	LifecycleStart   LifecycleKind = messages.LifecycleStart   // its process exists
	LifecycleReady   LifecycleKind = messages.LifecycleReady   // it passed the handshake
	LifecycleRung    LifecycleKind = messages.LifecycleRung    // the shutdown ladder reached Rung
	LifecycleExit    LifecycleKind = messages.LifecycleExit    // it was reaped; Rung ended it, if set
	LifecycleFailure LifecycleKind = messages.LifecycleFailure // it failed with Err
	LifecycleBackoff LifecycleKind = messages.LifecycleBackoff // it will not start again before Delay
	LifecycleRecycle LifecycleKind = messages.LifecycleRecycle // it takes no new sessions, for Reason
)

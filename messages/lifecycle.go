package messages

import "time"

// A LifecycleKind names what happened to a runtime.
type LifecycleKind string

// The kinds of [LifecycleEvent].
const (
	LifecycleStart   LifecycleKind = "start"   // its process exists
	LifecycleReady   LifecycleKind = "ready"   // it passed the handshake
	LifecycleRung    LifecycleKind = "rung"    // the ladder reached Rung
	LifecycleExit    LifecycleKind = "exit"    // it was reaped; Rung ended it, if set
	LifecycleFailure LifecycleKind = "failure" // it failed with Err
	LifecycleBackoff LifecycleKind = "backoff" // it will not start again before Delay
	LifecycleRecycle LifecycleKind = "recycle" // it takes no new sessions, for Reason
)

// A LifecycleEvent is one step in a runtime's life.
type LifecycleEvent struct {
	Time    time.Time
	Kind    LifecycleKind
	Runtime int // as in [RuntimeStats.ID]
	PID     int
	Rung    string // "shutdown", "eof", "sigterm" or "sigkill"
	Reason  string // "sessions", "failing" or "abandoned"
	Delay   time.Duration
	Err     error
}

// Size estimates the bytes of memory that keeping e costs.
func (e LifecycleEvent) Size() int {
	const header = 128
	if e.Err != nil {
		return header + len(e.Err.Error())
	}
	return header
}

// A RuntimeState says what a runtime is doing, as its Pool sees it.
type RuntimeState string

// The states of a runtime.
const (
	StateIdle     RuntimeState = "idle" // no process, until load needs one
	StateStarting RuntimeState = "starting"
	StateReady    RuntimeState = "ready"
	StateDraining RuntimeState = "draining" // recycled, with work or conversations left
	StateStopping RuntimeState = "stopping"
	StateBackoff  RuntimeState = "backoff"
)

// Room says how much work a Pool can take.
type Room struct {
	// Ready reports whether a runtime is ready for new sessions.
	Ready bool
	// Runs is how many runs callers can have in the Pool at once without any of
	// them waiting for a runtime: the capacity, less the runs that are still in
	// flight although their callers have been answered.
	Runs int
}

// Size estimates the bytes of memory that keeping a Room costs.
func (Room) Size() int { return 16 }

// Stats is a snapshot of a Pool.
type Stats struct {
	private
	Runtimes   []RuntimeStats `json:"runtimes"`
	Queued     int            `json:"queued"`     // runs that wait for room, or for their session
	Unanswered int            `json:"unanswered"` // runs whose callers wait, queued or in flight
	Restarts   int            `json:"restarts"`   // since the Pool began, those of recycled runtimes included
	Model      ModelStats     `json:"model"`      // zero on a stock runtime
}

// RuntimeStats is a snapshot of one runtime.
type RuntimeStats struct {
	ID       int          `json:"id"` // the same across restarts; a successor has a new one
	State    RuntimeState `json:"state"`
	PID      int          `json:"pid"` // 0 without a process
	Restarts int          `json:"restarts"`
	Runs     int          `json:"runs"`     // in flight, abandoned ones included
	Sessions int          `json:"sessions"` // given to this process so far
}

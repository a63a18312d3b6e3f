package messages

import (
	"context"
	"encoding/json"
	"time"

	"github.com/troupe/troupe/wire"
)

// private keeps a message out of proto.actor's dead-letter log, which prints payloads.
type private struct{}

// IgnoreDeadLetterLogging is a marker that proto.actor looks for.
func (private) IgnoreDeadLetterLogging() {}

// Start asks a Pool or a Runtime to get its processes ready. The reply is [Done].
type Start struct {
	private
	Reply chan<- *Done
}

// Done is the reply that carries nothing but an outcome.
type Done struct {
	private
	Err error
}

// Run asks a Pool or a Runtime to run a prompt. The reply is [RunDone].
// A Runtime on its own takes only one-shot runs.
type Run struct {
	private
	Prompt
	// Context cancels the run. Nil never does.
	Context context.Context
	// Live, if set, gets the run's notifications as they come, and ends with io.EOF.
	Live *Feed[wire.Notification]
	// Handlers, by method, answer the requests that the runtime makes about this
	// run's session, in place of the handlers in the Config.
	Handlers map[string]Handler
	// Steering, if set, is read while the run is under way.
	Steering <-chan Steering
	// Query, if set, is asked of any runtime, in place of the Prompt.
	Query *StoreQuery
	Reply chan<- *RunDone
}

// RunDone ends a [Run]. Result is nil if the prompt was not sent, and partial
// with any other error.
type RunDone struct {
	private
	Run    *Run
	Result *Result
	Err    error
	Waited time.Duration // in the Pool's queue
	Store  StoreReply    // the answer to a Query
}

// CloseSession asks a Pool to close a conversation once its runs are over.
// The reply is [Done].
type CloseSession struct {
	private
	SessionID string
	Reply     chan<- *Done
}

// Request asks a Runtime to send any request. The reply is [Response].
type Request struct {
	private
	Method string
	Params json.RawMessage
	// Notify sends it as a notification. The reply comes once it is written.
	Notify bool
	// Context cancels the request. Nil never does.
	Context context.Context
	// Timeout replaces the configured RequestTimeout, if set.
	Timeout time.Duration
	Reply   chan<- *Response
}

// Response answers a [Request].
type Response struct {
	private
	Result json.RawMessage
	Err    error
}

// Subscribe asks a Pool or a Runtime to push notifications to Feed until either
// ends. The reply is [Done].
type Subscribe struct {
	private
	Feed *Feed[wire.Notification]
	// Tree, if set, narrows it to one session and its descendants.
	Tree  string
	Reply chan<- *Done
}

// WatchLifecycle asks a Pool to push lifecycle events to Feed until either
// ends. The reply is [Done].
type WatchLifecycle struct {
	private
	Feed  *Feed[LifecycleEvent]
	Reply chan<- *Done
}

// WatchRoom asks a Pool to push its [Room] to Feed, now and after each change,
// until either ends. The feed ends with the reason that the Pool ended. The reply is [Done].
type WatchRoom struct {
	private
	Feed  *Feed[Room]
	Reply chan<- *Done
}

// GetStats asks a Pool for a snapshot. The reply is [Stats].
type GetStats struct {
	private
	Reply chan<- *Stats
}

// Drain asks a Pool to refuse new runs, and to close once it has answered the
// rest. It has no reply: watch the actor.
type Drain struct{ private }

// Close asks a Pool or a Runtime to fail its runs, end its processes by the
// shutdown ladder, and stop. It has no reply: watch the actor. Stopping the actor directly
// skips the ladder and kills its processes.
type Close struct{ private }

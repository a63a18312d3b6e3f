package messages

import (
	"context"
	"encoding/json"

	"github.com/troupe/troupe/wire"
)

// A Call is one two-way exchange with a harness.Backend. The request goes in.
// Notifications and the runtime's own requests come out, and the replies to
// those go back in. The call's context cancels it, and its outcome is returned.
type Call struct {
	Request CallRequest
	// Observe, if set, gets each notification, on the goroutine that made the
	// call. An error from it cancels the run, and becomes the run's error.
	Observe func(wire.Notification) error
	// Handle answers the runtime's requests whose methods are in Request.Serves.
	Handle Handler
	// Steering, if set, has messages for the run. The backend receives them only while the run is under way.
	Steering <-chan Steering
}

// A Handler answers one request from a runtime, on a goroutine of its own. Its
// context ends when the answer is no longer wanted. The result is sent as JSON.
type Handler func(ctx context.Context, method string, params json.RawMessage) (result any, err error)

// A CallRequest is the part of a [Call] that can be sent to another machine.
type CallRequest struct {
	Prompt
	// Close asks to close the conversation Prompt.SessionID once its runs are
	// over, rather than to run a prompt.
	Close bool `json:"close,omitempty"`
	// Store, if set, asks about stored conversations, rather than to run a prompt.
	Store *StoreRequest `json:"store,omitempty"`
	// Serves lists the methods that the caller answers itself during this run,
	// in place of the handlers in the backend's Config.
	Serves []string `json:"serves,omitempty"`
}

// An Outcome is what a [Call] returns beside its error.
type Outcome struct {
	// Result is a run's. It is nil if the prompt was not sent.
	Result *Result `json:"result,omitempty"`
	// Store answers a [StoreRequest].
	Store StoreReply `json:"store,omitzero"`
}

// Handlers returns Handle for each method in Request.Serves.
func (c *Call) Handlers() map[string]Handler {
	if c.Handle == nil {
		return nil
	}
	handlers := map[string]Handler{}
	for _, method := range c.Request.Serves {
		handlers[method] = c.Handle
	}
	return handlers
}

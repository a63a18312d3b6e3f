package driver

import (
	"context"
	"encoding/json"
)

// A Server is a [Runtime] whose process leaves work to the host.
type Server interface {
	// Service returns what answers a method for a root session, or nil. The session is empty if it is not known.
	Service(session, method string) Service
}

// A Service answers one request. Its context ends when the run fails or is cancelled.
type Service func(ctx context.Context, in *Incoming) (result any, err error)

// An Incoming is a request from the process.
type Incoming struct {
	Params json.RawMessage
	// Context ends when the process withdraws the request, or ends.
	Context context.Context
	// Subscribed means that the process's notifications had a subscriber when the request came.
	Subscribed bool
	// Send streams an item ahead of the response. The channel closes when the item is being written.
	Send func(item any) (taken <-chan struct{})
}

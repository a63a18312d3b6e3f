package cluster

import (
	"errors"
	"fmt"

	"github.com/nats-io/nats.go"

	"github.com/troupe/troupe/harness"
	"github.com/troupe/troupe/messages"
)

var (
	// ErrNodeLost means that a run's node died, was cut off or was closed, and the
	// prompt may have run. The error is a [*harness.TransportClosedError] as well.
	ErrNodeLost = messages.ErrNodeLost
	// ErrUnavailable means that the NATS connection is closed, or that JetStream
	// has not answered for as long as a lease lasts.
	ErrUnavailable = messages.ErrClusterUnavailable
)

var (
	// errElsewhere means that a node certainly did not start a request, so the client may try another node.
	errElsewhere        = errors.New("not on this node")
	errConnectionClosed = fmt.Errorf("%w: %w", ErrUnavailable, nats.ErrConnectionClosed)
)

// A nodeLostError matches both ErrNodeLost and *harness.TransportClosedError.
type nodeLostError struct{ node, why string }

func (e *nodeLostError) Error() string { return fmt.Sprintf("%v: %s %s", ErrNodeLost, e.node, e.why) }

func (e *nodeLostError) Unwrap() error {
	return &harness.TransportClosedError{ExitCode: -1, Cause: ErrNodeLost}
}

// malformed turns an error from decoding a stream into a *harness.ProtocolError. It returns nil for nil.
func malformed(err error) error {
	if err == nil {
		return nil
	}
	return &harness.ProtocolError{Reason: "a call's stream is malformed: " + err.Error()}
}

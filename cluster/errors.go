package cluster

import (
	"errors"
	"fmt"

	"github.com/troupe/troupe/harness"
	"github.com/troupe/troupe/messages"
)

var (
	// ErrNodeLost means that a run's node died, was cut off or was closed, and the
	// prompt may have run. The error is a [*harness.TransportClosedError] as well.
	ErrNodeLost = messages.ErrNodeLost
	// ErrUnavailable means that the NATS connection is closed, or that JetStream
	// has not answered for a lease's length.
	ErrUnavailable = messages.ErrClusterUnavailable
)

// errElsewhere means that a node certainly did not start a request, which is free to go to another.
var errElsewhere = errors.New("not on this node")

func notSent(err error) error { return messages.NotSent(err) }

func nodeLost(node, why string) error {
	return &remoteError{
		text:   fmt.Sprintf("%v: %s %s", ErrNodeLost, node, why),
		causes: []error{ErrNodeLost, &harness.TransportClosedError{ExitCode: -1, Cause: ErrNodeLost}},
	}
}

// A remoteError has the text and the causes of an error in another program.
type remoteError struct {
	text   string
	causes []error
}

func (e *remoteError) Error() string   { return e.text }
func (e *remoteError) Unwrap() []error { return e.causes }

package cluster

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os/exec"

	"github.com/troupe/troupe/harness"
)

var (
	// ErrNodeLost means that a run's node died, was cut off or was closed, and the
	// prompt may have run. The error is a [*harness.TransportClosedError] as well.
	ErrNodeLost = errors.New("node lost")
	// ErrUnavailable means that the NATS connection is closed, or that JetStream
	// has not answered for a lease's length.
	ErrUnavailable = errors.New("cluster unavailable")
)

// errElsewhere means that a node certainly did not start a request, which is free to go to another.
var errElsewhere = errors.New("not on this node")

func notSent(err error) error { return fmt.Errorf("%w (%w)", err, harness.ErrNotSent) }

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

// sentinels are the errors that errors.Is still finds across the network, by their names on the wire.
var sentinels = map[string]error{
	"closed":         harness.ErrClosed,
	"session_lost":   harness.ErrSessionLost,
	"session_locked": harness.ErrSessionLocked,
	"overloaded":     harness.ErrOverloaded,
	"invalid":        harness.ErrInvalid,
	"unresponsive":   harness.ErrUnresponsive,
	"not_sent":       harness.ErrNotSent,
	"node_lost":      ErrNodeLost,
	"unavailable":    ErrUnavailable,
	"unsupported":    errors.ErrUnsupported,
	"canceled":       context.Canceled,
	"deadline":       context.DeadlineExceeded,
	"no_command":     exec.ErrNotFound,
	"no_file":        fs.ErrNotExist,
	"permission":     fs.ErrPermission,
}

// A wireError is an error's text, with all that errors.Is and errors.As would find in it.
type wireError struct {
	Text string   `json:"text"`
	Is   []string `json:"is,omitempty"`

	Launch   *harness.LaunchError          `json:"launch,omitempty"`
	Closed   *harness.TransportClosedError `json:"closed,omitempty"`
	Timeout  *harness.RequestTimeoutError  `json:"timeout,omitempty"`
	Protocol *harness.ProtocolError        `json:"protocol,omitempty"`
	RPC      *harness.RPCError             `json:"rpc,omitempty"`
	Turn     *harness.TurnError            `json:"turn,omitempty"`
	Limit    *harness.LimitError           `json:"limit,omitempty"`
	Panic    *harness.PanicError           `json:"panic,omitempty"`

	// The fields of those that JSON leaves out:
	LaunchErr   *wireError `json:"launchErr,omitempty"`
	ClosedCause *wireError `json:"closedCause,omitempty"`
	PanicValue  string     `json:"panicValue,omitempty"`
}

func encodeError(err error) *wireError {
	if err == nil {
		return nil
	}
	w := &wireError{Text: err.Error()}
	for name, sentinel := range sentinels {
		if errors.Is(err, sentinel) {
			w.Is = append(w.Is, name)
		}
	}
	errors.As(err, &w.Timeout)
	errors.As(err, &w.Protocol)
	errors.As(err, &w.RPC)
	errors.As(err, &w.Turn)
	errors.As(err, &w.Limit)
	if errors.As(err, &w.Launch) {
		w.LaunchErr = encodeError(w.Launch.Err)
	}
	if errors.As(err, &w.Closed) {
		w.ClosedCause = encodeError(w.Closed.Cause)
	}
	if errors.As(err, &w.Panic) {
		w.PanicValue = fmt.Sprint(w.Panic.Value)
	}
	return w
}

func (w *wireError) decode() error {
	if w == nil {
		return nil
	}
	e := &remoteError{text: w.Text}
	if w.Launch != nil {
		w.Launch.Err = w.LaunchErr.decode()
	}
	if w.Closed != nil {
		w.Closed.Cause = w.ClosedCause.decode()
	}
	if w.Panic != nil {
		w.Panic.Value = w.PanicValue
	}
	addCause(e, w.Launch)
	addCause(e, w.Closed)
	addCause(e, w.Timeout)
	addCause(e, w.Protocol)
	addCause(e, w.RPC)
	addCause(e, w.Turn)
	addCause(e, w.Limit)
	addCause(e, w.Panic)
	for _, name := range w.Is {
		if sentinel := sentinels[name]; sentinel != nil {
			e.causes = append(e.causes, sentinel)
		}
	}
	return e
}

func addCause[E interface {
	comparable
	error
}](e *remoteError, cause E) {
	var none E
	if cause != none {
		e.causes = append(e.causes, cause)
	}
}

package messages

import (
	"context"
	"errors"
	"io/fs"
	"os/exec"
)

// An errorKind is one thing that errors.Is or errors.As can find in an error.
type errorKind struct {
	// name is what ErrorKind returns, and how an EncodedError refers to the kind.
	name string
	// Exactly one of sentinel and typed is set.
	sentinel error
	typed    errorType
	// detail means that the kind only adds to another, so ErrorKind skips it.
	detail bool
}

// errorKinds lists every kind. An error that matches several is named after the first.
var errorKinds = []errorKind{
	{name: "canceled", sentinel: context.Canceled},
	{name: "deadline", sentinel: context.DeadlineExceeded},
	{name: "closed", sentinel: ErrClosed},
	{name: "overloaded", sentinel: ErrOverloaded},
	{name: "invalid", sentinel: ErrInvalid},
	{name: "unsupported", sentinel: errors.ErrUnsupported},
	{name: "session_lost", sentinel: ErrSessionLost},
	{name: "session_locked", sentinel: ErrSessionLocked},
	{name: "try_again", sentinel: ErrTryAgain},
	{name: "no_run", sentinel: ErrNoRun},
	{name: "unknown_run", sentinel: ErrUnknownRun},
	{name: "suspended", typed: typeOf[SuspendedError]()},
	{name: "unavailable", sentinel: ErrClusterUnavailable},
	{name: "launch", typed: typeOf[LaunchError]()},
	{name: "transport_closed", typed: typeOf[TransportClosedError]()},
	{name: "timeout", typed: typeOf[RequestTimeoutError]()},
	{name: "auth", sentinel: ErrAuth},
	{name: "no_balance", sentinel: ErrNoBalance},
	{name: "rate_limited", sentinel: ErrRateLimited},
	{name: "context_overflow", sentinel: ErrContextOverflow},
	{name: "content_filtered", sentinel: ErrContentFiltered},
	{name: "invalid_answer", sentinel: ErrInvalidAnswer},
	{name: "turn", typed: typeOf[TurnError]()},
	{name: "rpc", typed: typeOf[RPCError]()},
	{name: "protocol", typed: typeOf[ProtocolError]()},
	{name: "limit", typed: typeOf[LimitError]()},
	{name: "panic", typed: typeOf[PanicError]()},

	{name: "not_sent", sentinel: ErrNotSent, detail: true},
	{name: "unresponsive", sentinel: ErrUnresponsive, detail: true},
	{name: "node_lost", sentinel: ErrNodeLost, detail: true},
	{name: "no_command", sentinel: exec.ErrNotFound, detail: true},
	{name: "no_file", sentinel: fs.ErrNotExist, detail: true},
	{name: "permission", sentinel: fs.ErrPermission, detail: true},
}

// An errorType finds and makes errors of one struct type.
type errorType struct {
	find func(error) error
	zero func() error
}

func typeOf[T any, P interface {
	*T
	error
}]() errorType {
	return errorType{
		find: func(err error) error {
			if found, ok := errors.AsType[P](err); ok {
				return found
			}
			return nil
		},
		zero: func() error { return P(new(T)) },
	}
}

// find returns the error of this kind that err holds, or nil.
func (k *errorKind) find(err error) error {
	if k.sentinel == nil {
		return k.typed.find(err)
	}
	if errors.Is(err, k.sentinel) {
		return k.sentinel
	}
	return nil
}

// ErrorKind names err's kind: "ok" for nil, and "other" for an error that is not Troupe's.
func ErrorKind(err error) string {
	if err == nil {
		return "ok"
	}
	for _, kind := range errorKinds {
		if !kind.detail && kind.find(err) != nil {
			return kind.name
		}
	}
	return "other"
}

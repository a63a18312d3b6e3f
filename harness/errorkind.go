package harness

import (
	"context"
	"errors"
)

// ErrorKind names err's kind with one of a few stable words, for labels and
// reports: "ok" for nil, and "other" for an error that is not Troupe's.
func ErrorKind(err error) string {
	kinds := []struct {
		name    string
		matches bool
	}{
		{"ok", err == nil},
		{"canceled", errors.Is(err, context.Canceled)},
		{"deadline", errors.Is(err, context.DeadlineExceeded)},
		{"closed", errors.Is(err, ErrClosed)},
		{"overloaded", errors.Is(err, ErrOverloaded)},
		{"invalid", errors.Is(err, ErrInvalid)},
		{"unsupported", errors.Is(err, errors.ErrUnsupported)},
		{"session_lost", errors.Is(err, ErrSessionLost)},
		{"session_locked", errors.Is(err, ErrSessionLocked)},
		{"launch", isA[*LaunchError](err)},
		{"transport_closed", isA[*TransportClosedError](err)},
		{"timeout", isA[*RequestTimeoutError](err)},
		{"turn", isA[*TurnError](err)},
		{"rpc", isA[*RPCError](err)},
		{"protocol", isA[*ProtocolError](err)},
		{"limit", isA[*LimitError](err)},
		{"panic", isA[*PanicError](err)},
	}
	for _, kind := range kinds {
		if kind.matches {
			return kind.name
		}
	}
	return "other"
}

func isA[E error](err error) bool {
	_, ok := errors.AsType[E](err)
	return ok
}

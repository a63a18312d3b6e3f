package driver

import (
	"errors"
	"fmt"

	"github.com/troupe/troupe/messages"
	"github.com/troupe/troupe/wire"
)

// ErrCannotClose is what [Session.Close] gives on a runtime that keeps every session until it ends.
var ErrCannotClose = errors.New("the runtime cannot close a session")

type unsentError struct{ error }

func (e unsentError) Unwrap() error { return e.error }

// Unsent marks why a runtime ended before it got a request, which may therefore go to another.
func Unsent(cause error) error { return unsentError{cause} }

// UnsentCause returns the cause that [Unsent] marked, or nil.
func UnsentCause(err error) error {
	unsent, _ := errors.AsType[unsentError](err)
	return unsent.error
}

// IsRefusal reports whether err is a runtime's error response.
func IsRefusal(err error) bool {
	_, ok := errors.AsType[*messages.RPCError](err)
	return ok
}

// Unsupported returns the error for something that a runtime cannot do.
func Unsupported(what string) error {
	return fmt.Errorf("%w: this runtime cannot serve %s", errors.ErrUnsupported, what)
}

// TurnError returns the error that a turn's end stands for, or nil.
func TurnError(end wire.TurnEnd) error {
	if end.Kind == "completed" {
		return nil
	}
	return &messages.TurnError{Kind: end.Kind, Code: end.Error.Code, Status: end.Error.Status, Message: end.Error.Message}
}

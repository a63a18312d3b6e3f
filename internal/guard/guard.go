// Package guard calls users' code, whose faults must fail only the work that needed it.
package guard

import (
	"runtime/debug"

	"github.com/troupe/troupe/messages"
)

// Recover is deferred around code whose panic is to become an error.
func Recover(err *error) {
	if value := recover(); value != nil {
		*err = &messages.PanicError{Value: value, Stack: string(debug.Stack())}
	}
}

// Exited returns the error for a goroutine that has called runtime.Goexit, as t.Fatal does. Call it in a deferred function.
func Exited() error {
	return &messages.PanicError{Value: "runtime.Goexit was called", Stack: string(debug.Stack())}
}

// Call returns f's error, or a [*messages.PanicError] if f panics or ends its goroutine.
func Call(f func() error) error {
	done := make(chan error)
	go func() {
		var err error
		returned := false
		defer func() {
			if err == nil && !returned {
				err = Exited()
			}
			done <- err
		}()
		defer Recover(&err)
		err, returned = f(), true
	}()
	return <-done
}

// Package flock locks open files, across programs. A lock is released when the last process that has the file open exits.
package flock

import "errors"

// ErrLocked means that someone else has the lock.
var ErrLocked = errors.New("locked")

// A Mode is the kind of lock.
type Mode bool

// The modes. Any number of shared locks can be held at once.
const (
	Shared    Mode = false
	Exclusive Mode = true
)

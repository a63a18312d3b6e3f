// Package flock locks open files, across programs. A lock ends with the last process that has the file open.
package flock

import "errors"

// ErrLocked means that someone else has the lock.
var ErrLocked = errors.New("locked")

// A Mode says whom a lock keeps out.
type Mode bool

// The modes. Shared locks keep out only exclusive ones.
const (
	Shared    Mode = false
	Exclusive Mode = true
)

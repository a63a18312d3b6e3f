// Package flock locks open files, across programs. A lock is released when the last process that has the file open exits.
package flock

import (
	"errors"
	"os"

	"github.com/troupe/troupe/internal/disk"
)

// ErrLocked means that someone else has the lock.
var ErrLocked = errors.New("locked")

// A Mode is the kind of lock.
type Mode bool

// The modes. Any number of shared locks can be held at once.
const (
	Shared    Mode = false
	Exclusive Mode = true
)

// Open opens the private file at path, which it makes if need be, and locks it. Where the file system has no locks, it only opens it.
func Open(path string) (*os.File, error) {
	file, err := disk.Open(path, os.O_RDWR|os.O_CREATE)
	if err == nil && errors.Is(Try(file, Exclusive), ErrLocked) {
		_ = file.Close()
		return nil, ErrLocked
	}
	return file, err
}

// Close unlocks and closes a file.
func Close(file *os.File) error {
	Unlock(file)
	return file.Close()
}

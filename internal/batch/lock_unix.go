//go:build unix

package batch

import (
	"errors"
	"os"

	"golang.org/x/sys/unix"
)

// heldElsewhere locks file unless another has. On a file system without locks, nobody has.
func heldElsewhere(file *os.File) bool {
	return errors.Is(unix.Flock(int(file.Fd()), unix.LOCK_EX|unix.LOCK_NB), unix.EWOULDBLOCK)
}

// release is explicit because a child that is being forked may share the descriptor.
func release(file *os.File) { _ = unix.Flock(int(file.Fd()), unix.LOCK_UN) }

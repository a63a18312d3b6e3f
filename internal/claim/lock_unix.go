//go:build unix

package claim

import (
	"os"
	"runtime"
	"strings"

	"golang.org/x/sys/unix"
)

const errWouldBlock = unix.EWOULDBLOCK

func tryLock(file *os.File) error { return unix.Flock(int(file.Fd()), unix.LOCK_EX|unix.LOCK_NB) }

// unlock is explicit because a child that is being forked may share the descriptor.
func unlock(file *os.File) {
	_ = unix.Flock(int(file.Fd()), unix.LOCK_UN)
	_ = file.Close()
}

// remove deletes a file that the caller has locked.
func remove(file *os.File) {
	_ = os.Remove(file.Name())
	unlock(file)
}

func foldID(id string) string {
	if runtime.GOOS == "darwin" {
		return strings.ToLower(id)
	}
	return id
}

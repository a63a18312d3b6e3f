package batch

import (
	"errors"
	"os"

	"golang.org/x/sys/windows"
)

// lockedByte lies far past the rows, because a lock on Windows also keeps readers out.
func lockedByte() *windows.Overlapped { return &windows.Overlapped{OffsetHigh: 1 << 30} }

// heldElsewhere locks file unless another has. On a file system without locks, nobody has.
func heldElsewhere(file *os.File) bool {
	const flags = windows.LOCKFILE_EXCLUSIVE_LOCK | windows.LOCKFILE_FAIL_IMMEDIATELY
	return errors.Is(windows.LockFileEx(windows.Handle(file.Fd()), flags, 0, 1, 0, lockedByte()), windows.ERROR_LOCK_VIOLATION)
}

func release(file *os.File) {
	_ = windows.UnlockFileEx(windows.Handle(file.Fd()), 0, 1, 0, lockedByte())
}

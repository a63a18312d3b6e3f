//go:build linux && !race

package socket

import (
	"syscall"
	"unsafe"
)

// readNow reads a socket that does not block. It does not tell the scheduler, as syscall.Read
// does: that wakes its monitor thread, which at a model's pace takes a quarter of the CPU.
func readNow(fd int, p []byte) (int, error) {
	n, _, errno := syscall.RawSyscall(syscall.SYS_READ, uintptr(fd), uintptr(unsafe.Pointer(&p[0])), uintptr(len(p)))
	if errno != 0 {
		return 0, errno
	}
	return int(n), nil
}

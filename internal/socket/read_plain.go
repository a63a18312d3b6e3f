//go:build unix && (!linux || race)

package socket

import "syscall"

// readNow reads a socket that does not block. syscall.Read tells the race detector that it follows the peer's write.
func readNow(fd int, p []byte) (int, error) { return syscall.Read(fd, p) }

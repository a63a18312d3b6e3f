//go:build unix

package isolate

import "syscall"

// ownGroup keeps a Ctrl-C from a child, since the first one only drains the batch.
func ownGroup() *syscall.SysProcAttr { return &syscall.SysProcAttr{Setpgid: true} }

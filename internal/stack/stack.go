// Package stack spares short goroutines the cost of growing their stacks.
package stack

import "runtime"

// Grow gives the calling goroutine a stack of 16 KiB. Call it first: the runtime
// would otherwise double the stack several times, and each time move all its frames.
//
//go:noinline
func Grow() {
	var room [8 << 10]byte
	runtime.KeepAlive(&room)
}

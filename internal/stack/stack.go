// Package stack spares short goroutines the cost of growing their stacks.
package stack

import "runtime"

// Grow gives the calling goroutine a stack of 16 KiB. Call it first: the runtime
// would otherwise double the stack several times, and each time move all its frames.
//
//go:noinline
func Grow() {
	if never { // the frame has the room all the same, and it is not cleared
		var room [8 << 10]byte
		runtime.KeepAlive(&room)
	}
}

// never is a variable so that the compiler keeps what depends on it.
var never bool

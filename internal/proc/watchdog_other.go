//go:build !linux

package proc

import (
	"os"
	"os/exec"
)

// Watch does nothing: only Linux has a watchdog.
func Watch(string) (release func(), ok bool) { return func() {}, false }

func startRuntime(cmd *exec.Cmd, keep bool) (tree *Tree, release func(), err error) {
	tree, err = StartTree(cmd, keep)
	return tree, func() {}, err
}

// Wait reaps the first process and leaves its descendants running. It returns nil if the host reaped it.
func (t *Tree) Wait() *os.ProcessState { return t.wait(false) }

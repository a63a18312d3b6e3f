//go:build unix && !linux

package proc

import (
	"os/exec"
	"syscall"
)

// A processTree is a process and its group. Descendants that start another group cannot be found.
type processTree struct{ keepDescendants bool }

func newProcessTree(cmd *exec.Cmd, spec Spec) *processTree {
	detach(cmd, spec)
	return &processTree{keepDescendants: spec.KeepDescendants}
}

func (*processTree) track(int) {}

// wait reaps the process and ends its group, whose id is not reused while it has members.
func (t *processTree) wait(cmd *exec.Cmd) {
	_ = cmd.Wait()
	if !t.keepDescendants {
		_ = syscall.Kill(-cmd.Process.Pid, syscall.SIGKILL)
	}
}

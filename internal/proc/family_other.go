//go:build unix && !linux

package proc

import (
	"os/exec"
	"syscall"
)

// A family is a process and its group. Descendants that leave the group are out of reach.
type family struct{ keep bool }

func newFamily(cmd *exec.Cmd, spec Spec) *family {
	detach(cmd, spec)
	return &family{keep: spec.KeepDescendants}
}

func (*family) adopt(int) {}

// wait reaps the process and ends its group, whose id is not reused while it has members.
func (f *family) wait(cmd *exec.Cmd) {
	_ = cmd.Wait()
	if !f.keep {
		_ = syscall.Kill(-cmd.Process.Pid, syscall.SIGKILL)
	}
}

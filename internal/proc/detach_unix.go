//go:build unix

package proc

import (
	"os"
	"os/exec"
	"syscall"
)

// detach gives cmd a session and a process group of its own.
func detach(cmd *exec.Cmd, spec Spec) {
	cmd.SysProcAttr = &syscall.SysProcAttr{Setsid: true}
	if spec.Inherit != nil {
		cmd.ExtraFiles = []*os.File{spec.Inherit}
	}
}

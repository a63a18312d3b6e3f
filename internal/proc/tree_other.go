//go:build unix && !linux

package proc

import (
	"os"
	"os/exec"
	"sync/atomic"
	"syscall"
	"time"
)

// A Tree is a process and its group. Descendants that start another group cannot be found.
type Tree struct {
	process *os.Process
	ended   atomic.Bool // the group is empty or killed, so its id may be reused
}

// StartTree starts cmd in a session of its own.
func StartTree(cmd *exec.Cmd, _ bool) (*Tree, error) {
	cmd.SysProcAttr = &syscall.SysProcAttr{Setsid: true}
	if err := cmd.Start(); err != nil {
		return nil, err
	}
	return &Tree{process: cmd.Process}, nil
}

func (t *Tree) wait(bool) *os.ProcessState {
	state, _ := t.process.Wait()
	t.noticeEnd()
	return state
}

// noticeEnd polls until the group is empty, so that a later Kill does not hit a new group with its id.
func (t *Tree) noticeEnd() {
	if t.ended.Load() || syscall.Kill(-t.process.Pid, 0) != nil {
		t.ended.Store(true)
		return
	}
	time.AfterFunc(time.Second, t.noticeEnd)
}

// Kill kills every process of the trees.
func Kill(trees ...*Tree) {
	for _, t := range trees {
		if !t.ended.Swap(true) {
			_ = syscall.Kill(-t.process.Pid, syscall.SIGKILL)
		}
	}
}

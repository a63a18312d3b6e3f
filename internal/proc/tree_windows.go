package proc

import (
	"os"
	"os/exec"
	"sync"
	"syscall"
	"unsafe"

	"golang.org/x/sys/windows"
)

// A Tree is a job object. Its processes are killed when its handle closes, which also happens when the host exits.
type Tree struct {
	process *os.Process
	job     windows.Handle // 0 if the tree is kept
	kill    sync.Once
}

// StartTree starts cmd in a process group of its own. If keep is set, its descendants are not tracked.
func StartTree(cmd *exec.Cmd, keep bool) (*Tree, error) {
	cmd.SysProcAttr = &syscall.SysProcAttr{CreationFlags: windows.CREATE_NEW_PROCESS_GROUP}
	if err := cmd.Start(); err != nil {
		return nil, err
	}
	t := &Tree{process: cmd.Process}
	if !keep {
		t.track()
	}
	return t, nil
}

func (t *Tree) track() {
	process, err := windows.OpenProcess(windows.PROCESS_SET_QUOTA|windows.PROCESS_TERMINATE, false, uint32(t.process.Pid))
	if err != nil {
		return
	}
	defer func() { _ = windows.CloseHandle(process) }()
	if t.job, err = windows.CreateJobObject(nil, nil); err != nil {
		return
	}
	var limits windows.JOBOBJECT_EXTENDED_LIMIT_INFORMATION
	limits.BasicLimitInformation.LimitFlags = windows.JOB_OBJECT_LIMIT_KILL_ON_JOB_CLOSE
	_, _ = windows.SetInformationJobObject(t.job, windows.JobObjectExtendedLimitInformation,
		uintptr(unsafe.Pointer(&limits)), uint32(unsafe.Sizeof(limits)))
	_ = windows.AssignProcessToJobObject(t.job, process)
}

func (t *Tree) wait(bool) *os.ProcessState {
	state, _ := t.process.Wait()
	return state
}

// Kill kills every process of the trees.
func Kill(trees ...*Tree) {
	for _, t := range trees {
		t.kill.Do(func() {
			_ = t.process.Kill()
			if t.job != 0 {
				_ = windows.CloseHandle(t.job)
			}
		})
	}
}

package proc

import (
	"os/exec"
	"syscall"
	"unsafe"

	"golang.org/x/sys/windows"
)

// A processTree is a job object. Its processes are killed when its handle closes, which also happens when the host exits.
type processTree struct {
	keepDescendants bool
	job             windows.Handle
}

func newProcessTree(cmd *exec.Cmd, spec Spec) *processTree {
	cmd.SysProcAttr = &syscall.SysProcAttr{CreationFlags: windows.CREATE_NEW_PROCESS_GROUP}
	return &processTree{keepDescendants: spec.KeepDescendants}
}

func (t *processTree) track(pid int) {
	if t.keepDescendants {
		return
	}
	process, err := windows.OpenProcess(windows.PROCESS_SET_QUOTA|windows.PROCESS_TERMINATE, false, uint32(pid))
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

// wait reaps the process and ends its job.
func (t *processTree) wait(cmd *exec.Cmd) {
	_ = cmd.Wait()
	if t.job != 0 {
		_ = windows.CloseHandle(t.job)
	}
}

package proc

import (
	"os/exec"
	"syscall"
	"unsafe"

	"golang.org/x/sys/windows"
)

// A family is a job object, whose processes die when its handle closes: also with the host.
type family struct {
	keep bool
	job  windows.Handle
}

func newFamily(cmd *exec.Cmd, spec Spec) *family {
	cmd.SysProcAttr = &syscall.SysProcAttr{CreationFlags: windows.CREATE_NEW_PROCESS_GROUP}
	return &family{keep: spec.KeepDescendants}
}

func (f *family) adopt(pid int) {
	if f.keep {
		return
	}
	process, err := windows.OpenProcess(windows.PROCESS_SET_QUOTA|windows.PROCESS_TERMINATE, false, uint32(pid))
	if err != nil {
		return
	}
	defer func() { _ = windows.CloseHandle(process) }()
	if f.job, err = windows.CreateJobObject(nil, nil); err != nil {
		return
	}
	var limits windows.JOBOBJECT_EXTENDED_LIMIT_INFORMATION
	limits.BasicLimitInformation.LimitFlags = windows.JOB_OBJECT_LIMIT_KILL_ON_JOB_CLOSE
	_, _ = windows.SetInformationJobObject(f.job, windows.JobObjectExtendedLimitInformation,
		uintptr(unsafe.Pointer(&limits)), uint32(unsafe.Sizeof(limits)))
	_ = windows.AssignProcessToJobObject(f.job, process)
}

// wait reaps the process and ends its job.
func (f *family) wait(cmd *exec.Cmd) {
	_ = cmd.Wait()
	if f.job != 0 {
		_ = windows.CloseHandle(f.job)
	}
}

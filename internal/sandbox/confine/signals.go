//go:build linux && (amd64 || arm64)

package confine

import (
	"slices"

	"golang.org/x/sys/unix"

	"github.com/troupe/troupe/internal/proc"
)

// The first argument of these calls is a process or a thread.
var (
	processCalls = []uint32{
		unix.SYS_PRLIMIT64, unix.SYS_SCHED_SETAFFINITY, unix.SYS_SCHED_SETATTR, unix.SYS_SCHED_SETPARAM, unix.SYS_SCHED_SETSCHEDULER,
	}
	threadSignalCalls = []uint32{unix.SYS_TKILL, unix.SYS_TGKILL, unix.SYS_RT_SIGQUEUEINFO, unix.SYS_RT_TGSIGQUEUEINFO}
)

func signalHandlers() map[uint32]handler {
	table := map[uint32]handler{
		unix.SYS_KILL:        (*call).kill,
		unix.SYS_SETPRIORITY: inSession(1),
		unix.SYS_IOPRIO_SET:  inSession(1),
		unix.SYS_FCNTL:       inSession(2), // F_SETOWN
	}
	for _, number := range slices.Concat(processCalls, threadSignalCalls) {
		table[number] = inSession(0)
	}
	return table
}

// inSession allows a call if arg is 0, which means the caller, or is one of the session's processes.
func inSession(arg int) handler {
	return func(c *call) reply {
		if pid := c.int(arg); pid != 0 && !c.session.owns(pid) {
			return refuse(pid)
		}
		return proceed
	}
}

// refuse tells a process that is gone from one that is out of reach, since scripts wait for the former.
func refuse(pid int) reply {
	if _, err := unix.Getpgid(pid); err == unix.ESRCH {
		return result(unix.ESRCH)
	}
	return result(unix.EPERM)
}

// kill lets a command signal the processes of the session's other commands too.
func (c *call) kill() reply {
	target := c.int(0)
	if target == -1 { // every process
		return result(unix.EPERM)
	}
	pid := target
	if target < 0 {
		// A group lies within one Unix session, and each command has its own, so one member speaks for all.
		if pid = memberOf(-target); pid == 0 {
			return result(unix.ESRCH)
		}
	}
	switch mark := proc.MarkOf(pid); {
	case !c.session.has(mark):
		return refuse(pid)
	case mark == c.tree.Mark() || c.abi < abiScopes:
		return proceed
	default: // Landlock keeps each command's signals to itself
		return result(unix.Kill(target, unix.Signal(c.int(1))))
	}
}

// memberOf returns a process of a group, or 0.
func memberOf(group int) int {
	isMember := func(pid int) bool {
		id, err := unix.Getpgid(pid)
		return err == nil && id == group
	}
	if isMember(group) {
		return group
	}
	pids, _ := proc.List()
	if i := slices.IndexFunc(pids, isMember); i >= 0 {
		return pids[i]
	}
	return 0
}

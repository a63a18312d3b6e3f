package proc

import (
	"bytes"
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"os/exec"
	"strconv"
	"time"

	"golang.org/x/sys/unix"
)

// sweepTimeout bounds the wait for descendants that are stuck in the kernel.
const sweepTimeout = 5 * time.Second

// A family is a process and its descendants. Tools leave the process's group
// and session, so they are known by two marks that they inherit. One is a
// variable. The other outlasts "env -i" and daemons that overwrite their
// environment: a huge soft RLIMIT_LOCKS, a limit that Linux does not enforce.
type family struct {
	keep     bool
	limit    uint64
	variable []byte
}

func newFamily(cmd *exec.Cmd, spec Spec) *family {
	detach(cmd, spec)
	f := &family{keep: spec.KeepDescendants, limit: 1<<62 | rand.Uint64()>>2}
	// The name is what is unique, so that the runtimes of a nested Troupe carry both marks.
	f.variable = fmt.Appendf(nil, "TROUPE_RUNTIME_%X=1", f.limit)
	cmd.Env = append(cmd.Env, string(f.variable))
	return f
}

func (f *family) adopt(pid int) {
	var limit unix.Rlimit
	if unix.Prlimit(pid, unix.RLIMIT_LOCKS, nil, &limit) == nil {
		limit.Cur = f.limit
		_ = unix.Prlimit(pid, unix.RLIMIT_LOCKS, &limit, nil) // where this is refused, the variable serves alone
	}
}

// wait reaps the process and ends its descendants.
func (f *family) wait(cmd *exec.Cmd) {
	pid := cmd.Process.Pid
	err := error(unix.EINTR)
	for errors.Is(err, unix.EINTR) {
		err = unix.Waitid(unix.P_PID, pid, new(unix.Siginfo), unix.WEXITED|unix.WNOWAIT, nil)
	}
	if err == nil && !f.keep {
		_ = unix.Kill(-pid, unix.SIGKILL) // unreaped, so the group's id cannot have been reused
	}
	_ = cmd.Wait()

	// Again until none is left: one may have forked while the last were killed.
	for deadline := time.Now().Add(sweepTimeout); !f.keep && time.Now().Before(deadline); {
		if !f.sweep(deadline) {
			return
		}
	}
}

// sweep kills every marked process, and reports whether any was alive.
func (f *family) sweep(deadline time.Time) (found bool) {
	entries, _ := os.ReadDir("/proc")
	var killed []int
	for _, entry := range entries {
		pid, err := strconv.Atoi(entry.Name())
		if err != nil || !f.marked(pid) {
			continue
		}
		// A pidfd names one process for good. Check the marks again now that the pid cannot change hands.
		pidfd, err := unix.PidfdOpen(pid, 0)
		if err != nil {
			continue
		}
		if !f.marked(pid) {
			_ = unix.Close(pidfd)
			continue
		}
		if !exited(pidfd, 0) && unix.PidfdSendSignal(pidfd, unix.SIGKILL, nil, 0) == nil {
			found = true
		}
		killed = append(killed, pidfd)
	}
	for _, pidfd := range killed {
		exited(pidfd, time.Until(deadline))
		// Orphans are the host's to reap when it is a container's first process.
		_ = unix.Waitid(unix.P_PIDFD, pidfd, new(unix.Siginfo), unix.WEXITED|unix.WNOHANG, nil)
		_ = unix.Close(pidfd)
	}
	return found
}

func (f *family) marked(pid int) bool {
	var limit unix.Rlimit
	if unix.Prlimit(pid, unix.RLIMIT_LOCKS, nil, &limit) == nil && limit.Cur == f.limit {
		return true
	}
	environ, _ := os.ReadFile("/proc/" + strconv.Itoa(pid) + "/environ")
	return bytes.Contains(environ, f.variable)
}

func exited(pidfd int, wait time.Duration) bool {
	n, _ := unix.Poll([]unix.PollFd{{Fd: int32(pidfd), Events: unix.POLLIN}}, int(max(0, wait.Milliseconds())))
	return n > 0
}

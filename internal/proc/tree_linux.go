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

// killTimeout bounds the wait for descendants that are stuck in the kernel.
const killTimeout = 5 * time.Second

// A processTree is a process and its descendants. Tools start their own process group
// and session, so they are found by two marks that they inherit. One is an environment
// variable. The other is a huge random soft RLIMIT_LOCKS, a limit that Linux does not
// enforce; it survives "env -i" and daemons that overwrite their environment.
type processTree struct {
	keepDescendants bool
	limit           uint64
	variable        []byte
}

func newProcessTree(cmd *exec.Cmd, spec Spec) *processTree {
	detach(cmd, spec)
	t := &processTree{keepDescendants: spec.KeepDescendants, limit: 1<<62 | rand.Uint64()>>2}
	// The unique part is in the name, so that a nested Troupe adds its variable and does not overwrite ours.
	t.variable = fmt.Appendf(nil, "TROUPE_RUNTIME_%X=1", t.limit)
	cmd.Env = append(cmd.Env, string(t.variable))
	return t
}

// track sets the RLIMIT_LOCKS mark on the process, which has just started.
func (t *processTree) track(pid int) {
	var limit unix.Rlimit
	if unix.Prlimit(pid, unix.RLIMIT_LOCKS, nil, &limit) == nil {
		limit.Cur = t.limit
		_ = unix.Prlimit(pid, unix.RLIMIT_LOCKS, &limit, nil) // if this fails, the variable still marks the process
	}
}

// wait reaps the process and ends its descendants.
func (t *processTree) wait(cmd *exec.Cmd) {
	pid := cmd.Process.Pid
	err := error(unix.EINTR)
	for errors.Is(err, unix.EINTR) {
		err = unix.Waitid(unix.P_PID, pid, new(unix.Siginfo), unix.WEXITED|unix.WNOWAIT, nil)
	}
	if err == nil && !t.keepDescendants {
		_ = unix.Kill(-pid, unix.SIGKILL) // the process is not reaped yet, so its group id cannot have been reused
	}
	_ = cmd.Wait()

	// Repeat until none is found, because a descendant may fork while the others are being killed.
	for deadline := time.Now().Add(killTimeout); !t.keepDescendants && time.Now().Before(deadline); {
		if !t.killMarked(deadline) {
			return
		}
	}
}

// killMarked kills every marked process, and reports whether any was alive.
func (t *processTree) killMarked(deadline time.Time) (found bool) {
	entries, _ := os.ReadDir("/proc")
	var killed []int
	for _, entry := range entries {
		pid, err := strconv.Atoi(entry.Name())
		if err != nil || !t.marked(pid) {
			continue
		}
		// The pid may have been reused since the check. A pidfd always means the same process, so open one and check again.
		pidfd, err := unix.PidfdOpen(pid, 0)
		if err != nil {
			continue
		}
		if !t.marked(pid) {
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
		// When the host is PID 1 in a container, it inherits orphans and must reap them.
		_ = unix.Waitid(unix.P_PIDFD, pidfd, new(unix.Siginfo), unix.WEXITED|unix.WNOHANG, nil)
		_ = unix.Close(pidfd)
	}
	return found
}

func (t *processTree) marked(pid int) bool {
	var limit unix.Rlimit
	if unix.Prlimit(pid, unix.RLIMIT_LOCKS, nil, &limit) == nil && limit.Cur == t.limit {
		return true
	}
	environ, _ := os.ReadFile("/proc/" + strconv.Itoa(pid) + "/environ")
	return bytes.Contains(environ, t.variable)
}

func exited(pidfd int, wait time.Duration) bool {
	n, _ := unix.Poll([]unix.PollFd{{Fd: int32(pidfd), Events: unix.POLLIN}}, int(max(0, wait.Milliseconds())))
	return n > 0
}

//go:build linux && (amd64 || arm64)

package confine

import (
	"io"
	"math"
	"os"
	"os/exec"

	"golang.org/x/sys/unix"

	"github.com/troupe/troupe/internal/proc"
)

// startSteps is about how many calls it takes to start a command, most of them for signals.
const startSteps = 80

// spawn starts the command's first process. It also returns the descriptor on which the filter's calls arrive.
func (cmd *command) spawn(program *exec.Cmd, mark proc.Mark, ruleset int, filter []unix.SockFilter) (_ *os.Process, listener int, err error) {
	s := cmd.session
	c := &child{steps: make([]step, 0, startSteps), names: make([]string, 0, startSteps)}
	c.setSignals(defaultAction)
	if canSetOOMScore() { // the kernel gives it to a child of vfork alone, and not to the host whose memory it shares
		opened := c.writeFile(oomScore, "1000")
		defer func() { closeFD(c.descriptor(opened)) }()
	}
	kept := uint32(ignoreModes)
	if cmd.namespaces {
		kept |= actAsOwner
		c.add("setns", unix.SYS_SETNS, uintptr(s.ns.pidfd), s.ns.flags)
		c.limitProcesses(s.Limits)
	}
	c.restrict(ruleset, kept)
	// Links in /proc could lead to the host's files. Landlock now refuses other
	// processes' links, and /proc/self leads nowhere until the child enters the pid namespace.
	c.add("chdir", unix.SYS_CHDIR, c.text(program.Dir))

	// It takes another fork to enter a pid namespace. Until execve our own fork has the host's memory, so other processes
	// there could read the host's arguments, or stop it while the host waits. If there are any, a shell forks instead.
	cmd.hasLauncher = cmd.namespaces && (s.hasProcesses() || s.survivors.Load())
	if cmd.namespaces && !cmd.hasLauncher {
		c.fork()
	}
	c.add("setsid", unix.SYS_SETSID)
	seccomp := c.filterCalls(mark, filter)
	spareFD := 9
	if cmd.namespaces && s.ns.cgroup != nil {
		s.ns.cgroup.makeRoom()
		c.join(s.ns.cgroup, program)
		if s.ns.cgroup.members.Fd() == 9 {
			spareFD = 8
		}
	}
	if cmd.hasLauncher {
		program = launcher(program, spareFD)
	}
	process, err := c.exec(0, func(uintptr) {
		for fd, stream := range []any{program.Stdin, program.Stdout, program.Stderr} {
			c.add("dup3", unix.SYS_DUP3, stream.(*os.File).Fd(), uintptr(fd))
		}
	}, program.Path, program.Args, program.Environ())
	if listener = c.descriptor(seccomp); err != nil {
		closeFD(listener)
		return nil, -1, err
	}
	return process, listener, nil
}

// exec runs the child, with the calls that prepare adds, and then a program. It returns once the program has replaced
// the host's memory, which is a little after vfork returns. It knows by the closing of starting, which the child must keep open.
func (c *child) exec(flags uintptr, prepare func(starting uintptr), path string, args, env []string) (*os.Process, error) {
	started, starting, err := os.Pipe()
	if err != nil {
		c.pinner.Unpin()
		return nil, err
	}
	defer func() { _ = started.Close() }()
	prepare(starting.Fd())
	c.add("sigprocmask", unix.SYS_RT_SIGPROCMASK, unix.SIG_SETMASK, pin(c, new(uint64)), 0, 8)
	c.add("execve", unix.SYS_EXECVE, c.text(path), c.texts(args), c.texts(env))
	pid, err := c.start(flags | uintptr(unix.SIGCHLD))
	_ = starting.Close()
	if err != nil {
		return nil, err
	}
	_, _ = io.Copy(io.Discard, started)
	return os.FindProcess(pid)
}

// filterCalls marks the child and installs filter, and returns the index of the call that opens the listener. After
// that the child has descriptors of its own. It must then make no call that goes to the host, which waits for it.
func (c *child) filterCalls(mark proc.Mark, filter []unix.SockFilter) (seccomp int) {
	c.add("setrlimit", unix.SYS_PRLIMIT64, 0, unix.RLIMIT_LOCKS, pin(c, &unix.Rlimit{Cur: uint64(mark), Max: uint64(mark)}))
	pin(c, &filter[0])
	program := &unix.SockFprog{Len: uint16(len(filter)), Filter: &filter[0]}
	// Once the host has taken a call, only SIGKILL interrupts it. Otherwise the host might make it twice.
	const flags = unix.SECCOMP_FILTER_FLAG_NEW_LISTENER | unix.SECCOMP_FILTER_FLAG_WAIT_KILLABLE_RECV | unix.SECCOMP_FILTER_FLAG_SPEC_ALLOW
	seccomp = c.add("seccomp", unix.SYS_SECCOMP, unix.SECCOMP_SET_MODE_FILTER, flags, pin(c, program))
	c.add("close_range", unix.SYS_CLOSE_RANGE, 3, math.MaxUint32, unix.CLOSE_RANGE_UNSHARE|unix.CLOSE_RANGE_CLOEXEC)
	return seccomp
}

// What a signal does: SIG_DFL and SIG_IGN.
const (
	defaultAction = 0
	ignored       = 1
)

// setSignals gives every signal one action, so that none of the host's handlers runs before execve.
func (c *child) setSignals(handler uint64) {
	action := pin(c, &[4]uint64{handler})
	for sig := unix.Signal(1); sig <= 64; sig++ {
		if sig != unix.SIGKILL && sig != unix.SIGSTOP {
			c.add("sigaction", unix.SYS_RT_SIGACTION, uintptr(sig), action, 0, 8)
		}
	}
}

// The capabilities that root keeps, since a workspace often belongs to another user. Landlock still applies.
const (
	ignoreModes = 1 << unix.CAP_DAC_OVERRIDE
	actAsOwner  = 1<<unix.CAP_FOWNER | 1<<unix.CAP_CHOWN // only where read-only mounts protect the other files
)

// restrict drops the child's privileges for good, and applies ruleset.
func (c *child) restrict(ruleset int, kept uint32) {
	c.dropPrivileges(kept)
	c.add("landlock_restrict_self", unix.SYS_LANDLOCK_RESTRICT_SELF, uintptr(ruleset))
}

func (c *child) dropPrivileges(kept uint32) {
	c.add("prctl", unix.SYS_PRCTL, unix.PR_SET_NO_NEW_PRIVS, 1)
	kept &= capabilities()
	header := &unix.CapUserHeader{Version: unix.LINUX_CAPABILITY_VERSION_3}
	c.add("capset", unix.SYS_CAPSET, pin(c, header), pin(c, &[2]unix.CapUserData{{Effective: kept, Permitted: kept}}))
}

// capabilities returns the first 32 of the host's effective capabilities.
func capabilities() uint32 {
	var sets [2]unix.CapUserData
	_ = unix.Capget(&unix.CapUserHeader{Version: unix.LINUX_CAPABILITY_VERSION_3}, &sets[0])
	return sets[0].Effective
}

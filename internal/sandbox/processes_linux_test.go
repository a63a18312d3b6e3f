package sandbox_test

import (
	"fmt"
	"os"
	"os/exec"
	"runtime"
	"slices"
	"strconv"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/troupe/troupe/internal/must"
	"github.com/troupe/troupe/internal/sandbox"
	"github.com/troupe/troupe/messages"
)

func TestVariables(t *testing.T) {
	environ := []string{"PATH=/usr/bin:/bin", "LC_TIME=C", "DATABASE_URL=" + canary, "HTTPS_PROXY=" + canary, "HOME=/" + canary}
	env := func(opts sandbox.Options) string {
		opts.Environ = environ
		return open(t, opts).ok("env")
	}
	must.NotContain(t, env(byDefault), canary)
	must.Contain(t, env(byDefault), "PATH=/usr/bin:/bin", "LC_TIME=C", "NO_COLOR=1", "TERM=dumb", "\nPAGER=cat", "GIT_PAGER=cat")
	must.Contain(t, env(with(messages.Sandbox{Env: []string{"DATABASE_URL", "TERM=a=b", "UNSET"}})), "DATABASE_URL="+canary, "TERM=a=b")
	must.Contain(t, env(with(messages.Sandbox{Network: true})), "HTTPS_PROXY="+canary)
	must.Contain(t, env(unconfined), "DATABASE_URL="+canary, "HOME=/"+canary, "TERM=dumb")
}

// bystander starts a process with the canary in its arguments and variables.
func bystander(t *testing.T) (pid int) {
	cmd := exec.Command("sleep", "400")
	cmd.Args[0], cmd.Env, cmd.SysProcAttr = canary, []string{"SECRET=" + canary}, &unix.SysProcAttr{Setpgid: true}
	must.OK(t, cmd.Start())
	t.Cleanup(func() {
		must.OK(t, cmd.Process.Kill())
		_ = cmd.Wait()
	})
	return cmd.Process.Pid
}

func TestProcessesOutside(t *testing.T) {
	neighbour := open(t, byDefault)
	targets := map[string]int{
		"the host's":        bystander(t),
		"another session's": neighbour.pid(fmt.Sprintf("set -m; SECRET=%s exec -a %[1]s sleep 400 & echo $!", canary)),
	}
	const harmless = "import ctypes, fcntl, os, resource, signal\nc = ctypes.CDLL(None); P = PID\n"
	for name, pid := range targets {
		t.Run(name, func(t *testing.T) {
			must.Eventually(t, func() bool { // until then it may still be a shell
				cmdline, _ := os.ReadFile(fmt.Sprintf("/proc/%d/cmdline", pid))
				return strings.HasPrefix(string(cmdline), canary)
			})
			s, control := open(t, byDefault), open(t, unconfined)
			for _, script := range []string{
				"cat /proc/PID/cmdline", "cat /proc/PID/environ", "cat /proc/PID/task/PID/cmdline", "cat /proc/self/../PID/cmdline",
				"cd /proc/PID && cat cmdline", "readlink /proc/PID/cwd", "ls /proc/PID/root/usr/bin", "kill -CONT PID", "kill -CONT -- -PID",
				python(t, harmless+fmt.Sprintf("assert c.syscall(%d, P, P, 0) == 0", unix.SYS_TGKILL)),
				python(t, harmless+"assert c.sigqueue(P, 0, 0) == 0"),
				python(t, harmless+"signal.pidfd_send_signal(os.open('/proc/%d' % P, os.O_DIRECTORY), 0)"),
				python(t, harmless+"resource.prlimit(P, resource.RLIMIT_CORE, (0, 0))"),
				python(t, harmless+"os.setpriority(os.PRIO_PROCESS, P, 19)"),
				python(t, harmless+"os.setpriority(os.PRIO_PGRP, P, 19)"),
				python(t, harmless+"os.sched_setaffinity(P, os.sched_getaffinity(0))"),
			} {
				script = strings.ReplaceAll(script, "PID", fmt.Sprint(pid))
				s.refused(script)
				control.ok(script)
			}
			s.refused(python(t, fmt.Sprintf("import ctypes\nassert ctypes.CDLL(None).ptrace(%d, %d, 0, 0) == 0", unix.PTRACE_SEIZE, pid)))
			must.NotContain(t, s.run("ps axeww").Stdout.Text, canary)
		})
	}
}

func TestReadingAllOfProcShowsNoVariables(t *testing.T) {
	pid := bystander(t)
	s := open(t, with(messages.Sandbox{ReadPaths: []string{"/proc"}}))
	if !sandbox.HasNamespaces() { // in which /proc is always the session's own
		must.Contain(t, s.ok(fmt.Sprintf("cat /proc/%d/cmdline", pid)), canary)
	}
	s.refused(fmt.Sprintf("cat /proc/%d/environ", pid))
	read, _, err := s.Paths()
	must.OK(t, err)
	must.NotContain(t, strings.Join(read, " "), "/proc")
}

func TestScriptIsNotAnArgument(t *testing.T) {
	must.NotContain(t, open(t, byDefault).ok("cat /proc/$$/cmdline /proc/$$/environ # "+canary), canary)
}

func TestNextCommandReachesABackgroundProcess(t *testing.T) {
	s := open(t, byDefault)
	for _, kill := range []string{"kill %d", "kill -- -%d", "renice -n 19 -p %d && kill -9 %[1]d", "grep -q . /proc/%d/cmdline && kill %[1]d"} {
		pid := s.pid("set -m; sleep 400 & echo $! | tee pid")
		s.ok(fmt.Sprintf(kill, must.Get(strconv.Atoi(s.ok("cat pid")))))
		must.Eventually(t, func() bool { return !must.Alive(pid) })
	}
}

func TestSystemVMemory(t *testing.T) {
	id, err := unix.SysvShmGet(unix.IPC_PRIVATE, 4096, unix.IPC_CREAT|0o600)
	if err != nil {
		t.Skip(err)
	}
	defer func() { must.Get(unix.SysvShmCtl(id, unix.IPC_RMID, nil)) }()
	script := python(t, fmt.Sprintf("import ctypes\nassert ctypes.CDLL(None).shmat(%d, None, 0) != -1", id))
	open(t, byDefault).refused(script)
	open(t, unconfined).ok(script)
}

func TestRefusedSystemCalls(t *testing.T) {
	s := open(t, byDefault)
	// The arguments are bad, so without the filter each call would fail in another way, and do nothing.
	for call, errno := range map[string]unix.Errno{
		fmt.Sprint(unix.SYS_KEYCTL, ", -1"):                           unix.ENOSYS,
		fmt.Sprint(unix.SYS_IO_URING_SETUP, ", 0, 0"):                 unix.ENOSYS,
		fmt.Sprint(unix.SYS_SETXATTRAT, ", -1, 0, 0, 0, 0, 0"):        unix.ENOSYS,
		fmt.Sprint(unix.SYS_UNSHARE, ", ", unix.CLONE_NEWUSER|1):      unix.EPERM,
		fmt.Sprint(unix.SYS_IOCTL, ", -1, ", unix.TIOCSTI):            unix.EPERM,
		fmt.Sprint(unix.SYS_SETRLIMIT, ", ", unix.RLIMIT_LOCKS, ",1"): unix.EPERM,
		fmt.Sprint(unix.SYS_SOCKET, ", ", unix.AF_VSOCK, ", 99"):      unix.EAFNOSUPPORT,
	} {
		script := python(t, "import ctypes\nctypes.CDLL(None, use_errno=True).syscall("+call+")\nprint(ctypes.get_errno())")
		must.Equal(t, call+": "+s.ok(script), fmt.Sprintf("%s: %d", call, errno))
	}
	s.refused("ulimit -x 5")
}

func TestCallsOfAnotherArchitecture(t *testing.T) {
	if runtime.GOARCH != "amd64" {
		t.Skip("only amd64 programs can make them")
	}
	needs(t, "cc")
	s := open(t, byDefault)
	write(t, `int main() { int r = 20; __asm__ volatile("int $0x80" : "+a"(r)); return r <= 0; }`, 0o644, s.dir, "getpid.c")
	s.ok("cc getpid.c")
	if openIn(t, unconfined, s.dir).run("./a.out").ExitCode != 0 {
		t.Skip("this kernel has no 32-bit calls")
	}
	s.killedBy(unix.SIGSYS, "exec ./a.out")
}

func TestHostIsUnchanged(t *testing.T) {
	state := func() string {
		status := strings.Split(string(must.Get(os.ReadFile("/proc/self/status"))), "\n")
		status = slices.DeleteFunc(status, func(line string) bool {
			return !strings.HasPrefix(line, "Cap") && !strings.HasPrefix(line, "Seccomp") && !strings.HasPrefix(line, "SigCgt")
		})
		return fmt.Sprint(status, must.Get(unix.PrctlRetInt(unix.PR_GET_DUMPABLE, 0, 0, 0, 0)), must.Get(os.Getwd()),
			len(must.Get(os.ReadDir("/proc/self/fd"))))
	}
	if !alone(t) {
		return
	}
	must.OK(t, must.Get(os.Open(os.DevNull)).Close()) // opens the runtime's poller
	before := state()
	s := open(t, byDefault)
	s.run(python(t, "import socket\nsocket.socket()") + "\nsleep 400 &")
	s.Close()
	must.Eventually(t, func() bool { return state() == before })
}

func TestShellSurvivesSignallingItsGroup(t *testing.T) {
	s := open(t, byDefault)
	must.Equal(t, s.ok("trap '' TERM; sleep 0; kill 0; echo alive"), "alive")
	s.killedBy(unix.SIGTERM, "kill 0")
	s.pid(daemon)
	must.Equal(t, s.ok("trap '' TERM; sleep 0; kill 0; echo alive"), "alive")
}

package sandbox_test

import (
	"errors"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strconv"
	"syscall"
	"testing"
	"unsafe"

	"go.uber.org/goleak"
	"golang.org/x/sys/unix"

	"github.com/troupe/troupe/internal/must"
	"github.com/troupe/troupe/internal/sandbox"
	"github.com/troupe/troupe/internal/sandbox/confine"
)

const (
	systemVariable = "SANDBOX_TEST_SYSTEM" // set in a copy of the test binary that runs on a lesser system
	abiVariable    = "SANDBOX_TEST_ABI"
	testVariable   = "SANDBOX_TEST_ALONE" // names the test that a copy runs
	nobody         = 65534
)

func TestMain(m *testing.M) {
	if abi, err := strconv.Atoi(os.Getenv(abiVariable)); err == nil {
		confine.MaxVersion = abi
	}
	goleak.VerifyTestMain(m)
}

// A refusal makes a system call fail, if its first argument has one of flags, or there are none.
type refusal struct {
	number, flags uint32
	errno         unix.Errno
}

// container is what an old container's default profile refuses.
var container = []refusal{
	{unix.SYS_CLONE, unix.CLONE_NEWUSER | unix.CLONE_NEWNET | unix.CLONE_NEWNS | unix.CLONE_NEWPID, unix.EPERM},
	{unix.SYS_CLONE3, 0, unix.ENOSYS}, {unix.SYS_UNSHARE, 0, unix.EPERM}, {unix.SYS_SETNS, 0, unix.EPERM},
	{unix.SYS_PIDFD_OPEN, 0, unix.ENOSYS}, {unix.SYS_PIDFD_GETFD, 0, unix.EPERM}, {unix.SYS_PROCESS_VM_READV, 0, unix.EPERM},
}

// TestLesserSystems runs all the tests again, with less to work with.
func TestLesserSystems(t *testing.T) {
	if os.Getenv(systemVariable) != "" {
		t.Skip("this is one")
	}
	for _, system := range []struct {
		name, abi string
		ordinary  bool
		refusals  []refusal
	}{
		{name: "ordinary user", ordinary: true},
		{name: "ordinary user on Linux 5.19", ordinary: true, abi: "2"},
		{name: "ordinary user who may have namespaces, but no mounts", ordinary: true, refusals: []refusal{{unix.SYS_MOUNT, 0, unix.EPERM}}},
		{name: "container", refusals: container, abi: "6"},
		{name: "ordinary user in a container on Linux 5.19", ordinary: true, refusals: container, abi: "2"},
	} {
		t.Run(system.name, func(t *testing.T) {
			cmd := exec.Command(os.Args[0], "-test.short")
			cmd.Env = append(os.Environ(), systemVariable+"="+system.name, abiVariable+"="+system.abi)
			if system.ordinary && os.Geteuid() == 0 {
				asNobody(t, cmd)
			}
			runWith(t, cmd, system.refusals)
		})
	}
}

func asNobody(t *testing.T, cmd *exec.Cmd) {
	dir := t.TempDir()
	must.OK(t, os.Chmod(filepath.Dir(dir), 0o755))
	must.OK(t, os.Chown(dir, nobody, nobody))
	cmd.Path = write(t, string(must.Get(os.ReadFile(cmd.Path))), 0o755, dir, "test")
	cmd.Args[0], cmd.Dir, cmd.Env = cmd.Path, dir, append(cmd.Env, "HOME="+dir, "TMPDIR=")
	cmd.SysProcAttr = &syscall.SysProcAttr{Credential: &syscall.Credential{Uid: nobody, Gid: nobody}}
}

// runWith runs cmd, which must succeed. With refusals, it also lacks the capabilities that a container's root lacks.
func runWith(t *testing.T, cmd *exec.Cmd, refusals []refusal) {
	t.Helper()
	var output []byte
	done := make(chan error)
	go func() {
		runtime.LockOSThread() // never unlocked, so no other goroutine gets this thread
		err := refuse(refusals)
		if err == nil {
			output, err = cmd.CombinedOutput()
		}
		done <- err
	}()
	err := <-done
	must.True(t, err == nil, "the copy succeeds, but: %v\n%s", err, output)
}

func refuse(refusals []refusal) error {
	if refusals == nil {
		return nil
	}
	for _, capability := range []uintptr{unix.CAP_SYS_ADMIN, unix.CAP_NET_ADMIN, unix.CAP_SYS_PTRACE, unix.CAP_DAC_READ_SEARCH} {
		_ = unix.Prctl(unix.PR_CAPBSET_DROP, capability, 0, 0, 0) // an ordinary user has none
	}
	const load, jump = unix.BPF_LD | unix.BPF_W | unix.BPF_ABS, unix.BPF_JMP | unix.BPF_K
	var filter []unix.SockFilter
	for _, r := range refusals {
		flags := unix.SockFilter{Code: jump | unix.BPF_JSET, K: r.flags, Jf: 1}
		if r.flags == 0 {
			flags.Jf = 0
		}
		filter = append(filter,
			unix.SockFilter{Code: load}, unix.SockFilter{Code: jump | unix.BPF_JEQ, K: r.number, Jf: 3},
			unix.SockFilter{Code: load, K: 16}, flags, unix.SockFilter{Code: unix.BPF_RET, K: unix.SECCOMP_RET_ERRNO | uint32(r.errno)})
	}
	filter = append(filter, unix.SockFilter{Code: unix.BPF_RET, K: unix.SECCOMP_RET_ALLOW})
	if err := unix.Prctl(unix.PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0); err != nil {
		return err
	}
	program := unix.SockFprog{Len: uint16(len(filter)), Filter: &filter[0]}
	if _, _, errno := unix.Syscall(unix.SYS_SECCOMP, unix.SECCOMP_SET_MODE_FILTER, 0, uintptr(unsafe.Pointer(&program))); errno != 0 {
		return errno
	}
	return nil
}

// copyOf returns a process that runs only the test t, in which isCopy is true.
func copyOf(t *testing.T) *exec.Cmd {
	cmd := exec.Command(os.Args[0], "-test.run", "^"+t.Name()+"$")
	cmd.Env = append(os.Environ(), testVariable+"="+t.Name(), "GORACE=atexit_sleep_ms=0")
	return cmd
}

func isCopy(t *testing.T) bool { return os.Getenv(testVariable) == t.Name() }

// alone reports whether the test has a process to itself. If not, it runs the test in one.
func alone(t *testing.T, refusals ...refusal) bool {
	if !isCopy(t) {
		runWith(t, copyOf(t), refusals)
	}
	return isCopy(t)
}

func TestNeverRunsUnconfinedUnasked(t *testing.T) {
	for name, number := range map[string]uint32{"Landlock": unix.SYS_LANDLOCK_CREATE_RULESET, "seccomp": unix.SYS_SECCOMP} {
		t.Run(name, func(t *testing.T) {
			if !alone(t, refusal{number, 0, unix.ENOSYS}) {
				return
			}
			err := sandbox.Check(byDefault)
			must.Is(t, err, errors.ErrUnsupported)
			must.Contain(t, err.Error(), name, "Config.NoSandbox")

			dir := t.TempDir()
			s := sandbox.New(byDefault, dir)
			defer s.Close()
			_, err = s.Run(t.Context(), sandbox.Command{Script: ">ran"})
			must.Is(t, err, errors.ErrUnsupported)
			must.True(t, gone(dir+"/ran"), "the command did not run")
			must.Equal(t, open(t, unconfined).ok("echo a"), "a")
		})
	}
}

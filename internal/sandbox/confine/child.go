//go:build linux && (amd64 || arm64)

package confine

import (
	"os"
	"runtime"
	"unsafe"

	"golang.org/x/sys/unix"
)

// A child is a list of system calls for a new process to make.
//
// os/exec cannot confine a process between fork and exec. Confining the thread that forks instead would leave
// the host's memory within the command's reach, and a thread cannot enter a user namespace. So a few lines of
// assembly make the calls. The child shares the host's memory and descriptors, so results need no pipe.
type child struct {
	steps   []step
	names   []string
	forked  int    // the index of the call that fork added, or 0
	strings []byte // the last of the blocks that hold C strings
	pinner  runtime.Pinner
	err     error // why the calls could not be prepared
}

// sharing has a new process use its parent's memory and descriptors, while the parent waits.
const sharing = unix.CLONE_VM | unix.CLONE_VFORK | unix.CLONE_FILES

// A step is one system call. The assembly knows its layout.
type step struct {
	number  uintptr
	args    [6]uintptr
	result  int  // negative for an error
	chained bool // the first argument is the result of the call before
}

// vfork starts a process that makes n calls, and exits after the last or after one that fails.
// It returns the process's id, or a negative errno, once the process has exited or called execve.
//
//go:noescape
func vfork(flags uintptr, steps *step, n int) (pid int)

//go:linkname entersyscall runtime.entersyscall
func entersyscall()

//go:linkname exitsyscall runtime.exitsyscall
func exitsyscall()

// blockingVfork tells the scheduler that the thread is in a system call. Making namespaces
// takes milliseconds, for which a garbage collection would otherwise stop all of the host.
//
//go:nosplit
//go:norace
func blockingVfork(flags uintptr, steps *step, n int) int {
	entersyscall()
	pid := vfork(flags, steps, n)
	exitsyscall()
	return pid
}

// add appends a call, and returns its index.
func (c *child) add(name string, number uintptr, args ...uintptr) int {
	s := step{number: number}
	copy(s.args[:], args)
	c.steps, c.names = append(c.steps, s), append(c.names, name)
	return len(c.steps) - 1
}

// addChained appends a call whose first argument is the result of the call before.
func (c *child) addChained(name string, number uintptr, args ...uintptr) {
	i := c.add(name, number, append([]uintptr{0}, args...)...)
	c.steps[i].chained = true
}

// writeFile appends the calls that write to a file, and returns the index of the one that opens it.
func (c *child) writeFile(path, content string) int {
	open := c.add("open "+path, unix.SYS_OPENAT, 0, c.text(path), unix.O_WRONLY|unix.O_CLOEXEC)
	c.addChained("write "+path, unix.SYS_WRITE, c.text(content), uintptr(len(content)))
	return open
}

// fork has a new process make the remaining calls. It lies in the pid namespace that the child has set, and the host is its parent.
func (c *child) fork() {
	c.forked = c.add("clone", unix.SYS_CLONE, sharing|unix.CLONE_PARENT)
}

// pin returns an address that stays valid until the child has run.
func pin[T any](c *child, p *T) uintptr {
	c.pinner.Pin(p)
	return uintptr(unsafe.Pointer(p))
}

// text returns the address of a C string. s has no NUL.
func (c *child) text(s string) uintptr {
	if cap(c.strings)-len(c.strings) <= len(s) { // pinning each would take longer than most of the calls
		c.strings = make([]byte, 0, max(2<<10, len(s)+1))
		c.pinner.Pin(unsafe.SliceData(c.strings))
	}
	start := len(c.strings)
	c.strings = append(append(c.strings, s...), 0)
	return uintptr(unsafe.Pointer(&c.strings[start]))
}

// texts returns the address of a list of C strings.
func (c *child) texts(list []string) uintptr {
	addresses := make([]uintptr, len(list)+1)
	for i, s := range list {
		addresses[i] = c.text(s)
	}
	return pin(c, &addresses[0])
}

// start runs the child. If it succeeds, the caller must reap the process.
func (c *child) start(flags uintptr) (pid int, err error) {
	defer c.pinner.Unpin()
	if c.err != nil {
		return 0, c.err
	}
	// The child inherits the mask. Go's signal handlers must not run in it.
	withoutSignals(func() {
		pid = blockingVfork(flags|sharing, &c.steps[0], len(c.steps))
	})
	if pid < 0 {
		return 0, os.NewSyscallError("clone", unix.Errno(-pid))
	}
	if second := c.steps[c.forked].result; c.forked > 0 && second > 0 {
		reap(pid)
		pid = second
	}
	for i, s := range c.steps {
		if s.result < 0 {
			reap(pid)
			return 0, os.NewSyscallError(c.names[i], unix.Errno(-s.result))
		}
	}
	return pid, nil
}

// run runs a child that does not call execve. It sends the host no SIGCHLD.
func (c *child) run(flags uintptr) error {
	pid, err := c.start(flags)
	if err == nil {
		reap(pid)
	}
	return err
}

// descriptor returns what the call at index opened, or -1 if it failed or was not made.
func (c *child) descriptor(index int) int {
	if fd := c.steps[index].result; fd > 0 { // Go keeps descriptor 0 open
		return fd
	}
	return -1
}

// withoutSignals calls f on a thread that blocks every signal.
func withoutSignals(f func()) {
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	all, old := unix.Sigset_t{Val: [16]uint64{^uint64(0)}}, unix.Sigset_t{}
	_ = unix.PthreadSigmask(unix.SIG_SETMASK, &all, &old)
	f()
	_ = unix.PthreadSigmask(unix.SIG_SETMASK, &old, nil)
}

func reap(pid int) {
	for {
		if _, err := unix.Wait4(pid, nil, unix.WALL, nil); err != unix.EINTR {
			return
		}
	}
}

func closeFD(fds ...int) {
	for _, fd := range fds {
		if fd >= 0 {
			_ = unix.Close(fd)
		}
	}
}

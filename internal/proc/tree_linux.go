package proc

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"runtime"
	"sync"
	"syscall"

	"golang.org/x/sys/unix"
)

// A Tree is a process and its descendants. They may start process groups
// and sessions of their own, so they are found by a [Mark] that they inherit.
type Tree struct {
	process  *os.Process
	mark     Mark
	variable []byte // a runtime's second mark, which is there from its first instruction
	killLast bool

	mu     sync.Mutex
	reaped bool // from then on the process's id may name another group
}

// StartTree starts cmd in a session of its own. The process is marked just after its start, and must
// not fork until StartTree has returned. If keep is set, the watchdog leaves the tree running.
func StartTree(cmd *exec.Cmd, keep bool) (*Tree, error) {
	return StartMarked(keep, func(mark Mark) (*os.Process, error) { return startAndMark(cmd, mark) })
}

// StartMarked is [StartTree] for a caller that starts the process itself, in a session of its own and with the mark.
func StartMarked(keep bool, start func(Mark) (*os.Process, error)) (*Tree, error) {
	children.starting.RLock()
	defer children.starting.RUnlock()
	mark := newMark(keep)
	process, err := start(mark)
	if err != nil {
		return nil, err
	}
	children.awaited.Store(process.Pid, mark)
	return &Tree{process: process, mark: mark}, nil
}

func startAndMark(cmd *exec.Cmd, mark Mark) (*os.Process, error) {
	if cmd.SysProcAttr == nil {
		cmd.SysProcAttr = new(syscall.SysProcAttr)
	}
	cmd.SysProcAttr.Setsid = true
	if err := cmd.Start(); err != nil {
		return nil, err
	}
	mark.set(cmd.Process.Pid)
	return cmd.Process, nil
}

// startRuntime starts a process that ends with the host, unless keep is set.
// The same goroutine calls release once the process has ended.
func startRuntime(cmd *exec.Cmd, keep bool) (tree *Tree, release func(), err error) {
	unwatch, watched := Watch("")
	release = unwatch
	if !watched && !keep {
		// The kernel sends this signal when the thread that started the process ends, so keep that thread.
		runtime.LockOSThread()
		cmd.SysProcAttr = &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL}
		release = func() { runtime.UnlockOSThread(); unwatch() }
	}
	var variable []byte
	tree, err = StartMarked(keep, func(mark Mark) (*os.Process, error) {
		// The unique part is in the name, so that a nested Troupe adds its variable and does not overwrite ours.
		variable = fmt.Appendf(nil, "TROUPE_RUNTIME_%X=1", mark)
		cmd.Env = append(cmd.Env, string(variable))
		return startAndMark(cmd, mark)
	})
	if err != nil {
		release()
		return nil, nil, err
	}
	tree.variable = variable
	return tree, release, nil
}

// SpareParent has [Kill] give the first process the time to reap its child and exit. The
// child would otherwise be left to the machine's init, which may reap nothing. Call it before Kill can be.
func (t *Tree) SpareParent() { t.killLast = true }

// PID returns the id of the first process.
func (t *Tree) PID() int { return t.process.Pid }

// Mark returns the mark of the tree's processes.
func (t *Tree) Mark() Mark { return t.mark }

// Wait reaps the first process and leaves its descendants running. It returns nil if the host reaped it.
func (t *Tree) Wait() *os.ProcessState { return t.wait(false) }

func (t *Tree) wait(killGroup bool) *os.ProcessState {
	pid := t.process.Pid
	if awaitExit(pid) == nil && killGroup {
		t.killGroup()
	}
	t.mu.Lock()
	t.reaped = true
	t.mu.Unlock()
	defer children.awaited.CompareAndDelete(pid, t.mark)
	state, _ := t.process.Wait()
	return state
}

func (t *Tree) killGroup() {
	t.mu.Lock()
	defer t.mu.Unlock()
	if !t.reaped {
		_ = unix.Kill(-t.process.Pid, unix.SIGKILL)
	}
}

// awaitExit waits for a child to exit, and does not reap it. With a pidfd, the wait holds no thread.
func awaitExit(pid int) error {
	if pidfd, err := unix.PidfdOpen(pid, unix.PIDFD_NONBLOCK); err == nil {
		file := os.NewFile(uintptr(pidfd), "pidfd")
		if raw, err := file.SyscallConn(); err == nil {
			_ = raw.Read(func(fd uintptr) bool {
				n, err := unix.Poll([]unix.PollFd{{Fd: int32(fd), Events: unix.POLLIN}}, 0)
				return n > 0 || err != nil
			})
		}
		closeAll(file)
	}
	for {
		err := unix.Waitid(unix.P_PID, pid, new(unix.Siginfo), unix.WEXITED|unix.WNOWAIT, nil)
		if !errors.Is(err, unix.EINTR) {
			return err
		}
	}
}

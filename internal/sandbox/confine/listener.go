//go:build linux && (amd64 || arm64)

package confine

import (
	"errors"
	"maps"
	"os"
	"unsafe"

	"golang.org/x/sys/unix"
)

// A handler answers one kind of system call.
type handler func(*call) reply

var handlers = merge(metadataCalls, openCalls, signalHandlers(), map[uint32]handler{
	unix.SYS_TRUNCATE:          change(byPath(0), setSize),
	unix.SYS_INOTIFY_ADD_WATCH: (*call).watch,
	unix.SYS_SOCKET:            (*call).socket,
	unix.SYS_BIND:              (*call).bind,
	unix.SYS_CONNECT:           (*call).connect,
})

func merge(tables ...map[uint32]handler) map[uint32]handler {
	all := map[uint32]handler{}
	for _, table := range tables {
		maps.Copy(all, table)
	}
	return all
}

// notification is the kernel's struct seccomp_notif.
type notification struct {
	id     uint64
	thread uint32
	_      uint32
	number uint32
	_      uint32
	_      uint64
	args   [6]uint64
}

// response is struct seccomp_notif_resp.
type response struct {
	id    uint64
	value int64
	errno int32 // negative
	flags uint32
}

// newDescriptor is struct seccomp_notif_addfd.
type newDescriptor struct {
	id                                 uint64
	flags, source, target, targetFlags uint32
}

// A reply is a handler's answer. The zero value makes the call return 0.
type reply struct {
	value   int64
	err     error
	proceed bool // the kernel makes the call
	sent    bool // the handler has answered already
}

var proceed = reply{proceed: true}

func result(err error) reply { return reply{err: err} }

// serve answers a command's calls until its last process has exited, or the listener is closed.
func (cmd *command) serve() {
	raw, err := cmd.listener.SyscallConn()
	if err != nil {
		return
	}
	c, done := &call{command: cmd}, false
	answer := func(fd uintptr) {
		c.listener = int(fd)
		done = c.answerAll()
	}
	for !done {
		// Read also fails after the listener has reported an error, which it does when a signal interrupts a poll.
		if raw.Read(func(fd uintptr) bool { answer(fd); return done }) != nil && raw.Control(answer) != nil {
			return
		}
	}
}

// lingerMillis is how long a thread waits for the next call. Calls come in bursts, and the runtime's poller is slower.
const lingerMillis = 1

// answerAll answers calls until there is a pause, and reports whether no more will come.
func (c *call) answerAll() (done bool) {
	for !c.released.Load() {
		poll := []unix.PollFd{{Fd: int32(c.listener), Events: unix.POLLIN}}
		if _, err := unix.Poll(poll, lingerMillis); err != nil || poll[0].Revents&unix.POLLERR != 0 {
			continue
		}
		if poll[0].Revents&unix.POLLIN == 0 {
			return poll[0].Revents&unix.POLLHUP != 0
		}
		c.notification = notification{}
		if ioctl(c.listener, unix.SECCOMP_IOCTL_NOTIF_RECV, &c.notification) == nil { // fails if the caller was interrupted
			c.send(handlers[c.number](c))
		}
	}
	return true
}

func (c *call) send(r reply) {
	answer := response{id: c.id, value: r.value}
	switch {
	case r.sent:
		return
	case r.proceed:
		answer.flags = unix.SECCOMP_USER_NOTIF_FLAG_CONTINUE
	case r.err != nil:
		errno := unix.EPERM
		errors.As(r.err, &errno)
		answer.errno = -int32(errno)
	}
	_ = ioctl(c.listener, unix.SECCOMP_IOCTL_NOTIF_SEND, &answer) // fails if the caller was killed
}

// give makes the call return a copy of fd, and closes fd.
func (c *call) give(fd int, closeOnExec bool) reply {
	err := c.install(fd, newDescriptor{flags: unix.SECCOMP_ADDFD_FLAG_SEND}, closeOnExec)
	return reply{err: err, sent: err == nil}
}

// replace puts a copy of fd in place of the caller's descriptor target, and closes fd.
func (c *call) replace(target, fd int, closeOnExec bool) error {
	return c.install(fd, newDescriptor{flags: unix.SECCOMP_ADDFD_FLAG_SETFD, target: uint32(target)}, closeOnExec)
}

func (c *call) install(fd int, request newDescriptor, closeOnExec bool) (err error) {
	defer closeFD(fd)
	request.id, request.source = c.id, uint32(fd)
	if closeOnExec {
		request.targetFlags = unix.O_CLOEXEC
	}
	// If a signal interrupts this request, the kernel may count the call as answered, and return 0 from it.
	withoutSignals(func() { err = ioctl(c.listener, unix.SECCOMP_IOCTL_NOTIF_ADDFD, &request) })
	return err
}

func ioctl[T any](fd int, request uintptr, arg *T) error {
	for {
		if _, _, errno := unix.Syscall(unix.SYS_IOCTL, uintptr(fd), request, uintptr(unsafe.Pointer(arg))); errno != unix.EINTR {
			return asError(errno)
		}
	}
}

// newListener wraps fd so that waiting on it holds no thread.
func newListener(fd int) *os.File {
	_ = unix.SetNonblock(fd, true)
	// Since Linux 6.6, this keeps the caller and the host on one core.
	_ = unix.IoctlSetInt(fd, unix.SECCOMP_IOCTL_NOTIF_SET_FLAGS, unix.SECCOMP_USER_NOTIF_FD_SYNC_WAKE_UP)
	return os.NewFile(uintptr(fd), "seccomp")
}

//go:build linux && (amd64 || arm64)

package confine

import (
	"sync"

	"golang.org/x/sys/unix"
)

// socketType masks the flags out of a socket's type.
const socketType = 0xf

// A loopback is a network namespace with only a loopback interface. Commands stay outside it, and the
// host makes their sockets in it. So it costs nothing until a command asks for a socket, and needs no process.
type loopback struct {
	mu         sync.Mutex
	namespaces []int // to enter in this order: a user namespace if the host lacks privileges, and the network's
	closed     bool
}

// socket answers a call for an Internet socket with one on the session's loopback.
func (c *call) socket() reply {
	family, kind, protocol := c.int(0), c.int(1), c.int(2)
	if family == unix.AF_UNIX {
		return c.unixSocket(kind)
	}
	// The host could make raw sockets, which the command could not.
	ordinary := (kind&socketType == unix.SOCK_STREAM || kind&socketType == unix.SOCK_DGRAM) &&
		(protocol == 0 || protocol == unix.IPPROTO_TCP || protocol == unix.IPPROTO_UDP)
	if family != unix.AF_NETLINK && !ordinary {
		return result(unix.EPERM)
	}
	fd, err := c.session.loopback.socket(family, kind, protocol)
	if err != nil {
		return result(err)
	}
	return c.give(fd, kind&unix.SOCK_CLOEXEC != 0)
}

func (l *loopback) socket(family, kind, protocol int) (int, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.namespaces == nil && (l.closed || l.create(false) != nil && l.create(true) != nil) {
		return -1, unix.ENETUNREACH
	}
	// Every process of a user has all capabilities over a user namespace that the user made.
	// No filter can tell a netlink message that lists interfaces from one that uses those.
	if withUser := len(l.namespaces) > 1; withUser && family == unix.AF_NETLINK {
		return -1, unix.EAFNOSUPPORT
	}
	c := new(child)
	for _, namespace := range l.namespaces {
		c.add("setns", unix.SYS_SETNS, uintptr(namespace))
	}
	socket := c.add("socket", unix.SYS_SOCKET, uintptr(family), uintptr(kind|unix.SOCK_CLOEXEC), uintptr(protocol))
	err := c.run(0)
	return c.descriptor(socket), err
}

func (l *loopback) create(withUser bool) error {
	c := new(child)
	flags, names := uintptr(unix.CLONE_NEWNET), []string{"net"}
	if withUser {
		flags, names = flags|unix.CLONE_NEWUSER, []string{"user", "net"}
	}
	for _, name := range names {
		c.add("open", unix.SYS_OPENAT, 0, c.text("/proc/self/ns/"+name), unix.O_RDONLY|unix.O_CLOEXEC)
	}
	socket := c.add("socket", unix.SYS_SOCKET, unix.AF_INET, unix.SOCK_DGRAM|unix.SOCK_CLOEXEC)
	err := c.run(flags)
	defer closeFD(c.descriptor(socket))
	var namespaces []int
	for i := range names {
		namespaces = append(namespaces, c.descriptor(i))
	}
	if err == nil {
		err = bringUp(c.descriptor(socket))
	}
	if err != nil {
		closeFD(namespaces...)
		return err
	}
	l.namespaces = namespaces
	return nil
}

// bringUp starts the loopback interface of a socket's namespace.
func bringUp(socket int) error {
	request, err := unix.NewIfreq("lo")
	if err != nil {
		return err
	}
	request.SetUint16(unix.IFF_UP)
	return unix.IoctlIfreq(socket, unix.SIOCSIFFLAGS, request)
}

func (l *loopback) close() {
	l.mu.Lock()
	defer l.mu.Unlock()
	closeFD(l.namespaces...)
	l.namespaces, l.closed = nil, true
}

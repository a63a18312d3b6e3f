//go:build linux && (amd64 || arm64)

package confine

import (
	"encoding/binary"
	"strconv"
	"strings"
	"time"

	"golang.org/x/sys/unix"
)

// Before ABI 9, Landlock lets a Unix socket connect to any path. Where that matters, a command never has one that could
// connect: socket returns one that has been connected already, and bind and connect replace it with one that
// the host has set up. Any other bind or connect may proceed, whatever the command changes in the meantime.

func (c *call) unixSocket(kind int) reply {
	pair, err := unix.Socketpair(unix.AF_UNIX, kind|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return result(err)
	}
	closeFD(pair[1])
	return c.give(pair[0], kind&unix.SOCK_CLOEXEC != 0)
}

// bind also listens, since a socket that listens cannot connect.
func (c *call) bind() reply {
	return c.replaceUnixSocket(func(socket int, path string, _ bool) error {
		ruleset, err := newRuleset(c.abi, c.paths)
		if err != nil {
			return err
		}
		defer closeFD(ruleset)
		dir, err := c.locate(unix.AT_FDCWD, "", true)
		if err != nil {
			return err
		}
		defer closeFD(dir)
		// A confined child binds, so that Landlock decides, and the socket keeps the name that it was given.
		address := append(binary.NativeEndian.AppendUint16(nil, unix.AF_UNIX), path...)
		binder := new(child)
		for _, name := range c.mountNamespaces() {
			namespace, err := unix.Open(c.proc("ns/"+name), unix.O_RDONLY|unix.O_CLOEXEC, 0)
			if err != nil {
				return err
			}
			defer closeFD(namespace)
			binder.add("setns", unix.SYS_SETNS, uintptr(namespace))
		}
		binder.add("fchdir", unix.SYS_FCHDIR, uintptr(dir))
		binder.restrict(ruleset, ignoreModes)
		binder.add("bind", unix.SYS_BIND, uintptr(socket), pin(binder, &address[0]), uintptr(len(address)))
		if err := binder.run(0); err != nil {
			return err
		}
		return unix.Listen(socket, unix.SOMAXCONN)
	})
}

// mountNamespaces names those to enter, in order, to see the caller's files.
func (c *call) mountNamespaces() []string {
	switch {
	case !c.namespaces:
		return nil
	case needsUserNamespace():
		return []string{"user", "mnt"}
	}
	return []string{"mnt"}
}

func (c *call) connect() reply {
	return c.replaceUnixSocket(func(socket int, path string, blocking bool) error {
		server, err := c.locate(unix.AT_FDCWD, path, true)
		if err != nil {
			return err
		}
		defer closeFD(server)
		if !c.mayWrite(server) {
			return unix.EACCES
		}
		// The server's queue may be full. The wait is bounded, because the server's own calls wait meanwhile.
		for deadline := time.Now().Add(2 * time.Second); ; time.Sleep(time.Millisecond) {
			err := unix.Connect(socket, &unix.SockaddrUnix{Name: pathOf(server)})
			if err != unix.EAGAIN || !blocking || time.Now().After(deadline) {
				return err
			}
		}
	})
}

// replaceUnixSocket serves a call whose arguments are a socket and an address.
func (c *call) replaceUnixSocket(setUp func(socket int, path string, blocking bool) error) reply {
	address := make([]byte, min(uint32(c.args[2]), unix.SizeofSockaddrUnix))
	if len(address) < 2 || c.read(c.args[1], address) != nil || binary.NativeEndian.Uint16(address) != unix.AF_UNIX {
		return proceed
	}
	path, _, _ := strings.Cut(string(address[2:]), "\x00")
	if path == "" { // an abstract address, which might be anyone's
		return result(unix.EPERM)
	}
	flags, err := strconv.ParseUint(field(c.proc("fdinfo/"+strconv.Itoa(c.int(0))), "flags"), 8, 32)
	if err != nil {
		return result(unix.EBADF)
	}
	socket, err := unix.Socket(unix.AF_UNIX, unix.SOCK_STREAM|unix.SOCK_NONBLOCK|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return result(err)
	}
	blocking := flags&unix.O_NONBLOCK == 0
	if err := setUp(socket, path, blocking); err != nil {
		closeFD(socket)
		return result(err)
	}
	_ = unix.SetNonblock(socket, !blocking)
	return result(c.replace(c.int(0), socket, flags&unix.O_CLOEXEC != 0))
}

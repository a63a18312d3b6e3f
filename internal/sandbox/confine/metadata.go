//go:build linux && (amd64 || arm64)

package confine

import (
	"encoding/binary"
	"errors"
	"strings"

	"golang.org/x/sys/unix"
)

// metadataCalls change a file in ways that Landlock does not cover. The host makes them, for writable files only.
var metadataCalls = merge(oldMetadataCalls, map[uint32]handler{
	unix.SYS_FCHMOD:       change(byDescriptor, setMode(1)),
	unix.SYS_FCHMODAT:     change(byPathAt(noFlags), setMode(2)),
	unix.SYS_FCHMODAT2:    change(byPathAt(3), setMode(2)),
	unix.SYS_FCHOWN:       change(byDescriptor, setOwner(1)),
	unix.SYS_FCHOWNAT:     change(byPathAt(4), setOwner(2)),
	unix.SYS_UTIMENSAT:    touch(byPathAt(3), setTimes(2, nanoseconds)),
	unix.SYS_SETXATTR:     change(byPath(0), setAttribute),
	unix.SYS_LSETXATTR:    change(byPath(unix.AT_SYMLINK_NOFOLLOW), setAttribute),
	unix.SYS_FSETXATTR:    change(byDescriptor, setAttribute),
	unix.SYS_REMOVEXATTR:  change(byPath(0), removeAttribute),
	unix.SYS_LREMOVEXATTR: change(byPath(unix.AT_SYMLINK_NOFOLLOW), removeAttribute),
	unix.SYS_FREMOVEXATTR: change(byDescriptor, removeAttribute),
})

type (
	// A finder opens the file that a call names.
	finder func(*call) (fd int, err error)
	// A setter makes a call's change to the file at path.
	setter func(c *call, path string) error
)

func change(find finder, set setter) handler {
	return func(c *call) reply {
		fd, err := find(c)
		if err != nil {
			return result(err)
		}
		defer closeFD(fd)
		if !c.mayWrite(fd) {
			return result(unix.EACCES)
		}
		return result(set(c, pathOf(fd)))
	}
}

// touch is change for a file's times. For the devices that every command may write to, it succeeds and changes nothing.
func touch(find finder, set setter) handler {
	return func(c *call) reply {
		r := change(find, set)(c)
		if !errors.Is(r.err, unix.EACCES) {
			return r
		}
		fd, err := find(c)
		defer closeFD(fd)
		if err == nil && liesIn(fd, devices()) {
			return reply{}
		}
		return r
	}
}

func byDescriptor(c *call) (int, error) {
	if c.int(0) < 0 {
		return -1, unix.EBADF
	}
	return c.locate(c.int(0), "", true)
}

func byPath(flags int) finder {
	return func(c *call) (int, error) { return c.find(unix.AT_FDCWD, c.args[0], flags) }
}

const noFlags = -1

// byPathAt is for the calls that start with a folder's descriptor and a path.
func byPathAt(flagsArg int) finder {
	return func(c *call) (int, error) {
		switch {
		case c.args[1] == 0: // futimens
			return byDescriptor(c)
		case flagsArg == noFlags:
			return c.find(c.int(0), c.args[1], 0)
		}
		return c.find(c.int(0), c.args[1], c.int(flagsArg))
	}
}

func (c *call) find(dir int, address uint64, flags int) (int, error) {
	path, err := c.text(address)
	if err != nil {
		return -1, err
	}
	if path == "" && flags&unix.AT_EMPTY_PATH == 0 {
		return -1, unix.ENOENT
	}
	return c.locate(dir, path, flags&unix.AT_SYMLINK_NOFOLLOW == 0)
}

// setMode drops the bits that would let others run a program with the host's rights.
func setMode(arg int) setter {
	return func(c *call, path string) error {
		var stat unix.Stat_t
		if err := unix.Stat(path, &stat); err != nil {
			return err
		}
		mode := uint32(c.args[arg])
		switch stat.Mode & unix.S_IFMT {
		case unix.S_IFLNK:
			return unix.EOPNOTSUPP
		case unix.S_IFREG:
			mode &^= unix.S_ISUID | unix.S_ISGID
		}
		return unix.Chmod(path, mode)
	}
}

func setOwner(arg int) setter {
	return func(c *call, path string) error { return unix.Chown(path, c.int(arg), c.int(arg+1)) }
}

func setSize(c *call, path string) error {
	if err := dropSetID(path); err != nil {
		return err
	}
	return unix.Truncate(path, int64(c.args[1]))
}

// dropSetID comes before a change that could turn a set-id file into a program. The kernel lets a privileged host keep the bits.
func dropSetID(path string) error {
	const setID = unix.S_ISUID | unix.S_ISGID
	var stat unix.Stat_t
	if err := unix.Stat(path, &stat); err != nil || stat.Mode&unix.S_IFMT != unix.S_IFREG || stat.Mode&setID == 0 {
		return err
	}
	return unix.Chmod(path, stat.Mode&^setID)
}

// A precision is the number of nanoseconds in the second field of a time, if it has one.
type precision int64

const (
	seconds      precision = 0
	nanoseconds  precision = 1
	microseconds precision = 1000
)

func setTimes(arg int, unit precision) setter {
	return func(c *call, path string) error {
		if c.args[arg] == 0 {
			return unix.UtimesNanoAt(unix.AT_FDCWD, path, nil, 0)
		}
		raw := make([]byte, 32)
		if unit == seconds {
			raw = raw[:16]
		}
		if err := c.read(c.args[arg], raw); err != nil {
			return err
		}
		word := func(i int) int64 { return int64(binary.NativeEndian.Uint64(raw[8*i:])) }
		times := []unix.Timespec{{Sec: word(0)}, {Sec: word(1)}}
		if unit != seconds {
			times = []unix.Timespec{{Sec: word(0), Nsec: word(1) * int64(unit)}, {Sec: word(2), Nsec: word(3) * int64(unit)}}
		}
		return unix.UtimesNanoAt(unix.AT_FDCWD, path, times, 0)
	}
}

func setAttribute(c *call, path string) error {
	name, err := attributeName(c)
	if err != nil {
		return err
	}
	if c.args[3] > 64<<10 {
		return unix.E2BIG
	}
	value := make([]byte, c.args[3])
	if err := c.read(c.args[2], value); err != nil {
		return err
	}
	if err := dropSetID(path); err != nil { // an access list sets the mode too
		return err
	}
	return unix.Setxattr(path, name, value, c.int(4))
}

func removeAttribute(c *call, path string) error {
	name, err := attributeName(c)
	if err != nil {
		return err
	}
	return unix.Removexattr(path, name)
}

// attributeName refuses the attributes that only the host's privileges could set.
func attributeName(c *call) (string, error) {
	name, err := c.text(c.args[1])
	if err == nil && !strings.HasPrefix(name, "user.") && !strings.HasPrefix(name, "system.posix_acl_") {
		err = unix.EOPNOTSUPP
	}
	return name, err
}

// watch keeps inotify from reporting the names of files that the command may not read.
func (c *call) watch() reply {
	flags := 0
	if c.args[2]&unix.IN_DONT_FOLLOW != 0 {
		flags = unix.AT_SYMLINK_NOFOLLOW
	}
	fd, err := c.find(unix.AT_FDCWD, c.args[1], flags)
	if err != nil {
		return result(err)
	}
	defer closeFD(fd)
	if !liesIn(fd, c.paths.Write, c.paths.Read, c.paths.System) {
		return result(unix.EACCES)
	}
	inotify, err := c.borrow(c.int(0))
	if errors.Is(err, unix.EPERM) || errors.Is(err, unix.ENOSYS) { // some containers refuse that
		err = unix.ENOSPC // out of watches, on which programs such as tail poll instead
	}
	if err != nil {
		return result(err)
	}
	defer closeFD(inotify)
	watch, err := unix.InotifyAddWatch(inotify, pathOf(fd), uint32(c.args[2])&^unix.IN_DONT_FOLLOW)
	if err != nil {
		return result(err)
	}
	return reply{value: int64(watch)}
}

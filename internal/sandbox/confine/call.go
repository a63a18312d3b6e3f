//go:build linux && (amd64 || arm64)

package confine

import (
	"bytes"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/troupe/troupe/internal/disk"
)

// A call is a system call that waits for the host's answer.
type call struct {
	notification
	*command
	listener int
}

// int returns an argument as the kernel reads an int.
func (c *call) int(arg int) int { return int(int32(c.args[arg])) }

// proc returns the path of one of the caller's files in /proc.
func (c *call) proc(name string) string { return "/proc/" + strconv.Itoa(int(c.thread)) + "/" + name }

// waiting fails unless the caller still waits. If it does, all that was read by its id was its own.
func (c *call) waiting() error { return ioctl(c.listener, unix.SECCOMP_IOCTL_NOTIF_ID_VALID, &c.id) }

// read fills b from the caller's memory, and makes sure that it was the caller's.
func (c *call) read(address uint64, b []byte) error {
	if len(b) == 0 {
		return nil
	}
	local := []unix.Iovec{{Base: &b[0], Len: uint64(len(b))}}
	n, err := unix.ProcessVMReadv(int(c.thread), local, []unix.RemoteIovec{{Base: uintptr(address), Len: len(b)}}, 0)
	if err == unix.EPERM || err == unix.ENOSYS { // some containers refuse that call
		var memory int
		if memory, err = unix.Open(c.proc("mem"), unix.O_RDONLY|unix.O_CLOEXEC, 0); err == nil {
			n, err = unix.Pread(memory, b, int64(address))
			closeFD(memory)
		}
	}
	if err != nil {
		return err
	}
	if n < len(b) {
		return unix.EFAULT
	}
	return c.waiting()
}

// text reads a C string from the caller's memory.
func (c *call) text(address uint64) (string, error) {
	var text []byte
	for len(text) < unix.PathMax {
		var buffer [256]byte
		piece := buffer[:min(256, 4096-address%4096)] // the next page may not be mapped
		if err := c.read(address, piece); err != nil {
			return "", err
		}
		piece, _, ended := bytes.Cut(piece, []byte{0})
		if text = append(text, piece...); ended {
			return string(text), nil
		}
		address += uint64(len(piece))
	}
	return "", unix.ENAMETOOLONG
}

// ownDescriptor matches the paths by which a process names its own descriptors. The C library uses them for fchmodat.
var ownDescriptor = regexp.MustCompile(`^(?:/proc/self|/proc/thread-self|/dev)/fd/(\d{1,9})(?:/+(.*))?$`)

// locate opens, with O_PATH, the file that the caller means by dir and path. An empty path means dir itself.
func (c *call) locate(dir int, path string, follow bool) (fd int, err error) {
	if match := ownDescriptor.FindStringSubmatch(path); match != nil {
		dir, _ = strconv.Atoi(match[1])
		path = match[2]
	}
	base := c.proc("fd/" + strconv.Itoa(dir))
	if dir == unix.AT_FDCWD || strings.HasPrefix(path, "/") {
		base = c.proc("cwd")
	}
	// The links in /proc/self would be the host's.
	how := unix.OpenHow{Flags: unix.O_PATH | unix.O_CLOEXEC, Resolve: unix.RESOLVE_NO_MAGICLINKS}
	if !follow {
		how.Flags |= unix.O_NOFOLLOW
	}
	if c.namespaces && path != "" { // start at the session's root, where absolute symlinks lead
		if !strings.HasPrefix(path, "/") {
			start, err := os.Readlink(base)
			if err != nil {
				return -1, unix.EBADF
			}
			path = start + "/" + path
		}
		base, how.Resolve = c.proc("root"), how.Resolve|unix.RESOLVE_IN_ROOT
	}
	if fd, err = unix.Open(base, unix.O_PATH|unix.O_CLOEXEC, 0); err == unix.ENOENT {
		return -1, unix.EBADF
	}
	if err == nil && path != "" {
		defer closeFD(fd)
		fd, err = unix.Openat2(fd, path, &how)
	}
	if err != nil {
		return -1, err
	}
	if err := c.waiting(); err != nil {
		closeFD(fd)
		return -1, err
	}
	return fd, nil
}

// borrow returns a copy of one of the caller's descriptors.
func (c *call) borrow(fd int) (int, error) {
	pid, _ := strconv.Atoi(field(c.proc("status"), "Tgid"))
	process, err := unix.PidfdOpen(pid, 0)
	if err != nil {
		return -1, err
	}
	defer closeFD(process)
	if err := c.waiting(); err != nil {
		return -1, err
	}
	return unix.PidfdGetfd(process, fd, 0)
}

// pathOf returns a path that leads to exactly the file that the host has open as fd, even if that is a symlink.
func pathOf(fd int) string { return "/proc/self/fd/" + strconv.Itoa(fd) }

// mayWrite reports whether the caller may change a file that locate has opened.
func (c *call) mayWrite(fd int) bool {
	if !c.namespaces {
		return liesIn(fd, c.paths.Write, []string{c.paths.SharedMemory})
	}
	var mount unix.Statfs_t
	return unix.Fstatfs(fd, &mount) == nil && mount.Flags&unix.ST_RDONLY == 0
}

// liesIn reports whether the file that is open as fd is one of roots, or lies in one.
func liesIn(fd int, roots ...[]string) bool {
	path, err := os.Readlink(pathOf(fd))
	if err != nil || !disk.WithinAny(path, slices.Concat(roots...)) {
		return false
	}
	// A file in another mount namespace can have the same path. One that has been removed is known by a folder above it.
	mount, ok := mountOf(fd)
	for ; ok && !isOnMount(path, mount); path = filepath.Dir(path) {
		ok = path != "/"
	}
	return ok
}

func isOnMount(path string, mount uint64) bool {
	fd, err := unix.Openat2(unix.AT_FDCWD, path, &noSymlinks)
	if err != nil {
		return false
	}
	defer closeFD(fd)
	id, ok := mountOf(fd)
	return ok && id == mount
}

func mountOf(fd int) (id uint64, ok bool) {
	var stat unix.Statx_t
	err := unix.Statx(fd, "", unix.AT_EMPTY_PATH, unix.STATX_MNT_ID, &stat)
	return stat.Mnt_id, err == nil && stat.Mask&unix.STATX_MNT_ID != 0
}

// field returns a value from a file in /proc that has lines of the form "name:\tvalue".
func field(path, name string) string {
	content, _ := os.ReadFile(path)
	_, rest, _ := strings.Cut(string(content), "\n"+name+":\t")
	value, _, _ := strings.Cut(rest, "\n")
	return value
}

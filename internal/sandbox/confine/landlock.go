//go:build linux && (amd64 || arm64)

package confine

import (
	"errors"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"unsafe"

	"golang.org/x/sys/unix"
)

// The versions of Landlock that added something that is used here.
const (
	abiRefer       = 2 // Linux 5.19: files may move between folders
	abiTruncate    = 3 // 6.2
	abiIoctl       = 5 // 6.10
	abiScopes      = 6 // 6.12: signals and abstract sockets
	abiUnixSockets = 9 // 7.1
)

const (
	readRights = unix.LANDLOCK_ACCESS_FS_READ_FILE | unix.LANDLOCK_ACCESS_FS_READ_DIR | unix.LANDLOCK_ACCESS_FS_EXECUTE
	// writeRights are all but the making of devices.
	writeRights = (unix.LANDLOCK_ACCESS_FS_RESOLVE_UNIX<<1 - 1) &^ (unix.LANDLOCK_ACCESS_FS_MAKE_CHAR | unix.LANDLOCK_ACCESS_FS_MAKE_BLOCK)
	// fileRights are those that a rule for a single file may have.
	fileRights = unix.LANDLOCK_ACCESS_FS_READ_FILE | unix.LANDLOCK_ACCESS_FS_EXECUTE | unix.LANDLOCK_ACCESS_FS_WRITE_FILE |
		unix.LANDLOCK_ACCESS_FS_TRUNCATE | unix.LANDLOCK_ACCESS_FS_IOCTL_DEV | unix.LANDLOCK_ACCESS_FS_RESOLVE_UNIX
)

// devices may be read and written. /dev/tty is never the host's, since a command starts a session of its own.
var devices = sync.OnceValue(func() (paths []string) {
	for _, name := range []string{"null", "zero", "full", "random", "urandom", "tty", "ptmx"} {
		if path, err := filepath.EvalSymlinks("/dev/" + name); err == nil {
			paths = append(paths, path)
		}
	}
	return paths
})

// machineFacts describe the machine, and no process.
var machineFacts = []string{
	"/proc/cpuinfo", "/proc/meminfo", "/proc/stat", "/proc/uptime", "/proc/loadavg", "/proc/version", "/proc/filesystems",
	"/proc/cgroups", "/proc/tty/drivers", "/proc/sys/kernel/osrelease", "/proc/sys/kernel/pid_max", "/proc/sys/kernel/random",
	"/proc/sys/vm", "/proc/sys/fs", "/proc/sys/crypto", "/proc/sys/net/core/somaxconn",
	"/sys/devices/system/cpu", "/sys/devices/system/node", "/sys/kernel/mm/transparent_hugepage", "/sys/fs/cgroup",
}

func landlockVersion() (int, error) {
	abi, _, errno := unix.Syscall(unix.SYS_LANDLOCK_CREATE_RULESET, 0, 0, unix.LANDLOCK_CREATE_RULESET_VERSION)
	if errno != 0 {
		return 0, errno
	}
	return int(abi), nil
}

// noSymlinks opens a path without reading it, and fails if it has a symlink.
var noSymlinks = unix.OpenHow{Flags: unix.O_PATH | unix.O_CLOEXEC, Resolve: unix.RESOLVE_NO_SYMLINKS}

// isAbsent reports whether opening with noSymlinks found nothing that could be allowed.
func isAbsent(err error) bool {
	return slices.Contains([]error{unix.ENOENT, unix.ENOTDIR, unix.ELOOP, unix.EACCES}, err)
}

// A ruleset is a Landlock ruleset that denies whatever it does not allow.
type ruleset struct {
	fd      int
	root    int // where its paths start, or AT_FDCWD for the host's root
	handled uint64
	err     error // the first failure
}

// newRuleset returns the descriptor of a ruleset for paths, for a command that sees all of the host.
func newRuleset(abi int, paths Paths) (fd int, err error) {
	r := createRuleset(abi, unix.AT_FDCWD, unix.LANDLOCK_SCOPE_SIGNAL|unix.LANDLOCK_SCOPE_ABSTRACT_UNIX_SOCKET, 0)
	r.allow(readRights, slices.Concat(paths.System, paths.Read, machineFacts)...)
	r.allow(unix.LANDLOCK_ACCESS_FS_READ_DIR, "/proc")
	r.allow(writeRights, slices.Concat(paths.Write, devices())...)
	return r.result()
}

// newTreeRuleset is newRuleset for a command in namespaces. Read-only mounts alone would let it write to devices, FIFOs
// and sockets. It may read all that it sees, so Landlock need not walk up the path of each file that is opened for that.
func newTreeRuleset(abi, root int, writable []string, network bool) (fd int, err error) {
	var scopes uint64
	if network {
		scopes = unix.LANDLOCK_SCOPE_ABSTRACT_UNIX_SOCKET
	}
	// If Landlock checked truncation, it would look at every open. Read-only mounts refuse that already.
	r := createRuleset(abi, root, scopes, readRights|unix.LANDLOCK_ACCESS_FS_TRUNCATE)
	r.allow(writeRights, slices.Concat(writable, devices())...)
	return r.result()
}

// createRuleset returns a ruleset that denies all but the rights that it leaves unchecked.
func createRuleset(abi, root int, scopes, unchecked uint64) *ruleset {
	attr := unix.LandlockRulesetAttr{Handled_access_fs: unix.LANDLOCK_ACCESS_FS_REFER<<1 - 1}
	if abi >= abiTruncate {
		attr.Handled_access_fs |= unix.LANDLOCK_ACCESS_FS_TRUNCATE
	}
	if abi >= abiIoctl {
		attr.Handled_access_fs |= unix.LANDLOCK_ACCESS_FS_IOCTL_DEV
	}
	if abi >= abiScopes {
		attr.Scoped = scopes
	}
	if abi >= abiUnixSockets {
		attr.Handled_access_fs |= unix.LANDLOCK_ACCESS_FS_RESOLVE_UNIX
	}
	attr.Handled_access_fs &^= unchecked
	created, _, errno := unix.Syscall(unix.SYS_LANDLOCK_CREATE_RULESET, uintptr(unsafe.Pointer(&attr)), unsafe.Sizeof(attr), 0)
	return &ruleset{fd: int(created), root: root, handled: attr.Handled_access_fs, err: os.NewSyscallError("landlock_create_ruleset", asError(errno))}
}

func (r *ruleset) result() (fd int, err error) {
	if r.err != nil {
		closeFD(r.fd)
		return -1, r.err
	}
	return r.fd, nil
}

// allow skips a path that is gone, or that now leads through a symlink.
func (r *ruleset) allow(rights uint64, paths ...string) {
	for _, path := range paths {
		name := path
		if r.root != unix.AT_FDCWD {
			name = "." + path
		}
		fd, err := unix.Openat2(r.root, name, &noSymlinks)
		if err == nil {
			if err = r.add(fd, rights); errors.Is(err, unix.EINVAL) { // not a folder
				err = r.add(fd, rights&fileRights)
			}
			closeFD(fd)
		} else if isAbsent(err) {
			continue
		}
		if err != nil && r.err == nil {
			r.err = &os.PathError{Op: "landlock", Path: path, Err: err}
		}
	}
}

func (r *ruleset) add(fd int, rights uint64) error {
	attr := unix.LandlockPathBeneathAttr{Allowed_access: rights & r.handled, Parent_fd: int32(fd)}
	_, _, errno := unix.Syscall6(unix.SYS_LANDLOCK_ADD_RULE, uintptr(r.fd), unix.LANDLOCK_RULE_PATH_BENEATH, uintptr(unsafe.Pointer(&attr)), 0, 0, 0)
	return asError(errno)
}

func asError(errno unix.Errno) error {
	if errno == 0 {
		return nil
	}
	return errno
}

//go:build linux && (amd64 || arm64)

package confine

import (
	"os"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/troupe/troupe/internal/disk"
)

// open opens the session's own files in /proc, /dev/pts and /dev/shm. Landlock cannot
// tell them from those of others, so it denies them all. Every other path is left to Landlock.
func (c *call) open(address uint64, flags, mode int) reply {
	path, err := c.text(address)
	if err != nil || !strings.HasPrefix(path, "/proc/") && !strings.HasPrefix(path, "/dev/") && path != "/etc/mtab" {
		return proceed
	}
	var fd int
	if name, ok := c.sharedMemoryFile(path); ok {
		_ = os.Mkdir(c.paths.SharedMemory, 0o700)
		const harmless = unix.O_ACCMODE | unix.O_CREAT | unix.O_EXCL | unix.O_TRUNC | unix.O_APPEND | unix.O_NONBLOCK
		fd, err = unix.Open(name, flags&harmless|unix.O_NOFOLLOW|unix.O_CLOEXEC, uint32(mode)&0o777)
	} else if index, ok := strings.CutPrefix(path, "/dev/pts/"); ok && c.hasTerminal(index) {
		fd, err = c.openTerminal(index, flags)
	} else if pid, name, ok := c.processFile(path); ok && flags&unix.O_ACCMODE == unix.O_RDONLY {
		fd, err = c.openProcessFile(pid, name)
	} else {
		return proceed
	}
	if err != nil {
		return result(err)
	}
	return c.give(fd, flags&unix.O_CLOEXEC != 0)
}

// processFiles matches the files that say nothing about other processes, and no more to the host than to the process.
var processFiles = regexp.MustCompile(`^/proc/(self|thread-self|\d{1,9})/((?:task/\d+/)?(?:` +
	`stat|statm|status|cmdline|comm|environ|auxv|maps|smaps|smaps_rollup|limits|io|wchan|cgroup|cpuset|` +
	`mounts|mountinfo|oom_score|oom_score_adj|coredump_filter|uid_map|gid_map|fdinfo/\d+))$`)

// processFile reports whether path is a file of one of the session's processes.
func (c *call) processFile(path string) (pid int, name string, ok bool) {
	if path == "/proc/mounts" || path == "/etc/mtab" {
		return int(c.thread), "mounts", true
	}
	match := processFiles.FindStringSubmatch(path)
	if match == nil {
		return 0, "", false
	}
	switch match[1] {
	case "self":
		pid, _ = strconv.Atoi(field(c.proc("status"), "Tgid"))
	case "thread-self":
		pid = int(c.thread)
	default:
		pid, _ = strconv.Atoi(match[1])
	}
	return pid, match[2], c.session.owns(pid)
}

func (c *call) openProcessFile(pid int, name string) (int, error) {
	dir, err := unix.Open("/proc/"+strconv.Itoa(pid), unix.O_PATH|unix.O_CLOEXEC, 0)
	if err != nil {
		return -1, err
	}
	defer closeFD(dir)
	// If the id has been reused since dir was opened, no file in dir opens.
	if !c.session.owns(pid) {
		return -1, unix.ENOENT
	}
	return unix.Openat(dir, name, unix.O_RDONLY|unix.O_CLOEXEC, 0)
}

// hasTerminal reports whether the caller, or its parent in the session, holds the other end of /dev/pts/index.
func (c *call) hasTerminal(index string) bool {
	if _, err := strconv.ParseUint(index, 10, 32); err != nil {
		return false
	}
	parent, _ := strconv.Atoi(field(c.proc("status"), "PPid"))
	for _, pid := range []int{int(c.thread), parent} {
		if !c.session.owns(pid) {
			continue
		}
		descriptors, _ := filepath.Glob("/proc/" + strconv.Itoa(pid) + "/fdinfo/*")
		for _, path := range descriptors {
			if field(path, "tty-index") == index {
				return true
			}
		}
	}
	return false
}

func (c *call) openTerminal(index string, flags int) (int, error) {
	fd, err := unix.Open("/dev/pts/"+index, flags&(unix.O_ACCMODE|unix.O_NONBLOCK)|unix.O_NOCTTY|unix.O_CLOEXEC, 0)
	if err == nil && !c.hasTerminal(index) { // the index could go to another terminal until now
		closeFD(fd)
		return -1, unix.EACCES
	}
	return fd, err
}

// sharedMemoryFile returns the file that stands in for path, if that is directly in /dev/shm and not allowed as it is.
func (c *call) sharedMemoryFile(path string) (file string, ok bool) {
	name, ok := strings.CutPrefix(path, "/dev/shm/")
	if !ok || name == "" || name == "." || name == ".." || strings.Contains(name, "/") ||
		disk.WithinAny(path, c.paths.Write) || disk.WithinAny(path, c.paths.Read) {
		return "", false
	}
	return c.paths.SharedMemory + "/" + name, true
}

func (c *call) sharedMemoryFileAt(address uint64) (file string, ok bool) {
	path, _ := c.text(address)
	return c.sharedMemoryFile(path)
}

// linkSharedMemory serves sem_open, which makes a file and then links it to the semaphore's name.
func (c *call) linkSharedMemory(oldAddress, newAddress uint64) reply {
	if from, ok := c.sharedMemoryFileAt(oldAddress); ok {
		if to, ok := c.sharedMemoryFileAt(newAddress); ok {
			return result(unix.Link(from, to))
		}
	}
	return proceed
}

func (c *call) unlinkSharedMemory(address uint64) reply {
	if file, ok := c.sharedMemoryFileAt(address); ok {
		return result(unix.Unlink(file))
	}
	return proceed
}

//go:build linux && (amd64 || arm64)

package confine

import (
	"errors"
	"fmt"
	"io/fs"
	"math"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/troupe/troupe/internal/disk"
)

// A mount is a [Mount], or a new file system.
type mount struct {
	Mount
	system  string // such as "tmpfs"; empty if there is a Source
	options []string
}

var deviceLinks = map[string]string{
	"/dev/ptmx": "pts/ptmx", "/dev/fd": "/proc/self/fd", "/etc/mtab": "/proc/self/mounts",
	"/dev/stdin": "/proc/self/fd/0", "/dev/stdout": "/proc/self/fd/1", "/dev/stderr": "/proc/self/fd/2",
}

// kernelFiles returns the files in /proc that tell of the host: its keys, its boot parameters, and all that only root may read.
var kernelFiles = sync.OnceValue(func() (paths []string) {
	entries, _ := os.ReadDir("/proc")
	for _, entry := range slices.DeleteFunc(entries, func(entry fs.DirEntry) bool { return !entry.Type().IsRegular() }) {
		info, err := entry.Info()
		if err == nil && (info.Mode()&0o004 == 0 && os.Geteuid() == 0 || slices.Contains([]string{"keys", "cmdline", "bootconfig"}, entry.Name())) {
			paths = append(paths, "/proc/"+entry.Name())
		}
	}
	return paths
})

// mounts returns all that a session sees, each mount after those that it lies in.
func (p Paths) mounts(limits Limits) []mount {
	all := []mount{
		{Mount{Target: "/proc", ReadOnly: true}, "proc", nil}, // root needs no capability to write to /proc/sys
		{Mount{Target: "/dev/pts"}, "devpts", []string{"ptmxmode=0666", "max=128"}},
		{Mount{Target: "/dev/shm"}, "tmpfs", []string{"size=" + strconv.FormatInt(limits.Memory/4, 10)}},
	}
	for _, path := range kernelFiles() {
		all = append(all, mount{Mount: Mount{Source: "/dev/null", Target: path, ReadOnly: true}})
	}
	isOwn := func(path string) bool { return disk.WithinAny(path, []string{"/proc", "/dev/pts"}) }
	for _, path := range p.Partial {
		if path != "/" && !disk.Within(path, "/dev") && !isOwn(path) {
			all = append(all, mount{Mount{Target: path, ReadOnly: true}, "tmpfs", nil})
		}
	}
	writable := map[string]bool{} // has every allowed path
	for _, path := range slices.Concat(machineFacts, p.System, p.Read) {
		writable[path] = false
	}
	for _, path := range p.Write {
		writable[path] = true
	}
	for path, write := range writable {
		covered := isOwn(path)
		for dir := path; dir != "/" && !covered; {
			dir = filepath.Dir(dir)
			above, allowed := writable[dir]
			covered = allowed && (above || !write)
		}
		if !covered {
			all = append(all, mount{Mount: Mount{Source: path, Target: path, ReadOnly: !write}})
		}
	}
	for _, m := range p.Mounts {
		all = append(all, mount{Mount: m})
	}
	slices.SortStableFunc(all, func(a, b mount) int { return strings.Compare(a.Target, b.Target) })
	return all
}

// A tree adds the calls that build a session's file tree to a child, which has no descriptors but the standard
// ones. The kernel gives out the lowest free number, so the tree knows each descriptor before it is opened.
type tree struct {
	*child
	root, next uintptr          // descriptors: of the new root, and the next to be opened
	mounted    map[string]mount // by target
	made       map[string]bool  // the files in new file systems
	empty      uintptr          // an empty string
}

// buildTree adds the calls that replace the child's file tree with one that has only paths.
func (c *child) buildTree(paths Paths, limits Limits) {
	t := &tree{child: c, next: 3, mounted: map[string]mount{"/": {system: "tmpfs"}}, made: map[string]bool{}, empty: c.text("")}
	t.add("make mounts private", unix.SYS_MOUNT, 0, t.text("/"), 0, unix.MS_REC|unix.MS_PRIVATE)
	// Until pivot_root, absolute paths still start at the old root, beneath this one.
	t.root = t.create(mount{system: "tmpfs", options: []string{"mode=0755"}})
	t.attach("/", t.root, t.open(0, "/"))

	t.addDevices()
	mounts := paths.mounts(limits)
	for _, m := range mounts {
		t.mount(m)
	}
	for _, link := range paths.Links {
		if target, err := os.Readlink(link); err == nil {
			t.make(link, fs.ModeSymlink, target)
		}
	}
	for link, target := range deviceLinks {
		t.make(link, fs.ModeSymlink, target)
	}
	for _, m := range mounts {
		if m.ReadOnly && m.system != "" { // only now that its mount points are made
			t.makeReadOnly(t.open(t.root, "."+m.Target), 0)
			t.closeOthers()
		}
	}
	t.makeReadOnly(t.root, 0)

	here := t.text(".")
	t.add("fchdir", unix.SYS_FCHDIR, t.root)
	t.add("pivot_root", unix.SYS_PIVOT_ROOT, here, here)
	t.add("unmount the old root", unix.SYS_UMOUNT2, here, unix.MNT_DETACH)
}

// addDevices gives root copies, since it could change the mode of the host's own.
func (t *tree) addDevices() {
	t.mount(mount{Mount{Target: "/dev"}, "tmpfs", []string{"mode=0755"}}) // not read-only, or "touch /dev/null" would fail
	for _, path := range devices() {
		var stat unix.Stat_t
		switch {
		case filepath.Base(path) == "ptmx" || unix.Stat(path, &stat) != nil:
		case stat.Uid == 0 && os.Geteuid() == 0:
			t.add("mknod "+path, unix.SYS_MKNODAT, t.root, t.text("."+path), uintptr(stat.Mode), uintptr(stat.Rdev))
			t.made[path] = true
		default:
			t.mount(mount{Mount: Mount{Source: path, Target: path}})
		}
	}
}

func (t *tree) mount(m mount) {
	kind := fs.ModeDir
	if m.Source != "" {
		fd, err := unix.Openat2(unix.AT_FDCWD, m.Source, &noSymlinks)
		if isAbsent(err) {
			return
		}
		var stat unix.Stat_t
		if unix.Fstat(fd, &stat) == nil && stat.Mode&unix.S_IFMT != unix.S_IFDIR {
			kind = 0
		}
		closeFD(fd)
	}
	t.make(m.Target, kind, "")

	var detached uintptr
	if m.Source == "" {
		detached = t.create(m)
	} else {
		const flags = unix.OPEN_TREE_CLONE | unix.OPEN_TREE_CLOEXEC | unix.AT_RECURSIVE | unix.AT_EMPTY_PATH
		detached = t.opening("bind "+m.Source, unix.SYS_OPEN_TREE, t.open(0, m.Source), t.empty, flags)
		if m.ReadOnly {
			t.makeReadOnly(detached, unix.AT_RECURSIVE)
		}
	}
	t.attach(m.Target, detached, t.open(t.root, "."+m.Target))
	t.mounted[m.Target] = m
}

// create returns a new file system, which is not yet attached.
func (t *tree) create(m mount) uintptr {
	name := "mount " + m.system + " " + m.Target
	context := t.opening(name, unix.SYS_FSOPEN, t.text(m.system), unix.FSOPEN_CLOEXEC)
	for _, option := range append([]string{"source=" + m.system}, m.options...) {
		key, value, _ := strings.Cut(option, "=")
		t.add(name, unix.SYS_FSCONFIG, context, unix.FSCONFIG_SET_STRING, t.text(key), t.text(value))
	}
	t.add(name, unix.SYS_FSCONFIG, context, unix.FSCONFIG_CMD_CREATE)
	return t.opening(name, unix.SYS_FSMOUNT, context, unix.FSMOUNT_CLOEXEC, unix.MOUNT_ATTR_NOSUID)
}

func (t *tree) attach(name string, detached, target uintptr) {
	t.add("mount "+name, unix.SYS_MOVE_MOUNT, detached, t.empty, target, t.empty, unix.MOVE_MOUNT_F_EMPTY_PATH|unix.MOVE_MOUNT_T_EMPTY_PATH)
	t.closeOthers()
}

func (t *tree) makeReadOnly(fd, flags uintptr) {
	attr := &unix.MountAttr{Attr_set: unix.MOUNT_ATTR_RDONLY}
	t.add("mount_setattr", unix.SYS_MOUNT_SETATTR, fd, t.empty, flags|unix.AT_EMPTY_PATH, pin(t.child, attr), unsafe.Sizeof(*attr))
}

// make makes a folder, an empty file or a symlink to target, with the folders above it, unless it is there.
func (t *tree) make(path string, kind fs.FileMode, target string) {
	top := path
	m, ok := t.mounted[top]
	for ; !ok; m, ok = t.mounted[top] {
		top = filepath.Dir(top)
	}
	switch {
	case top == path || t.made[path]:
	case m.system == "tmpfs":
		t.make(filepath.Dir(path), fs.ModeDir, "")
		t.made[path] = true
		switch name := t.text("." + path); kind {
		case fs.ModeDir:
			t.add("mkdir "+path, unix.SYS_MKDIRAT, t.root, name, 0o755)
		case fs.ModeSymlink:
			t.add("symlink "+path, unix.SYS_SYMLINKAT, t.text(target), t.root, name)
		default:
			t.add("create "+path, unix.SYS_MKNODAT, t.root, name, unix.S_IFREG|0o644)
		}
	case m.Source == top && kind == fs.ModeSymlink: // the host's own is there
	case m.Source != "" && !m.ReadOnly:
		if err := makeIn(m.Source, path[len(top)+1:], kind, target); err != nil && !errors.Is(err, fs.ErrExist) {
			t.err = fmt.Errorf("making %s: %w", path, err)
		}
	}
}

// makeIn is make in a folder of the host, where commands may have put symlinks.
func makeIn(dir, name string, kind fs.FileMode, target string) error {
	fd, err := unix.Openat2(unix.AT_FDCWD, dir, &noSymlinks)
	if err != nil {
		return err
	}
	defer closeFD(fd)
	root, err := os.OpenRoot(pathOf(fd) + "/")
	if err != nil {
		return err
	}
	defer func() { _ = root.Close() }()
	if err := root.MkdirAll(filepath.Dir(name), 0o755); err != nil {
		return err
	}
	switch kind {
	case fs.ModeDir:
		return root.Mkdir(name, 0o755)
	case fs.ModeSymlink:
		return root.Symlink(target, name)
	}
	file, err := root.OpenFile(name, os.O_CREATE|os.O_EXCL, 0o644)
	if err != nil {
		return err
	}
	return file.Close()
}

// open fails at a symlink, which another session may have swapped in. dir is ignored for an absolute path.
func (t *tree) open(dir uintptr, path string) uintptr {
	return t.opening("open "+path, unix.SYS_OPENAT2, dir, t.text(path), pin(t.child, &noSymlinks), unsafe.Sizeof(noSymlinks))
}

// opening adds a call that opens a descriptor, and returns that.
func (t *tree) opening(name string, number uintptr, args ...uintptr) uintptr {
	t.add(name, number, args...)
	t.next++
	return t.next - 1
}

func (t *tree) closeOthers() {
	t.next = t.root + 1
	t.add("close_range", unix.SYS_CLOSE_RANGE, t.next, math.MaxUint32)
}

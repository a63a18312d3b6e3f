//go:build linux && (amd64 || arm64)

package confine

import (
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"math"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"unsafe"

	"golang.org/x/sys/unix"
)

// A tree adds the calls that build a session's file tree to a child, which has no descriptors but the standard
// ones. The kernel gives out the lowest free number, so the tree knows each descriptor before it is opened.
type tree struct {
	*child
	root, next uintptr          // descriptors: of the new root, and the next to be opened
	mounted    map[string]mount // by target
	made       map[string]bool  // the files in new file systems
	empty, how uintptr          // addresses: of an empty string, and of noSymlinks
}

// buildTree adds the calls that replace the child's file tree with one that has only what l lists.
func (c *child) buildTree(l layout) {
	t := &tree{child: c, next: 3, mounted: map[string]mount{"/": {system: "tmpfs"}}, made: map[string]bool{}, empty: c.text("")}
	t.steps, t.names = slices.Grow(t.steps, 9*len(l.mounts)), slices.Grow(t.names, 9*len(l.mounts))
	t.how = pin(c, &noSymlinks)
	t.add("make mounts private", unix.SYS_MOUNT, 0, t.text("/"), 0, unix.MS_REC|unix.MS_PRIVATE)
	// Until pivot_root, absolute paths still start at the old root, beneath this one.
	t.root = t.create(mount{system: "tmpfs", options: []string{"mode=0755"}})
	t.attach("/", t.root, t.open(0, "/"))

	t.addDevices()
	for _, m := range l.mounts {
		t.mount(m)
	}
	for _, link := range slices.Sorted(maps.Keys(l.links)) {
		t.make(link, fs.ModeSymlink, l.links[link])
	}
	for _, m := range l.mounts {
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
	return t.opening("open "+path, unix.SYS_OPENAT2, dir, t.text(path), t.how, unsafe.Sizeof(noSymlinks))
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

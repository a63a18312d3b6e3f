//go:build linux && (amd64 || arm64)

package confine

import (
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync"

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

// kernelMasks hide what /proc tells of the host: its keys, its boot parameters, and each entry with a part that only root may read.
var kernelMasks = sync.OnceValue(func() (masks []mount) {
	entries, _ := os.ReadDir("/proc")
	for _, entry := range entries {
		name, path := entry.Name(), "/proc/"+entry.Name()
		if _, err := strconv.Atoi(name); err == nil || name == "sys" { // programs need the settings
			continue
		}
		if !slices.Contains([]string{"keys", "cmdline", "bootconfig"}, name) && (os.Geteuid() != 0 || isPublic(path)) {
			continue
		}
		if entry.IsDir() {
			masks = append(masks, emptyFolder(path))
		} else {
			masks = append(masks, mount{Mount: Mount{Source: "/dev/null", Target: path, ReadOnly: true}})
		}
	}
	return masks
})

// isPublic reports whether every user may read path, and all that is in it.
func isPublic(path string) bool {
	return filepath.Walk(path, func(_ string, info fs.FileInfo, err error) error {
		if err == nil && info.Mode()&0o004 == 0 {
			return fs.ErrPermission
		}
		return nil
	}) == nil
}

// emptyFolder is read-only, and shows only what is mounted in it.
func emptyFolder(path string) mount { return mount{Mount{Target: path, ReadOnly: true}, "tmpfs", nil} }

// mounts returns all that a session sees, each mount after those that it lies in.
func (p Paths) mounts(opts Options, group *cgroup) []mount {
	all := []mount{
		{Mount{Target: "/proc", ReadOnly: true}, "proc", nil}, // root needs no capability to write to /proc/sys
		{Mount{Target: "/dev/pts"}, "devpts", []string{"ptmxmode=0666", "max=128"}},
		{Mount{Target: "/dev/shm"}, "tmpfs", []string{"size=" + strconv.FormatInt(opts.Limits.Memory/4, 10)}},
	}
	all = append(all, kernelMasks()...)
	if opts.Network && os.Geteuid() == 0 { // the host's network has keys there, which only root may read
		all = append(all, emptyFolder("/proc/sys/net"))
	}
	isOwn := func(path string) bool { return disk.WithinAny(path, []string{"/proc", "/dev/pts"}) }
	for _, path := range p.Partial {
		if path != "/" && !disk.Within(path, "/dev") && !isOwn(path) {
			all = append(all, emptyFolder(path))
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
	if group != nil { // other sessions' groups would tell how much memory they use
		all = append(all, emptyFolder(filepath.Dir(group.dir)), mount{Mount: Mount{Source: group.dir, Target: group.dir, ReadOnly: true}})
	}
	slices.SortStableFunc(all, func(a, b mount) int { return strings.Compare(a.Target, b.Target) })
	return all
}

// A layout is a session's file tree.
type layout struct {
	mounts []mount           // each after those that it lies in
	links  map[string]string // the symlinks' targets, by path
}

// aside holds the read-only paths that lie in the session's own /tmp or /dev/shm, and symlinks lead there. Landlock
// gives a mount the rights of the folders above it, and being read-only does not keep a command from its FIFOs and sockets.
const aside = "/.read-only"

func newLayout(paths Paths, opts Options, group *cgroup) layout {
	l := layout{paths.mounts(opts, group), maps.Clone(deviceLinks)}
	var own []string   // the session's own writable folders
	var moved []string // the read-only paths in those
	for _, m := range l.mounts {
		switch {
		case !m.ReadOnly && m.Source != m.Target:
			own = append(own, m.Target)
		case m.ReadOnly && m.Source != "" && disk.WithinAny(filepath.Dir(m.Target), own):
			info, err := os.Lstat(m.Source)
			if err == nil && !info.Mode().IsRegular() && !disk.WithinAny(m.Target, slices.Concat(paths.Write, moved)) {
				moved = append(moved, m.Target)
			}
		}
	}
	place := func(path string) string {
		if disk.WithinAny(path, moved) {
			return aside + path
		}
		return path
	}
	for i, m := range l.mounts {
		l.mounts[i].Target = place(m.Target)
	}
	for _, link := range paths.Links {
		if target, err := os.Readlink(link); err == nil {
			l.links[place(link)] = target
		}
	}
	for _, path := range moved {
		l.links[path] = place(path)
	}
	return l
}

// writable returns the targets at which a writable mount is on top.
func (l layout) writable() (paths []string) {
	for i, m := range l.mounts {
		if !m.ReadOnly && (i+1 == len(l.mounts) || l.mounts[i+1].Target != m.Target) {
			paths = append(paths, m.Target)
		}
	}
	return paths
}

//go:build linux && (amd64 || arm64)

package confine

import (
	"slices"

	"golang.org/x/sys/unix"
)

// A pathsKey tells whether paths are still what they were.
type pathsKey struct {
	system []string
	files  []file
}

// A file is a path and what it leads to.
type file struct {
	Mount
	device, inode uint64
}

func (k pathsKey) equal(other pathsKey) bool {
	return slices.Equal(k.files, other.files) && slices.Equal(k.system, other.system)
}

func keyOf(paths Paths) pathsKey {
	key := pathsKey{system: paths.System}
	add := func(m Mount) {
		var stat unix.Stat_t
		_ = unix.Lstat(m.Source, &stat)
		key.files = append(key.files, file{m, stat.Dev, stat.Ino})
	}
	for i, path := range slices.Concat(paths.Read, paths.Write) {
		add(Mount{Source: path, ReadOnly: i < len(paths.Read)})
	}
	for _, m := range paths.Mounts {
		add(m)
	}
	return key
}

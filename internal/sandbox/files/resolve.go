package files

import (
	"errors"
	"os"
	"path/filepath"
	"strings"
)

const maxLinks = 40

var (
	errLinks       = errors.New("its symbolic links form a loop, or are too long")
	errHostProcess = errors.New("the file tools never open /proc or /dev/fd, where they would see the host's process; use a command")
)

// resolve replaces the symbolic links in an absolute path. With an error, it returns how far it got.
//
// Unlike [filepath.EvalSymlinks] it keeps a name that is missing or cannot be examined. So it
// works for a file that is yet to be created, and the result does not depend on which files exist.
func (f *Files) resolve(path string) (string, error) {
	resolved, names := split(path)
	for links := 0; len(names) > 0; {
		parent := resolved
		resolved, names = filepath.Join(parent, names[0]), names[1:]
		switch {
		case isHostProcess(resolved):
			return resolved, errHostProcess
		case links > maxLinks || len(resolved) > maxPath:
			return resolved, errLinks
		case strings.HasPrefix(resolved, `\\`):
			continue // Windows would connect to the server, before the path was checked
		}
		target, err := os.Readlink(f.access.HostPath(resolved))
		if err != nil {
			continue
		}
		links++
		root, more := split(target)
		resolved, names = parent, append(more, names...)
		if filepath.IsAbs(target) {
			resolved = root
		}
	}
	return resolved, nil
}

func isHostProcess(path string) bool { return path == "/proc" || path == "/dev/fd" }

// split returns the root of path's volume, and the names in path.
func split(path string) (root string, names []string) {
	volume := filepath.VolumeName(path)
	names = strings.FieldsFunc(path[len(volume):], func(r rune) bool { return r == '/' || r == filepath.Separator })
	return volume + string(filepath.Separator), names
}

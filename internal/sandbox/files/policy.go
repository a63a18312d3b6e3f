package files

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"

	"github.com/troupe/troupe/internal/disk"
)

var (
	errNoRead   = errors.New("the sandbox does not allow reading it; the user can allow that with Sandbox.ReadPaths")
	errNoWrite  = errors.New("the sandbox does not allow writing to it; the user can allow that with Sandbox.WritePaths")
	errReadOnly = errors.New("the sandbox makes the working directory read-only; the user can turn off Sandbox.ReadOnly, or add the path to Sandbox.WritePaths")
)

// A pathSet holds files, and folders with all that is in them.
type pathSet []string

func (s pathSet) contains(path string) bool {
	return slices.ContainsFunc(s, func(allowed string) bool { return allowed == "/" || disk.Within(path, allowed) })
}

// readable returns path without symbolic links, if it may be read, and all else that may.
func (f *Files) readable(path string) (string, pathSet, error) {
	read, write, err := f.access.Paths()
	if err != nil {
		return "", nil, fmt.Errorf("sandbox: %w", err)
	}
	readable := pathSet(slices.Concat(read, write))
	// A refusal comes before any other error, which would tell something about the path.
	path, err = f.resolve(path)
	if !f.onlyHostHas(path) {
		path = f.access.HostPath(path)
	}
	if !errors.Is(err, errHostProcess) && !readable.contains(path) {
		return "", nil, errNoRead
	}
	return path, readable, err
}

// writable returns path without symbolic links, if it may be written to, and all else that may.
func (f *Files) writable(path string) (string, pathSet, error) {
	_, write, err := f.access.Paths()
	if err != nil {
		return "", nil, fmt.Errorf("sandbox: %w", err)
	}
	path, err = f.resolve(path)
	if !f.onlyHostHas(filepath.Dir(path)) {
		path = f.access.HostPath(path)
	}
	if errors.Is(err, errHostProcess) || pathSet(write).contains(path) {
		return path, write, err
	}
	if dir, err := f.resolve(f.access.Dir); err == nil && disk.Within(path, dir) {
		return "", nil, errReadOnly
	}
	return "", nil, errNoWrite
}

// onlyHostHas reports whether path is in the host's /tmp, and not in the session's. A refusal then says more than "not found".
func (f *Files) onlyHostHas(path string) bool {
	own := f.access.HostPath(path)
	if own == path {
		return false
	}
	_, ownErr := os.Lstat(own)
	_, hostErr := os.Lstat(path)
	return ownErr != nil && hostErr == nil
}

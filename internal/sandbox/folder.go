package sandbox

import (
	"cmp"
	"crypto/rand"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"runtime"
	"strings"
)

// gitIdentity lets "git commit" work. A repository's own settings come first.
const gitIdentity = "[user]\n\tname = Agent\n\temail = agent@localhost\n"

// A folder holds a session's private files. Commands reach only the
// folders in it, so they cannot replace one of those with a symlink.
type folder struct {
	parent *parent
	path   string
}

// newFolder makes a folder in the first temporary folder that has room.
func newFolder() (*folder, error) {
	var failures error
	for _, dir := range tempDirs() {
		p, err := useParent(dir)
		if err == nil {
			f := &folder{parent: p, path: filepath.Join(p.path, rand.Text()[:10])} // short, as a socket's path must be
			if err = f.create(); err == nil {
				return f, nil
			}
			f.remove()
		}
		failures = errors.Join(failures, err)
	}
	return nil, fmt.Errorf("sandbox: cannot make the session's temporary folder (TMPDIR says where): %w", failures)
}

// tempDirs prefers /var/tmp because policies often allow /tmp, and nothing
// can be created directly in an allowed folder that contains a hidden one.
func tempDirs() []string {
	if runtime.GOOS != "linux" {
		return []string{os.TempDir()}
	}
	return []string{cmp.Or(os.Getenv("TMPDIR"), "/var/tmp"), "/var/tmp", "/tmp", "/dev/shm"}
}

func (f *folder) home() string { return filepath.Join(f.path, "home") }
func (f *folder) temp() string { return filepath.Join(f.path, "tmp") }

// sharedMemory stands in for /dev/shm. It is made when it is first needed.
func (f *folder) sharedMemory() string { return filepath.Join(f.path, "shm") }

func (f *folder) create() error {
	for _, dir := range []string{f.path, f.home(), f.temp()} {
		if err := os.Mkdir(dir, 0o700); err != nil && !errors.Is(err, fs.ErrExist) {
			return err
		}
	}
	// Never through a file that exists, which a command may have made a symlink.
	if file, err := os.OpenFile(filepath.Join(f.home(), ".gitconfig"), os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600); err == nil {
		_, _ = file.WriteString(gitIdentity) // commands still run on a full disk
		_ = file.Close()
	}
	return nil
}

// repair makes the folders again if they have been removed, and reports whether they can be used.
func (f *folder) repair() bool {
	return f.parent.intact() && (exists(f.home()) && exists(f.temp()) || f.create() == nil)
}

// remove does nothing if f is nil.
func (f *folder) remove() {
	if f != nil {
		removeAll(f.path)
		f.parent.release()
	}
}

// removeAll is [os.RemoveAll] that also removes read-only folders, such as those of Go's
// module cache, and trees of any depth. It leaves a folder that belongs to another user.
func removeAll(path string) {
	if !ours(path) {
		return
	}
	if root, err := os.OpenRoot(path); err == nil { // a process that is left may swap a folder for a symlink
		loosen(root)
		_ = root.Close()
	}
	_ = os.RemoveAll(path)
}

// maxDepth bounds the descriptors of [os.RemoveAll], which holds one for each level.
const maxDepth = 8

// loosen makes every folder in root writable, and moves those that lie too deep to the top.
func loosen(root *os.Root) {
	for pending := []string{"."}; len(pending) > 0; pending = pending[1:] {
		name := pending[0]
		_ = root.Chmod(name, 0o700)
		if strings.Count(name, separator) >= maxDepth {
			if top := rand.Text(); root.Rename(name, top) == nil {
				name = top
			}
		}
		dir, err := root.Open(name + separator + ".") // only a folder: a FIFO would block
		if err != nil {
			continue
		}
		entries, _ := dir.ReadDir(-1)
		_ = dir.Close()
		for _, entry := range entries {
			if entry.IsDir() {
				pending = append(pending, filepath.Join(name, entry.Name()))
			}
		}
	}
}

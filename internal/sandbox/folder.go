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

// removeAll is [os.RemoveAll] that also removes read-only folders, such as those of Go's module cache.
// It leaves a folder that belongs to another user.
func removeAll(path string) {
	if !ours(path) || os.RemoveAll(path) == nil {
		return
	}
	root, err := os.OpenRoot(path) // a process that is left may swap a folder for a symlink
	if err != nil {
		return
	}
	_ = fs.WalkDir(root.FS(), ".", func(name string, entry fs.DirEntry, err error) error {
		if err == nil && entry.IsDir() {
			_ = root.Chmod(name, 0o700)
		}
		return nil
	})
	_ = root.Close()
	_ = os.RemoveAll(path)
}

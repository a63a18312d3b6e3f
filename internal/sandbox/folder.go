package sandbox

import (
	"crypto/rand"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
)

// gitIdentity lets "git commit" work. A repository's own settings come first.
const gitIdentity = "[user]\n\tname = Agent\n\temail = agent@localhost\n"

// A folder holds a session's private files. Commands reach only the
// folders in it, so they cannot replace one of those with a symlink.
type folder struct {
	parent *parent
	path   string
}

func newFolder() (*folder, error) {
	p, err := useParent()
	if err == nil {
		f := &folder{parent: p, path: filepath.Join(p.path, rand.Text()[:10])} // short, as a socket's path must be
		if err = f.create(); err == nil {
			return f, nil
		}
		f.remove()
	}
	return nil, fmt.Errorf("sandbox: cannot make the session's temporary folder: %w", err)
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
func removeAll(path string) {
	if os.RemoveAll(path) == nil {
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

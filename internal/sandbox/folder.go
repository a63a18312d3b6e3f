package sandbox

import (
	"cmp"
	"crypto/rand"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/troupe/troupe/internal/tempdir"
)

// gitIdentity lets "git commit" work. A repository's own settings come first.
const gitIdentity = "[user]\n\tname = Agent\n\temail = agent@localhost\n"

// A folder holds a session's private files. Commands reach only the
// folders in it, so they cannot replace one of those with a symlink.
type folder struct {
	parent *parent
	path   string
	given  string // a home that lies elsewhere, and is not removed
}

// newFolder makes a folder in the first temporary folder that has room.
func newFolder(home string) (*folder, error) {
	var failures error
	for _, dir := range tempdir.Candidates() {
		p, err := useParent(dir)
		if err == nil {
			f := &folder{parent: p, given: home, path: filepath.Join(p.Path, rand.Text()[:10])} // short, as a socket's path must be
			if err = f.create(); err == nil {
				return f, nil
			}
			f.remove()
		}
		failures = errors.Join(failures, err)
	}
	return nil, fmt.Errorf("sandbox: cannot make the session's temporary folder (TMPDIR says where): %w", failures)
}

func (f *folder) home() string { return cmp.Or(f.given, filepath.Join(f.path, "home")) }
func (f *folder) temp() string { return filepath.Join(f.path, "tmp") }

// output holds what dsh stores for the session. It is made when it is first needed.
func (f *folder) output() string { return filepath.Join(f.path, "out") }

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
	return f.parent.Intact() && (exists(f.home()) && exists(f.temp()) || f.create() == nil)
}

// remove does nothing if f is nil.
func (f *folder) remove() {
	if f != nil {
		tempdir.RemoveAll(f.path)
		f.parent.release()
	}
}

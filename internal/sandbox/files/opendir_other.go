//go:build !linux

package files

import (
	"errors"
	"os"
	"path/filepath"
)

// openDir opens a folder, and fails if its path has a symbolic link.
func openDir(path string) (*os.Root, error) {
	if filepath.Dir(path) == path {
		return os.OpenRoot(path)
	}
	e, err := openEntry(path, nil)
	if err != nil {
		return nil, err
	}
	defer e.close()
	want, err := e.dir.Lstat(e.name)
	if err != nil {
		return nil, err
	}
	if !want.IsDir() {
		return nil, errors.New("not a directory")
	}
	dir, err := e.dir.OpenRoot(e.name + "/.") // without the dot, a FIFO in the folder's place could block
	if err != nil {
		return nil, err
	}
	return confirm(dir, want)
}

// openList opens dir for reading its entries.
func openList(dir *os.Root) (*os.File, error) { return dir.Open(".") }

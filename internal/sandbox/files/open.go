package files

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"syscall"
)

var (
	errNotFound   = errors.New("not found")
	errNotRegular = errors.New("not a regular file")
	errMoved      = errors.New("the path changed while it was being opened; try again")
)

// An entry is a name in an open folder. Nothing that happens to the folder's path can redirect it.
type entry struct {
	dir  *os.Root
	name string
}

// openEntry opens the folder of a resolved path. It makes the missing folders that are in create.
func openEntry(path string, create pathSet) (entry, error) {
	parent := filepath.Dir(path)
	dir, err := openDir(parent)
	if errors.Is(err, fs.ErrNotExist) && parent != path && create.contains(parent) {
		if err = makeDir(parent, create); err == nil {
			dir, err = openDir(parent)
		}
	}
	return entry{dir, filepath.Base(path)}, err
}

func makeDir(path string, create pathSet) error {
	e, err := openEntry(path, create)
	if err != nil {
		return err
	}
	defer e.close()
	if err := e.dir.Mkdir(e.name, 0o777); !errors.Is(err, fs.ErrExist) {
		return err
	}
	return nil
}

func (e entry) close() { _ = e.dir.Close() }

// open opens the entry if it is a regular file, and not a link to one.
func (e entry) open(flag int) (*os.File, fs.FileInfo, error) {
	// Look first, since merely opening a device can have an effect.
	want, err := e.dir.Lstat(e.name)
	if err != nil {
		return nil, nil, err
	}
	if !want.Mode().IsRegular() {
		return nil, nil, errNotRegular
	}
	file, err := e.dir.OpenFile(e.name, flag|syscall.O_NONBLOCK|syscall.O_NOCTTY, 0) // it may be a FIFO by now
	if err != nil {
		return nil, nil, err
	}
	info, err := file.Stat()
	if err == nil && (!info.Mode().IsRegular() || !os.SameFile(info, want)) {
		err = errMoved
	}
	if err != nil {
		_ = file.Close()
		return nil, nil, err
	}
	return file, info, nil
}

// confirm returns dir if it is the folder that want describes, and closes it otherwise.
func confirm(dir *os.Root, want fs.FileInfo) (*os.Root, error) {
	info, err := dir.Stat(".")
	if err == nil && !os.SameFile(info, want) {
		err = errMoved
	}
	if err != nil {
		_ = dir.Close()
		return nil, err
	}
	return dir, nil
}

package durable

import (
	"bytes"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strconv"
	"syscall"
)

// This file works on folders that an agent may be changing at the same time. It follows no symlink,
// waits on no FIFO, and writes only to files that it has just made.

// asFolder is added to a path so that only a folder opens. A FIFO would block.
const asFolder = string(filepath.Separator) + "."

var errReplaced = errors.New("it has been replaced by something else")

// inDir calls use with the folder at path, which had no symlinks when the batch started.
// It makes the folders that have been removed or replaced since, and undoes a chmod that is in the way.
func inDir(path string, use func(*os.Root) error) error {
	dir, err := reopenDir(path)
	if err != nil {
		return err
	}
	defer dir.Close() //nolint:errcheck // closing a folder loses nothing
	return withAccess(dir, func() error { return use(dir) })
}

func reopenDir(path string) (dir *os.Root, err error) {
	if filepath.Dir(path) == path {
		return os.OpenRoot(path)
	}
	var want os.FileInfo
	switch parent, parentErr := reopenDir(filepath.Dir(path)); {
	case parentErr == nil:
		defer parent.Close() //nolint:errcheck // closing a folder loses nothing
		err = withAccess(parent, func() (err error) {
			if want, err = ensureDir(parent, filepath.Base(path)); err == nil {
				dir, err = parent.OpenRoot(filepath.Base(path) + asFolder)
			}
			return err
		})
	case errors.Is(parentErr, fs.ErrPermission): // another user's, as /home may be, which cannot be listed
		if want, err = os.Lstat(path); err == nil {
			dir, err = os.OpenRoot(path + asFolder)
		}
	default:
		err = parentErr
	}
	if err != nil {
		return nil, err
	}
	if got, err := dir.Stat("."); err != nil || !os.SameFile(got, want) {
		_ = dir.Close()
		return nil, fmt.Errorf("%s: %w", path, errReplaced)
	}
	return dir, nil
}

func ensureDir(parent *os.Root, name string) (os.FileInfo, error) {
	info, err := parent.Lstat(name)
	if err == nil && info.IsDir() {
		if info.Mode()&0o500 != 0o500 {
			_ = parent.Chmod(name, info.Mode()|0o700)
		}
		return info, nil
	}
	if _, err := setAside(parent, name); err != nil {
		return nil, err
	}
	if err := parent.Mkdir(name, 0o777); err != nil && !errors.Is(err, fs.ErrExist) {
		return nil, err
	}
	return parent.Lstat(name)
}

// withAccess calls change, and if that is refused, again with dir made writable.
func withAccess(dir *os.Root, change func() error) error {
	err := change()
	if errors.Is(err, fs.ErrPermission) {
		if info, statErr := dir.Stat("."); statErr == nil && info.Mode()&0o200 == 0 && dir.Chmod(".", info.Mode()|0o700) == nil {
			return change()
		}
	}
	return err
}

const asideMark = ".old-"

// setAside frees name. It renames what could hold someone's work, and returns the new name.
func setAside(dir *os.Root, name string) (string, error) {
	info, err := dir.Lstat(name)
	switch {
	case errors.Is(err, fs.ErrNotExist):
		return "", nil
	case err != nil:
		return "", err
	case !info.Mode().IsRegular() && dir.Remove(name) == nil: // which fails for a folder that is not empty
		return "", nil
	}
	for n := 1; ; n++ {
		aside := name + asideMark + strconv.Itoa(n)
		if _, err := dir.Lstat(aside); err != nil {
			return aside, dir.Rename(name, aside)
		}
	}
}

// openRegular opens name only if it is a regular file.
func openRegular(dir *os.Root, name string, flag int) (*os.File, error) {
	want, err := dir.Lstat(name)
	if err != nil {
		return nil, err
	}
	if want.Mode().IsRegular() {
		file, err := dir.OpenFile(name, flag|syscall.O_NONBLOCK, 0)
		if err != nil {
			return nil, err
		}
		if got, err := file.Stat(); err == nil && got.Mode().IsRegular() && os.SameFile(got, want) {
			return file, nil
		}
		_ = file.Close()
	}
	return nil, fmt.Errorf("%s: %w", name, errReplaced)
}

// replace makes name a new file with the content and the mode of from, in one step.
func replace(from *os.File, dir *os.Root, name string) error {
	info, err := from.Stat()
	if err != nil {
		return err
	}
	temp := "." + name + ".new" // always the same, so that kills leave at most one
	_ = dir.RemoveAll(temp)
	file, err := dir.OpenFile(temp, os.O_WRONLY|os.O_CREATE|os.O_EXCL, info.Mode().Perm()|0o600)
	if err != nil {
		return err
	}
	_, err = io.Copy(file, from)
	if err = errors.Join(err, file.Close()); err != nil {
		_ = dir.Remove(temp)
		return err
	}
	if info, err := dir.Lstat(name); err == nil && info.IsDir() {
		_, _ = setAside(dir, name) // or the rename fails
	}
	return dir.Rename(temp, name)
}

// compare reports whether name holds the start of the file at source, and whether it holds the whole.
func compare(dir *os.Root, name, source string) (start, whole bool) {
	a, errA := openRegular(dir, name, os.O_RDONLY)
	b, errB := os.Open(source)
	defer func() { _, _ = a.Close(), b.Close() }()
	infoA, errC := a.Stat()
	infoB, errD := b.Stat()
	if errors.Join(errA, errB, errC, errD) != nil || infoA.Size() > infoB.Size() {
		return false, false
	}
	sumA, sumB := sha256.New(), sha256.New()
	_, errA = io.CopyN(sumA, a, infoA.Size())
	_, errB = io.CopyN(sumB, b, infoA.Size())
	start = errA == nil && errB == nil && bytes.Equal(sumA.Sum(nil), sumB.Sum(nil))
	return start, start && infoA.Size() == infoB.Size()
}

// restore publishes source as name, unless that holds the same.
func restore(source string, dir *os.Root, name string) error {
	if _, whole := compare(dir, name, source); whole {
		return nil
	}
	from, err := os.Open(source)
	if err != nil {
		return err
	}
	return errors.Join(replace(from, dir, name), from.Close())
}

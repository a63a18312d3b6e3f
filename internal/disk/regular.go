package disk

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"syscall"
)

// This file reads what an agent may have replaced, for example with a FIFO, on which an ordinary open would wait.

// AsFolder is added to a path so that only a folder opens.
const AsFolder = string(filepath.Separator) + "."

// An Opener is [os.OpenFile], or the same method of an [os.Root].
type Opener func(name string, flag int, mode fs.FileMode) (*os.File, error)

// IsRegular reports whether path is a regular file, and no symlink to one.
func IsRegular(path string) bool {
	info, err := os.Lstat(path)
	return err == nil && info.Mode().IsRegular()
}

// OpenRegular opens a regular file for reading.
func OpenRegular(open Opener, name string) (*os.File, fs.FileInfo, error) {
	file, err := open(name, os.O_RDONLY|syscall.O_NONBLOCK, 0)
	if err != nil {
		return nil, nil, err
	}
	info, err := file.Stat()
	if err == nil && !info.Mode().IsRegular() {
		err = notRegular(name)
	}
	if err != nil {
		return nil, nil, errors.Join(err, file.Close())
	}
	return file, info, nil
}

func notRegular(name string) error { return fmt.Errorf("%s is not a regular file", name) }

// In returns an Opener of the regular files whose paths do not lead out of dir. It refuses a symlink to one.
func In(dir string) Opener {
	return func(name string, flag int, mode fs.FileMode) (*os.File, error) {
		root, err := os.OpenRoot(dir + AsFolder)
		if err != nil {
			return nil, err
		}
		defer root.Close() //nolint:errcheck // closing a folder loses nothing
		if info, err := root.Lstat(name); err == nil && !info.Mode().IsRegular() {
			return nil, notRegular(name)
		}
		return root.OpenFile(name, flag, mode)
	}
}

// OpenIn is OpenRegular with [In].
func OpenIn(dir, name string) (*os.File, error) {
	file, _, err := OpenRegular(In(dir), name)
	return file, err
}

// ReadRegular returns the first limit bytes of a regular file, or nil if there is none.
func ReadRegular(open Opener, name string, limit int64) []byte {
	file, _, err := OpenRegular(open, name)
	if err != nil {
		return nil
	}
	defer file.Close() //nolint:errcheck // it is only read
	content, _ := io.ReadAll(io.LimitReader(file, limit))
	return content
}

// Copy makes name a new file with the content and the mode of the regular file source. Its owner can always write it.
func Copy(open Opener, source string, create Opener, name string) error {
	from, info, err := OpenRegular(open, source)
	if err != nil {
		return err
	}
	defer from.Close() //nolint:errcheck // it is only read
	to, err := create(name, os.O_WRONLY|os.O_CREATE|os.O_EXCL, info.Mode().Perm()|0o600)
	if err != nil {
		return err
	}
	_, err = io.Copy(to, from)
	return errors.Join(err, to.Close())
}

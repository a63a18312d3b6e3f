// Package disk has file operations that behave alike on Unix and Windows.
package disk

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"runtime"
	"syscall"
)

// Missing reports whether err says that a path names nothing, perhaps because a file stands where a directory should.
func Missing(err error) bool {
	return errors.Is(err, fs.ErrNotExist) || errors.Is(err, syscall.ENOTDIR)
}

// Open opens a file that can be renamed or replaced while it is open. A new one is private.
func Open(path string, flag int) (*os.File, error) {
	if runtime.GOOS != "windows" {
		return os.OpenFile(path, flag, 0o600)
	}
	root, err := os.OpenRoot(filepath.Dir(path)) // only a Root's files allow it there
	if err != nil {
		return nil, err
	}
	defer root.Close() //nolint:errcheck // it was only read
	return root.OpenFile(filepath.Base(path), flag, 0o600)
}

// Rename moves a file within the directory top. It replaces a file even if that is open.
func Rename(top, from, to string) error {
	if runtime.GOOS != "windows" {
		return os.Rename(from, to)
	}
	root, err := os.OpenRoot(top)
	if err != nil {
		return err
	}
	defer root.Close() //nolint:errcheck // it was only read
	from, _ = filepath.Rel(top, from)
	to, _ = filepath.Rel(top, to)
	return root.Rename(from, to)
}

// Replace writes a private file in one step, so that neither a reader nor a kill can meet it half written. It does not sync.
func Replace(path string, content []byte) error {
	return writeBeside(path, content, func(next *os.File) error {
		if err := next.Close(); err != nil {
			return err
		}
		return os.Rename(next.Name(), path)
	})
}

// Create is like Replace, but it syncs the file, and gives [fs.ErrExist] if there is one.
func Create(path string, content []byte) error {
	return writeBeside(path, content, func(next *os.File) error {
		if err := next.Sync(); err != nil {
			return err
		}
		return os.Link(next.Name(), path)
	})
}

// writeBeside calls publish with a temporary file that has content.
func writeBeside(path string, content []byte, publish func(*os.File) error) error {
	next, err := os.CreateTemp(filepath.Dir(path), ".replace-")
	if err != nil {
		return err
	}
	defer func() { _, _ = next.Close(), os.Remove(next.Name()) }()
	if _, err := next.Write(content); err != nil {
		return err
	}
	return publish(next)
}

// Change calls change, and then makes what it did to the entries of dir durable.
// It opens dir first, so that a lack of descriptors cannot leave a change unsynced.
func Change(dir string, change func() error) error {
	if runtime.GOOS == "windows" { // which cannot sync a directory
		return change()
	}
	file, err := os.Open(dir)
	if err != nil {
		return err
	}
	defer file.Close() //nolint:errcheck // Sync reports the errors
	if err := change(); err != nil {
		return err
	}
	return file.Sync()
}

// MkdirAll makes a private directory and any missing parents, durably.
func MkdirAll(dir string) error {
	parent := filepath.Dir(dir)
	if _, err := os.Stat(dir); !errors.Is(err, fs.ErrNotExist) || parent == dir {
		return err
	}
	if err := MkdirAll(parent); err != nil {
		return err
	}
	return Change(parent, func() error { return os.MkdirAll(dir, 0o700) })
}

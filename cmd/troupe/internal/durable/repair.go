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

	"github.com/troupe/troupe/internal/disk"
)

// This file works on folders that agents have had. It follows no symlink out
// of a folder, waits on no FIFO, and writes only to files that it has just made.

const (
	asFolder  = string(filepath.Separator) + "." // added to a path so that only a folder opens: a FIFO would block
	asideMark = ".old-"
)

// Recover repairs the results at path, and their inputs, if their last batch did not end. Call it before reading the inputs.
func Recover(path string, opts Options) error {
	m := findMaster(opts.StateDir, path)
	if m == nil {
		return nil
	}
	if err := m.tryLock(); err != nil {
		return fmt.Errorf("%s: %w", path, err)
	}
	if !m.load() { // its batch has just ended
		m.remove()
		return nil
	}
	if err := m.finish(opts); err != nil {
		return err
	}
	if now := disk.Resolve(absolute(path)); now != m.path {
		return fmt.Errorf("%s led to %s when its last batch started, and now leads to %s: give one of those", path, m.path, now)
	}
	return nil
}

// finish restores what is missing or differs, and removes the master if that succeeds.
func (m *master) finish(opts Options) error {
	err := errors.Join(inDir(filepath.Dir(m.path), func(dir *os.Root) error { return m.restoreRows(dir, opts) }), m.restoreFiles())
	for _, path := range m.inputs {
		err = errors.Join(err, inDir(filepath.Dir(path), func(dir *os.Root) error { return m.restoreInput(dir, path, opts) }))
	}
	if err != nil {
		m.unlock()
		return fmt.Errorf("cannot save all of the results, so they are kept in %s until --resume can: %w", m.dir, err)
	}
	if disk.Resolve(m.given) != m.path {
		opts.Notify("%s no longer leads to the results, which are in %s", m.given, m.path)
	}
	m.remove()
	return nil
}

func (m *master) restoreRows(dir *os.Root, opts Options) error {
	name := filepath.Base(m.path)
	_ = dir.Remove(name + filesSuffix) // only if it is empty
	if !isCopy(m.rows(), dir, name) {
		if err := restore(m.rows(), dir, name, opts.Notify); err != nil {
			return err
		}
	}
	file, err := dir.OpenFile(name, os.O_RDWR, 0)
	if err != nil {
		return err
	}
	return errors.Join(file.Sync(), file.Close())
}

func (m *master) restoreFiles() error {
	names, err := listFiles(m.files())
	if err != nil || len(names) == 0 {
		return err
	}
	return inDir(m.path+filesSuffix, func(dir *os.Root) error {
		hideFromGit(dir)
		for _, name := range names {
			if source := filepath.Join(m.files(), name); !isCopy(source, dir, name) {
				if err := restore(source, dir, name, func(string, ...any) {}); err != nil {
					return err
				}
			}
		}
		return nil
	})
}

// restoreInput leaves most inputs that have only been changed, since users edit theirs before they resume.
func (m *master) restoreInput(dir *os.Root, path string, opts Options) error {
	switch name := filepath.Base(path); {
	case isCopy(m.input(path), dir, name):
	case isRegular(path) && path != disk.Resolve(absolute(opts.Programs)):
		opts.Notify("%s has changed since the batch started: if you did not change it, an agent did", path)
	default:
		return restore(m.input(path), dir, name, opts.Notify)
	}
	return nil
}

// restore makes name a copy of source. What has that name may be the user's own work, so it is set aside.
func restore(source string, dir *os.Root, name string, notify func(string, ...any)) error {
	aside, err := setAside(dir, name)
	if err != nil {
		return err
	}
	if err := copyFile(os.OpenFile, source, dir.OpenFile, name); err != nil {
		return err
	}
	if aside == "" {
		notify("%s was removed before its batch had ended, and has been restored", name)
	} else {
		notify("%s was changed before its batch had ended, and has been restored: the changed file is now %s", name, aside)
	}
	return nil
}

// setAside renames whatever has the name, and returns its new one.
func setAside(dir *os.Root, name string) (string, error) {
	if _, err := dir.Lstat(name); errors.Is(err, fs.ErrNotExist) {
		return "", nil
	}
	for n := 1; ; n++ {
		aside := name + asideMark + strconv.Itoa(n)
		if _, err := dir.Lstat(aside); err != nil {
			return aside, dir.Rename(name, aside)
		}
	}
}

// inDir calls use with the folder that [reopenDir] gives.
func inDir(path string, use func(*os.Root) error) error {
	dir, err := reopenDir(path)
	if err != nil {
		return err
	}
	return errors.Join(use(dir), dir.Close())
}

// reopenDir opens the folder at path, which had no symlinks when the batch
// started. It makes the folders that have been removed or replaced since.
func reopenDir(path string) (*os.Root, error) {
	if filepath.Dir(path) == path {
		return os.OpenRoot(path)
	}
	parent, err := reopenDir(filepath.Dir(path))
	if errors.Is(err, fs.ErrPermission) && disk.Resolve(path) == path { // as /home may be, which cannot be listed
		return os.OpenRoot(path + asFolder)
	} else if err != nil {
		return nil, err
	}
	defer parent.Close() //nolint:errcheck // closing a folder loses nothing
	name := filepath.Base(path)
	if info, err := parent.Lstat(name); err != nil || !info.IsDir() {
		if _, err := setAside(parent, name); err != nil {
			return nil, err
		}
		if err := parent.Mkdir(name, 0o777); err != nil {
			return nil, err
		}
	}
	return parent.OpenRoot(name + asFolder)
}

// openRegular opens name for reading, if it is a regular file.
func openRegular(dir *os.Root, name string) (*os.File, error) {
	if info, err := dir.Lstat(name); err == nil && !info.Mode().IsRegular() {
		return nil, fmt.Errorf("%s is not a regular file", name)
	}
	return dir.OpenFile(name, os.O_RDONLY|syscall.O_NONBLOCK, 0)
}

// An opener is [os.OpenFile], or the same method of a folder that agents can reach.
type opener func(name string, flag int, mode fs.FileMode) (*os.File, error)

// copyFile makes name a new file with the content and the mode of source.
func copyFile(open opener, source string, create opener, name string) error {
	from, err := open(source, os.O_RDONLY|syscall.O_NONBLOCK, 0)
	if err != nil {
		return err
	}
	defer from.Close() //nolint:errcheck // it is only read
	info, err := from.Stat()
	if err != nil {
		return err
	}
	to, err := create(name, os.O_WRONLY|os.O_CREATE|os.O_EXCL, info.Mode().Perm()|0o600)
	if err != nil {
		return err
	}
	_, err = io.Copy(to, from)
	return errors.Join(err, to.Close())
}

// isCopy reports whether name is a regular file with the content of source.
func isCopy(source string, dir *os.Root, name string) bool {
	want, wantErr := os.Open(source)
	got, gotErr := openRegular(dir, name)
	defer func() { _, _ = want.Close(), got.Close() }()
	if wantErr != nil || gotErr != nil {
		return false
	}
	wantSum, gotSum := sha256.New(), sha256.New()
	size, wantErr := io.Copy(wantSum, want)
	_, gotErr = io.Copy(gotSum, io.LimitReader(got, size+1))
	return wantErr == nil && gotErr == nil && bytes.Equal(wantSum.Sum(nil), gotSum.Sum(nil))
}

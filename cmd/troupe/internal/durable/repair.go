package durable

import (
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strconv"

	"github.com/troupe/troupe/internal/disk"
)

// This file works on folders that agents could write to. It follows no symlink out
// of a folder, waits on no FIFO, and writes only to files that it has just made.

const asideMark = ".old-"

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
	if now := disk.Real(path); now != m.path {
		return fmt.Errorf("%s led to %s when its last batch started, and now leads to %s: give one of those", path, m.path, now)
	}
	return nil
}

// finish restores what is missing or differs, and removes the master if that succeeds.
func (m *master) finish(opts Options) error {
	if err := errors.Join(m.restoreResults(opts), m.restoreInputs(opts)); err != nil {
		m.unlock()
		return fmt.Errorf("cannot save all of the results, so they are kept in %s until --resume can: %w", m.dir, err)
	}
	if disk.Resolve(m.given) != m.path {
		opts.Notify("%s no longer leads to the results, which are in %s", m.given, m.path)
	}
	m.remove()
	return nil
}

func (m *master) restoreResults(opts Options) error {
	names, err := listFiles(m.files())
	if err = errors.Join(err, restore(m.rows(), m.path, opts.Notify)); err != nil {
		return err
	}
	folder := m.path + filesSuffix
	for _, name := range names {
		if err := restore(filepath.Join(m.files(), name), filepath.Join(folder, name), func(string, ...any) {}); err != nil {
			return err
		}
	}
	if len(names) == 0 {
		_ = os.Remove(folder) // only if it is empty
	} else if dir, err := reopenDir(folder); err == nil {
		hideFromGit(dir)
		_ = dir.Close()
	}
	if rows, err := os.OpenFile(m.path, os.O_RDWR, 0); err == nil {
		return errors.Join(rows.Sync(), rows.Close()) // or a power cut could lose both copies
	}
	return nil
}

// restoreInputs leaves most inputs that have only been changed, since users edit theirs before they resume.
func (m *master) restoreInputs(opts Options) (err error) {
	for _, path := range m.inputs {
		if !disk.IsRegular(path) || path == disk.Real(opts.MCPFile) {
			err = errors.Join(err, restore(m.input(path), path, opts.Notify))
		} else if !isCopy(m.input(path), path) {
			opts.Notify("%s has changed since the batch started: if you did not change it, an agent did", path)
		}
	}
	return err
}

// restore makes path a copy of source, unless it is one. What lies there may be the user's own work, so it is set aside.
func restore(source, path string, notify func(string, ...any)) error {
	if isCopy(source, path) {
		return nil
	}
	dir, err := reopenDir(filepath.Dir(path))
	if err != nil {
		return err
	}
	defer dir.Close() //nolint:errcheck // closing a folder loses nothing
	aside, err := setAside(dir, filepath.Base(path))
	if err != nil {
		return err
	}
	if err := disk.Copy(os.OpenFile, source, dir.OpenFile, filepath.Base(path)); err != nil {
		return err
	}
	if aside != "" {
		aside = ": the changed file is now " + aside
	}
	notify("%s was changed or removed before its batch had ended, and has been restored%s", path, aside)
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

// reopenDir opens the folder at path, which had no symlinks when the batch
// started. It makes the folders that have been removed or replaced since.
func reopenDir(path string) (*os.Root, error) {
	if filepath.Dir(path) == path {
		return os.OpenRoot(path)
	}
	parent, err := reopenDir(filepath.Dir(path))
	if errors.Is(err, fs.ErrPermission) && disk.Resolve(path) == path { // as /home may be, which cannot be listed
		return os.OpenRoot(path + disk.AsFolder)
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
	return parent.OpenRoot(name + disk.AsFolder)
}

// isCopy reports whether path is a regular file with the content of source, and has no symlinks.
func isCopy(source, path string) bool {
	want, wantErr := os.Stat(source)
	got, gotErr := os.Lstat(path)
	if wantErr != nil || gotErr != nil || !got.Mode().IsRegular() || got.Size() != want.Size() || disk.Resolve(path) != path {
		return false
	}
	sum := checksum(source)
	return sum != "" && sum == checksum(path)
}

// checksum returns "" if path cannot be read.
func checksum(path string) string {
	file, _, err := disk.OpenRegular(os.OpenFile, path)
	if err != nil {
		return ""
	}
	sum := sha256.New()
	if _, err = io.Copy(sum, file); errors.Join(err, file.Close()) != nil {
		return ""
	}
	return string(sum.Sum(nil))
}

package store

import (
	"cmp"
	"errors"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"github.com/troupe/troupe/internal/dirlock"
	"github.com/troupe/troupe/internal/disk"
	"github.com/troupe/troupe/internal/flock"
	"github.com/troupe/troupe/internal/logfile"
)

// A writer can be paused at any instruction, and lose its lock. Three rules keep it from doing harm when it goes on:
//
//   - It has a flock on the file that it writes. A successor that cannot get the flock
//     replaces the file with a copy, so late writes go to a file that has no name.
//   - It replaces or removes a file only by a rename through the lock's own directory, which is gone with the lock.
//   - It checks the lock after each write, so it reports success only for what a successor will find.

// open opens the log, if there is one, as a file that no earlier holder can write.
func (w *folderWriter) open() error {
	file, err := disk.Open(w.path, os.O_RDWR)
	if disk.Missing(err) {
		return nil
	} else if err != nil {
		return err
	}
	w.setFile(file)
	if err := flock.Try(file, flock.Exclusive); errors.Is(err, flock.ErrLocked) {
		return w.replace(func(to *os.File) error {
			_, err := io.Copy(to, file)
			return err
		})
	} else if err != nil {
		return &fs.PathError{Op: "lock", Path: w.path, Err: err}
	}
	return w.load()
}

func (w *folderWriter) load() error {
	log, err := logfile.Load(w.file)
	if err != nil && !errors.Is(err, logfile.ErrDamaged) {
		return err
	}
	w.log, w.damaged = log, err != nil
	return nil
}

// replace puts a file that fill has written in the log's place. If it fails
// after the rename, the writer takes the log to be empty, so that a second try replaces it again.
func (w *folderWriter) replace(fill func(*os.File) error) (err error) {
	temp, dir := w.tempPath(), filepath.Dir(w.path)
	file, err := disk.Open(temp, os.O_RDWR|os.O_CREATE|os.O_TRUNC)
	if err != nil {
		return cmp.Or(w.checkLock(), err)
	}
	defer func() {
		if err != nil && w.file != file {
			closeLocked(file)
			_ = os.Remove(temp)
			err = cmp.Or(w.checkLock(), err)
		}
	}()
	if err := flock.Try(file, flock.Exclusive); err != nil {
		return err
	}
	if err := fill(file); err != nil {
		return err
	}
	if err := file.Sync(); err != nil {
		return err
	}
	if err := disk.MkdirAll(dir); err != nil {
		return err
	}
	err = disk.Change(dir, func() error {
		err := disk.Rename(w.folder.dir, temp, w.path)
		if err == nil {
			w.setFile(file)
			w.log, w.damaged = nil, false
		}
		return err
	})
	if err != nil {
		return err
	}
	return w.load()
}

// remove removes a file, if there is one, and the directories that only its long name needed.
func (w *folderWriter) remove(path string) error {
	if err := disk.Rename(w.folder.dir, path, w.tempPath()); disk.Missing(err) {
		return w.checkLock()
	} else if err != nil {
		return err
	}
	for dir := filepath.Dir(path); strings.HasPrefix(filepath.Base(dir), namePrefix); dir = filepath.Dir(dir) {
		_ = os.Remove(dir) // fails unless it is empty
	}
	return nil
}

// removeDurably is like remove, but a crash does not undo it.
func (w *folderWriter) removeDurably(path string) error {
	if found, err := exists(path); !found {
		return err
	}
	return disk.Change(filepath.Dir(path), func() error { return w.remove(path) })
}

func (w *folderWriter) tempPath() string { return filepath.Join(w.lock.TempDir(), "log") }

// check returns nil if the writer still has the lock, and its file is still the log.
func (w *folderWriter) check() error {
	if err := w.checkLock(); err != nil {
		return err
	}
	named, err := os.Stat(w.path)
	switch missing := disk.Missing(err); {
	case err != nil && !missing:
		return err
	case missing && w.file == nil:
		return nil
	case missing || w.file == nil:
		return ErrLockLost
	}
	opened, err := w.file.Stat()
	if err == nil && (!os.SameFile(opened, named) || w.log != nil && opened.Size() < w.log.Size()) {
		return ErrLockLost
	}
	return err
}

func (w *folderWriter) checkLock() error {
	if w.lock == nil {
		return ErrLockLost
	}
	err := w.lock.Check()
	if errors.Is(err, dirlock.ErrLost) {
		return ErrLockLost
	}
	return err
}

func (w *folderWriter) setFile(file *os.File) {
	if w.file != nil {
		closeLocked(w.file)
	}
	w.file = file
}

func closeLocked(file *os.File) {
	flock.Unlock(file)
	_ = file.Close() // what matters has been synced
}

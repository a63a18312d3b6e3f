package store

import (
	"bytes"
	"cmp"
	"context"
	"crypto/rand"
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

type folderWriter struct {
	folder   *Folder
	id, path string
	lock     *dirlock.Lock // nil once unlocked

	file    *os.File     // nil if there is none
	log     *logfile.Log // nil if there is no file, or it is damaged
	damaged bool

	hadInbox bool // when the lock was taken
}

// lock takes a conversation, and imports nothing.
func (f *Folder) lock(ctx context.Context, id string) (*folderWriter, error) {
	w, err := f.lockFile(ctx, id, id, f.path(id))
	if err != nil {
		return nil, err
	}
	if w.hadInbox, err = exists(f.inboxPath(id)); err != nil {
		_ = w.Unlock(ctx)
		return nil, err
	}
	return w, nil
}

// lockFile takes the lock called name, and opens the log or inbox that it guards.
func (f *Folder) lockFile(ctx context.Context, name, id, path string) (*folderWriter, error) {
	lock, err := f.locks.Lock(ctx, name)
	if err != nil {
		return nil, err
	}
	w := &folderWriter{folder: f, id: id, path: path, lock: lock}
	if err := w.open(); err != nil {
		_ = w.Unlock(ctx)
		return nil, err
	}
	return w, nil
}

func (w *folderWriter) Info() Info {
	if w.damaged {
		return damagedInfo(w.id)
	}
	return infoOf(w.id, w.state())
}

func (w *folderWriter) state() logfile.State {
	if w.log == nil {
		return logfile.State{}
	}
	return w.log.State
}

// isEmpty reports whether the conversation was never written, or has been deleted.
func (w *folderWriter) isEmpty() bool { return !w.damaged && w.state().Bytes == 0 }

func (w *folderWriter) Append(ctx context.Context, entry Entry) error {
	if err := w.begin(ctx); err != nil {
		return err
	}
	data := bytes.NewReader(entry.Data)
	state := logfile.State{Updated: entry.Time, Workspace: entry.Workspace, Revision: rand.Text(), Imported: w.state().Imported}
	switch {
	case len(entry.Data) == 0:
		return errors.New("the entry is empty")
	case w.damaged:
		return damagedError(w.id)
	case w.isEmpty():
		return w.create(data, state)
	}
	return w.log.Append(data, state, w.check)
}

func (w *folderWriter) Delete(ctx context.Context) error {
	if err := w.begin(ctx); err != nil {
		return err
	}
	if err := w.deleteRuns(ctx); err != nil {
		return err
	}
	if err := w.create(bytes.NewReader(nil), logfile.State{Revision: rand.Text()}); err != nil {
		return err
	}
	w.folder.sweep(shardOf(w.id))
	return nil
}

func (w *folderWriter) Unlock(context.Context) error {
	if w.lock == nil {
		return nil
	}
	w.setFile(nil) // first, or the next holder would take this one to be paused
	lock := w.lock
	w.lock = nil
	return lock.Unlock()
}

func (w *folderWriter) begin(ctx context.Context) error {
	if err := ctx.Err(); err != nil {
		return err
	}
	return w.check()
}

// create replaces the log, if there is one, with a log of one entry.
func (w *folderWriter) create(data io.Reader, state logfile.State) error {
	return w.replace(func(file *os.File) error { return logfile.Create(file, data, state) })
}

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

package store

import (
	"bytes"
	"context"
	"crypto/rand"
	"errors"
	"io"
	"os"

	"github.com/troupe/troupe/internal/dirlock"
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

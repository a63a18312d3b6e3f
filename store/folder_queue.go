package store

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"time"

	"github.com/troupe/troupe/internal/disk"
	"github.com/troupe/troupe/internal/logfile"
)

// An inbox is a file in the format of a log, with a lock of its own. Its modification time says
// from when Claim may return it. All inboxes are in one directory, so that Claim reads no other.
// The suspended mark is a file too, which changes under the inbox's lock.

var _ Queue = (*Folder)(nil)

func (f *Folder) inboxDir() string { return filepath.Join(f.dir, "inboxes") }

func (f *Folder) inboxPath(id string) string { return pathIn(f.inboxDir(), id) }

func (f *Folder) markDir(shard int) string {
	return filepath.Join(f.dir, "suspended", shardName(shard))
}

func (f *Folder) markPath(id string) string { return pathIn(f.markDir(shardOf(id)), id) }

// inboxLock returns the name of an inbox's lock. No id has a newline.
func inboxLock(id string) string { return "inbox\n" + id }

// withInbox calls change while it holds an inbox. It starts again if this program
// was paused and lost the lock, or if another removed a directory that had become empty.
func (f *Folder) withInbox(ctx context.Context, id string, change func(*folderWriter) error) error {
	for ctx.Err() == nil {
		inbox, err := f.lockFile(ctx, inboxLock(id), id, f.inboxPath(id))
		if err == nil {
			err = change(inbox)
			_ = inbox.Unlock(ctx) // the lock is then freed later
		}
		if !errors.Is(err, ErrLockLost) && !errors.Is(err, fs.ErrNotExist) {
			return err
		}
	}
	return ctx.Err()
}

// Send implements [Queue].
func (f *Folder) Send(ctx context.Context, id string, data []byte) error {
	return f.withInbox(ctx, id, func(inbox *folderWriter) error {
		due := time.Now()
		if info, err := os.Stat(inbox.path); err == nil {
			due = info.ModTime()
		}
		if err := inbox.Append(ctx, Entry{Data: data, Time: time.Now()}); err != nil {
			return err
		}
		_ = os.Chtimes(inbox.path, due, due) // or it only loses its place in line
		return nil
	})
}

// Inbox implements [Queue].
func (f *Folder) Inbox(ctx context.Context, id string) (data []byte, revision string, err error) {
	if err := ctx.Err(); err != nil {
		return nil, "", err
	}
	file, log, err := load(id, f.inboxPath(id))
	if errors.Is(err, ErrNotFound) {
		return nil, "", nil
	} else if err != nil {
		return nil, "", err
	}
	defer file.Close() //nolint:errcheck // it was only read
	reader, err := log.Reader(0)
	if err == nil {
		data, err = io.ReadAll(reader)
	}
	if err != nil {
		return nil, "", readError(id, err)
	}
	return data, log.Revision, nil
}

// Settle implements [Queue]. The mark changes first, so that a crash leaves an inbox to be claimed.
func (f *Folder) Settle(ctx context.Context, id, revision string, state State) (settled bool, err error) {
	if state < Finished || state > Suspended {
		return false, fmt.Errorf("there is no state %d", state)
	}
	err = f.withInbox(ctx, id, func(inbox *folderWriter) error {
		if settled = revision != "" && revision == inbox.Info().Revision; !settled {
			return nil
		}
		if err := inbox.setMark(state == Suspended); err != nil {
			return err
		}
		if state == Ready {
			return inbox.create(bytes.NewReader(nil), logfile.State{Revision: revision})
		}
		return inbox.remove(inbox.path)
	})
	return settled && err == nil, err
}

// setMark adds or removes the suspended mark, durably, unless w has lost its lock.
func (w *folderWriter) setMark(suspended bool) error {
	path := w.folder.markPath(w.id)
	if !suspended {
		return w.removeDurably(path)
	}
	if err := disk.MkdirAll(filepath.Dir(path)); err != nil {
		return err
	}
	if err := os.WriteFile(w.tempPath(), nil, 0o600); err != nil {
		return err
	}
	return disk.Change(filepath.Dir(path), func() error { return disk.Rename(w.folder.dir, w.tempPath(), path) })
}

// deleteRuns removes the suspended mark, and the inbox unless it is newer than w's lock.
func (w *folderWriter) deleteRuns(ctx context.Context) error {
	if err := w.setMark(false); err != nil || !w.hadInbox {
		return err
	}
	inbox, err := w.folder.lockFile(ctx, inboxLock(w.id), w.id, w.folder.inboxPath(w.id))
	if err != nil {
		return err
	}
	defer inbox.Unlock(ctx) //nolint:errcheck // the lock is then freed later
	if err := w.removeDurably(inbox.path); err != nil {
		return err
	}
	w.hadInbox = false
	return nil
}

// Stat implements [Queue].
func (f *Folder) Stat(ctx context.Context, ids []string) ([]Status, error) {
	all := make([]Status, len(ids))
	for i, id := range ids {
		err := ctx.Err()
		if err == nil {
			all[i], err = f.status(id)
		}
		if err != nil {
			return nil, err
		}
	}
	return all, nil
}

// status reads the inbox first, since a host removes it last: without one, the mark and the log are as the host left them.
func (f *Folder) status(id string) (status Status, err error) {
	switch file, inbox, err := load(id, f.inboxPath(id)); {
	case err == nil:
		_ = file.Close()
		status.Inbox = inbox.Revision
	case errors.Is(err, ErrDamaged):
		status.Inbox = damagedInfo(id).Revision
	case !errors.Is(err, ErrNotFound):
		return status, err
	}
	if status.Suspended, err = exists(f.markPath(id)); err != nil {
		return status, err
	}
	log, err := os.Stat(f.path(id))
	if disk.Missing(err) {
		return status, nil
	} else if err != nil {
		return status, err
	}
	status.Log = fmt.Sprint(log.Size(), log.ModTime().UnixNano())
	return status, nil
}

// Suspended implements [Queue]. It goes by shard, and within one by id.
func (f *Folder) Suspended(ctx context.Context, cursor string, limit int) (page []string, next string, err error) {
	marksIn := func(shard int) ([]string, error) { return idsIn(f.markDir(shard)) }
	return pageOf(ctx, cursor, limit, marksIn, func(id string) (string, error) { return id, nil })
}

func checkLimit(ctx context.Context, limit int) error {
	if limit < 1 {
		return fmt.Errorf("the limit %d is not positive", limit)
	}
	return ctx.Err()
}

func exists(path string) (bool, error) {
	_, err := os.Stat(path)
	if disk.Missing(err) {
		return false, nil
	}
	return err == nil, err
}

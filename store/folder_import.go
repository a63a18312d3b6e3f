package store

import (
	"bytes"
	"context"
	"os"

	"github.com/troupe/troupe/internal/logfile"
	"github.com/troupe/troupe/internal/statev1"
)

// importLock is the name of the lock that one importer holds at a time. No id has a newline.
const importLock = "import\n"

// importV1 moves the first release's conversations into the store, unless it has already done so.
// If it is cut short, the next call goes on from there.
func (f *Folder) importV1(ctx context.Context) error {
	if f.imported.Load() {
		return nil
	}
	if found, err := statev1.Exists(f.stateDir); !found {
		f.imported.Store(err == nil)
		return err
	}
	lock, err := f.locks.Lock(ctx, importLock)
	if err != nil {
		return err
	}
	defer lock.Unlock() //nolint:errcheck // the lock is then freed later
	if f.imported.Load() {
		return nil
	}
	err = statev1.Each(ctx, f.stateDir, func(id string, old *statev1.Conversation) error {
		w, err := f.lock(ctx, id)
		if err != nil {
			return err
		}
		defer w.Unlock(ctx) //nolint:errcheck // the lock is then freed later
		return w.adopt(old)
	})
	f.imported.Store(err == nil)
	return err
}

// adopt makes old the conversation's log, if it has none. It removes only what the log has, and moves anything else aside.
func (w *folderWriter) adopt(old *statev1.Conversation) error {
	if w.isEmpty() {
		if err := w.copyV1(old); err != nil {
			return err
		}
	}
	if w.state().Imported == old.Revision {
		return old.Remove()
	}
	return old.MoveAside()
}

func (w *folderWriter) copyV1(old *statev1.Conversation) error {
	if old.Damaged { // the new log is damaged too, so that the conversation does not silently start empty
		return w.replace(func(file *os.File) error {
			_, err := file.WriteString("The first release's log is damaged. It has been moved to duplicates/.\n")
			return err
		})
	}
	data, err := old.Read()
	if err != nil {
		return err
	}
	return w.create(bytes.NewReader(data), logfile.State{Updated: old.Updated, Workspace: old.Workspace, Revision: old.Revision, Imported: old.Revision})
}

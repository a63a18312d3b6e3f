package bundled

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"slices"
	"time"

	"github.com/troupe/troupe/harness"
	"github.com/troupe/troupe/store"
)

// removeWait is how long RemoveSession waits for a turn to end.
const removeWait = time.Second

// A SessionLog describes a conversation on disk. One that is damaged has only its ID.
type SessionLog struct {
	ID        string
	Workspace string
	Updated   time.Time
	Bytes     int64 // with its subagents' logs
}

// Sessions lists the conversations in stateDir, the latest first. An empty
// stateDir means the default, as in [Options].
func Sessions(stateDir string) ([]SessionLog, error) {
	folder, err := folderIn(stateDir)
	if err != nil {
		return nil, err
	}
	var sessions []SessionLog
	for info, err := range store.All(context.Background(), folder) {
		if err != nil {
			return nil, err
		}
		sessions = append(sessions, SessionLog{ID: info.ID, Workspace: info.Workspace, Updated: info.Updated, Bytes: info.Bytes})
	}
	slices.SortStableFunc(sessions, func(a, b SessionLog) int { return b.Updated.Compare(a.Updated) })
	return sessions, nil
}

// RemoveSession deletes a conversation's log, and those of its subagents. It gives
// harness.ErrSessionLocked if a turn holds it for more than a moment, and
// fs.ErrNotExist if there is none.
func RemoveSession(stateDir, id string) error {
	folder, err := folderIn(stateDir)
	if err != nil {
		return err
	}
	waiting, cancel := context.WithTimeout(context.Background(), removeWait)
	defer cancel()
	err = store.WithLock(waiting, folder, id, func(w store.Writer) error {
		if !w.Info().Exists() {
			return fmt.Errorf("session %q: %w", id, fs.ErrNotExist)
		}
		deleting, cancel := context.WithTimeout(context.Background(), removeWait) // it may wait for an older release's runtime
		defer cancel()
		return w.Delete(deleting)
	})
	if errors.Is(err, context.DeadlineExceeded) {
		return fmt.Errorf("%q: %w", id, harness.ErrSessionLocked)
	}
	return err
}

func folderIn(chosen string) (*store.Folder, error) {
	dir, err := stateDir(chosen)
	if err != nil {
		return nil, err
	}
	return store.NewFolder(dir), nil
}

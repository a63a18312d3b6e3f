package store

import (
	"context"
	"errors"
	"fmt"
	"path/filepath"
	"sync"
	"time"

	"github.com/troupe/troupe/internal/dirlock"
	"github.com/troupe/troupe/internal/logfile"
	"github.com/troupe/troupe/internal/statev1"
)

// A Folder is a [Store] in a state folder, which any number of programs may share. Its file
// system must support flock. It has goroutines and open files only while a lock is held or
// awaited, or a log is being read, so it needs no closing.
//
// A program that dies frees its conversations at once. One that is paused loses each when
// another program has waited five seconds for it.
//
// A conversation that the first release wrote is imported when it is first locked.
type Folder struct {
	dir   string
	locks *dirlock.Dir
	v1    *statev1.Folder

	mu    sync.Mutex
	swept [shards]time.Time
}

var _ Store = (*Folder)(nil)

// NewFolder returns the store in stateDir. It touches no file until it is used.
func NewFolder(stateDir string) *Folder {
	if abs, err := filepath.Abs(stateDir); err == nil {
		stateDir = abs
	}
	dir := filepath.Join(stateDir, "conversations")
	return &Folder{
		dir:   dir,
		locks: dirlock.New(filepath.Join(dir, "locks")),
		v1:    statev1.New(stateDir, shardOf),
	}
}

// Lock implements [Store]. It also waits for a runtime of the first release that has the conversation open.
func (f *Folder) Lock(ctx context.Context, id string) (Writer, error) {
	for ctx.Err() == nil {
		w, err := f.lock(ctx, id)
		if err == nil && w.isEmpty() {
			if err = f.v1.Take(ctx, id, w.importV1); err != nil {
				_ = w.Unlock(ctx)
			}
		}
		if err == nil {
			return w, nil
		} else if !errors.Is(err, ErrLockLost) { // which means that this program was paused just now
			return nil, err
		}
	}
	return nil, ctx.Err()
}

func infoOf(id string, state logfile.State) Info {
	if state.Bytes == 0 {
		return Info{ID: id, Revision: state.Revision}
	}
	return Info{ID: id, Workspace: state.Workspace, Updated: state.Updated, Bytes: state.Bytes, Revision: state.Revision}
}

func damagedInfo(id string) Info { return Info{ID: id, Revision: "damaged", Damaged: true} }

func damagedError(id string) error { return fmt.Errorf("%q: %w", id, ErrDamaged) }

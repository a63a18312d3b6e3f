package store

import (
	"context"
	"errors"
	"fmt"
	"path/filepath"
	"sync"
	"sync/atomic"
	"time"

	"github.com/troupe/troupe/internal/dirlock"
	"github.com/troupe/troupe/internal/logfile"
)

// A Folder is a [Store] in a state folder, which any number of programs may share. Its file
// system must support flock. It has goroutines and open files only while a lock is held or
// awaited, or a log is being read, so it needs no closing.
//
// A program that dies frees its conversations at once. One that is paused loses each when
// another program has waited five seconds for it.
//
// The first call of Lock, Read or List imports the conversations that the first release wrote.
type Folder struct {
	stateDir, dir string
	locks         *dirlock.Dir
	imported      atomic.Bool // the first release's conversations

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
		stateDir: stateDir,
		dir:      dir,
		locks:    dirlock.New(filepath.Join(dir, "locks")),
	}
}

// Lock implements [Store].
func (f *Folder) Lock(ctx context.Context, id string) (Writer, error) {
	for ctx.Err() == nil {
		var w *folderWriter
		err := f.importV1(ctx)
		if err == nil {
			w, err = f.lock(ctx, id)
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

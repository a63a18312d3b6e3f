package main

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"go.uber.org/zap"

	"github.com/troupe/troupe/cluster"
	"github.com/troupe/troupe/internal/disk"
	"github.com/troupe/troupe/internal/statev1"
	"github.com/troupe/troupe/store"
)

// openStore returns the cluster's store on a connection of its own, and a function that closes both.
func (f *clusterFlags) openStore(ctx context.Context) (*cluster.Store, func() error, error) {
	conn, err := f.connect(ctx)
	if err != nil {
		return nil, nil, err
	}
	s, err := cluster.OpenStore(ctx, conn, cluster.Config{Name: f.name})
	if err != nil {
		conn.Close()
		return nil, nil, joinError(ctx, err)
	}
	return s, func() error { defer conn.Close(); return s.Close() }, nil
}

// A nodeStore is where a node keeps its conversations.
type nodeStore struct {
	store.Store
	address string // tells it from the node's other stores, at each start
	close   func() error
}

const (
	copyWorkers = 8
	// copyTimeout also bounds the wait for a conversation that another program is using.
	copyTimeout = time.Minute
)

// copyFolder copies the conversations that the first release left in stateDir, which its nodes served, unless s has had
// them. The folder keeps them. Later ones are not copied: they are those of "troupe run", and not the cluster's.
//
// It lists the ids that it has dealt with in a file, so that later starts do not ask the
// store about them. Nor then does an old copy take the place of a log that the store has lost.
func (s nodeStore) copyFolder(ctx context.Context, stateDir string, log *zap.Logger) error {
	folder := store.NewFolder(stateDir)
	path := filepath.Join(stateDir, "copied", fmt.Sprintf("%.8x", sha256.Sum256([]byte(s.address))))
	ids, err := releasedIDs(stateDir)
	copied := readIDs(path)
	ids = slices.DeleteFunc(ids, func(id string) bool { return copied[id] })
	if err != nil || len(ids) == 0 {
		return err
	}
	log.Info("copying the state folder's conversations to the store", zap.Int("conversations", len(ids)))
	if err := writeIDs(path, copied); err != nil { // so that no id is joined to a line that a kill cut short
		return err
	}
	list, err := os.OpenFile(path, os.O_WRONLY|os.O_APPEND|os.O_CREATE, 0o600)
	if err != nil {
		return err
	}

	ctx, stop := context.WithCancelCause(ctx)
	defer stop(nil)
	var workers sync.WaitGroup
	var taken atomic.Int64
	for range copyWorkers {
		workers.Go(func() {
			for i := taken.Add(1); i <= int64(len(ids)) && ctx.Err() == nil; i = taken.Add(1) {
				id := ids[i-1]
				switch err := copyIfUnknown(ctx, s, folder, id); {
				case err == nil:
					_, _ = fmt.Fprintln(list, id) // if this fails, the next start asks the store again
				case errors.Is(err, cluster.ErrUnavailable):
					stop(err)
				case ctx.Err() == nil:
					log.Warn("a conversation was not copied; the next start tries again", zap.String("session", id), zap.Error(err))
				}
			}
		})
	}
	workers.Wait()
	return errors.Join(context.Cause(ctx), list.Close())
}

// releasedIDs returns the ids of the first release's conversations. It lists them in a file, because
// using one converts it to today's format, and a copy that failed must be tried again.
func releasedIDs(stateDir string) ([]string, error) {
	path := filepath.Join(stateDir, "copied", "first-release")
	ids := readIDs(path)
	known := len(ids)
	old := statev1.New(stateDir, func(string) int { return 0 })
	if err := old.Refresh(true); err != nil {
		return nil, err
	}
	for _, id := range old.IDs(0) {
		if conversation, err := old.Known(id); err != nil || conversation != nil { // the copy reports an error
			ids[id] = true
		}
	}
	all := slices.Sorted(maps.Keys(ids))
	if len(all) == known {
		return all, nil
	}
	return all, writeIDs(path, ids)
}

// writeIDs replaces a file in one step, so that a kill loses none of its ids.
func writeIDs(path string, ids map[string]bool) error {
	if err := os.MkdirAll(filepath.Dir(path), 0o700); err != nil {
		return err
	}
	var list []byte
	for id := range ids {
		list = fmt.Appendln(list, id)
	}
	return disk.Replace(path, list)
}

// readIDs returns the whole lines of a file, or none if it cannot be read.
func readIDs(path string) map[string]bool {
	list, _ := os.ReadFile(path)
	ids := map[string]bool{}
	for line := range strings.Lines(string(list)) {
		if id, whole := strings.CutSuffix(line, "\n"); whole {
			ids[id] = true
		}
	}
	return ids
}

// copyIfUnknown is store.Copy, but leaves alone an id that was deleted in to.
func copyIfUnknown(ctx context.Context, to, from store.Store, id string) error {
	ctx, cancel := context.WithTimeout(ctx, copyTimeout)
	defer cancel()
	err := store.WithLock(ctx, to, id, func(w store.Writer) error {
		if w.Info().Revision != "" {
			return store.ErrExists
		}
		return nil
	})
	if err == nil {
		err = store.Copy(ctx, to, from, id)
	}
	if errors.Is(err, store.ErrExists) || errors.Is(err, store.ErrNotFound) { // it has been deleted from the folder since
		return nil
	}
	return err
}

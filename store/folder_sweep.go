package store

import (
	"context"
	"os"
	"time"
)

// Delete leaves a marker: a log that has a revision and no data.
const (
	markerLife    = 25 * time.Hour // a day, even if the file system's clock is not ours
	maxMarkerSize = 256
	sweepEvery    = time.Hour
)

// sweep now and then removes a shard's old markers. It ignores errors: the next sweep tries again.
func (f *Folder) sweep(shard int) {
	f.mu.Lock()
	due := time.Since(f.swept[shard]) > sweepEvery
	if due {
		f.swept[shard] = time.Now()
	}
	f.mu.Unlock()
	if due {
		ids, _ := f.logsIn(shard)
		for _, id := range ids {
			f.expire(id)
		}
	}
}

// expire removes a conversation's file if it is an old marker, and nobody holds the conversation.
func (f *Folder) expire(id string) {
	path := f.path(id)
	isOld := func() bool {
		info, err := os.Stat(path)
		return err == nil && info.Size() <= maxMarkerSize && time.Since(info.ModTime()) > markerLife
	}
	if !isOld() {
		return
	}
	w, err := f.lock(noWait(), id)
	if err != nil {
		return
	}
	defer w.Unlock(noWait()) //nolint:errcheck // the lock is then freed later
	if w.isEmpty() && isOld() {
		_ = w.remove(path)
	}
}

// noWait returns a context that has ended, with which a lock is taken only if it is free.
func noWait() context.Context {
	ctx, cancel := context.WithCancel(context.Background())
	cancel()
	return ctx
}

// Package dirlock gives out named locks to the programs that share a directory, first come first served.
//
// Whoever wants a lock adds a ticket, an empty directory, to that lock's queue, and holds the
// lock once no ticket is ahead of it. A ticket names its program's heartbeat. Waiters remove
// the tickets of a program that has died or been paused, so a holder can lose its lock at any moment.
package dirlock

import (
	"context"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"sync"
	"time"

	"github.com/troupe/troupe/internal/keyed"
)

// ErrLost means that a lock's ticket has been removed.
var ErrLost = errors.New("the lock was lost")

// A Dir is one program's use of a directory of locks. It is safe for concurrent use,
// and has a goroutine and an open file only while a lock is held or awaited.
type Dir struct {
	queues, heartbeats string
	// local lets one goroutine at a time queue for a lock, so that the others need not poll.
	local keyed.Locks

	mu        sync.Mutex
	heartbeat *heartbeat          // for new tickets; nil if there are none
	seen      map[string]sighting // of other programs' heartbeats, by name
	swept     time.Time
}

// New returns the locks in path. It does no I/O.
func New(path string) *Dir {
	return &Dir{
		queues:     filepath.Join(path, "queues"),
		heartbeats: filepath.Join(path, "heartbeats"),
		seen:       map[string]sighting{},
	}
}

// A Lock is a ticket at the front of its queue. It is not safe for concurrent use.
type Lock struct {
	dir         *Dir
	unlockLocal func()
	heartbeat   *heartbeat
	ticket      string // a path
}

// Lock waits for the lock called name. It takes a free one even if ctx has ended.
func (d *Dir) Lock(ctx context.Context, name string) (*Lock, error) {
	unlockLocal, err := d.local.Lock(ctx, name)
	if err != nil {
		return nil, err
	}
	d.sweep()
	for {
		l := &Lock{dir: d, unlockLocal: unlockLocal}
		err := l.join(d.queue(name))
		if err == nil {
			err = l.wait(ctx)
		}
		if err == nil {
			return l, nil
		}
		_ = l.withdraw() // the heartbeat tries again
		if errors.Is(err, ErrLost) {
			err = ctx.Err()
		}
		if err != nil {
			unlockLocal()
			return nil, err
		}
	}
}

// Free reports whether Lock would not have to wait. Like a waiter, it finds a paused holder by being called again and again.
func (d *Dir) Free(name string) (bool, error) {
	if d.local.InUse(name) {
		return false, nil
	}
	d.sweep()
	names, err := tickets(d.queue(name))
	if err != nil {
		return false, err
	}
	free := true
	for _, ticket := range names { // all of them, so that they are watched at the same time
		stopped, err := d.stopped(heartbeatOf(ticket))
		if err != nil {
			return false, err
		}
		free = free && stopped
	}
	return free, nil
}

func (d *Dir) queue(name string) string {
	hash := sha256.Sum256([]byte(name))
	return filepath.Join(d.queues, hex.EncodeToString(hash[:16]))
}

// Check returns nil if nobody else has had the lock since it was taken.
func (l *Lock) Check() error {
	// A network file system may answer Stat from its cache, but not this.
	now := time.Now()
	err := os.Chtimes(l.ticket, now, now)
	if errors.Is(err, fs.ErrNotExist) {
		return ErrLost
	}
	return err
}

// TempDir returns a directory that is gone before anybody else has the lock.
// A rename into or out of it therefore succeeds only while the lock is held.
func (l *Lock) TempDir() string { return l.ticket }

// Unlock frees the lock. If that fails, it is freed as soon as it can be. Call it once.
func (l *Lock) Unlock() error {
	defer l.unlockLocal()
	return l.withdraw()
}

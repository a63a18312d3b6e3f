// Package dirlock gives out named locks to the programs that share a directory, first come first served.
//
// Whoever wants a lock adds a ticket, an empty directory, to that lock's queue, and holds the
// lock once no ticket is ahead of it. A ticket names its program's heartbeat. Waiters remove
// the tickets of a program that has died or been paused, so a holder can lose its lock at any moment.
package dirlock

import (
	"context"
	"crypto/rand"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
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

// A ticket's name is its number, its heartbeat's name, and a random part so that no name is used twice.
var ticketName = regexp.MustCompile(`^([0-9]{18})-([A-Z2-7]{26})-[A-Z2-7]{8}$`)

func heartbeatOf(ticket string) string { return ticketName.FindStringSubmatch(ticket)[2] }

// tickets returns the names in a queue, front first.
func tickets(queue string) (names []string, err error) {
	entries, err := os.ReadDir(queue)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	}
	for _, entry := range entries {
		if ticketName.MatchString(entry.Name()) {
			names = append(names, entry.Name())
		}
	}
	return names, err
}

// join adds a ticket to the back of the queue. [ErrLost] means that it lost a race, and should be tried again.
func (l *Lock) join(queue string) (err error) {
	if l.heartbeat, err = l.dir.useHeartbeat(); err != nil {
		return err
	}
	names, err := tickets(queue)
	if err != nil {
		return err
	}
	var number int64
	if len(names) > 0 {
		number, _ = strconv.ParseInt(ticketName.FindStringSubmatch(names[len(names)-1])[1], 10, 64)
	}
	name := fmt.Sprintf("%018d-%s-%s", number+1, l.heartbeat.name, rand.Text()[:8])
	l.ticket = filepath.Join(queue, name)

	if err := os.MkdirAll(l.dir.queues, 0o700); err != nil {
		return err
	}
	if err = os.Mkdir(queue, 0o700); err == nil || errors.Is(err, fs.ErrExist) {
		err = os.Mkdir(l.ticket, 0o700)
	}
	if errors.Is(err, fs.ErrNotExist) { // the last to leave has just removed the queue
		return ErrLost
	} else if err != nil {
		return err
	}

	// A ticket behind this one may be older, and may have found nothing ahead of it.
	if names, err = tickets(queue); err == nil && (len(names) == 0 || names[len(names)-1] != name) {
		return ErrLost
	}
	return err
}

// wait returns when the ticket is at the front.
func (l *Lock) wait(ctx context.Context) error {
	queue, name := filepath.Split(l.ticket)
	for start := time.Now(); ; {
		names, err := tickets(queue)
		if err != nil {
			return err
		}
		place := slices.Index(names, name)
		if place < 0 {
			return ErrLost
		}
		if left, err := l.dir.evict(queue, names[:place]); err != nil || left == 0 {
			return err
		}
		select {
		case <-time.After(min(time.Millisecond+time.Since(start)/10, 25*time.Millisecond)):
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}

// evict removes those of the named tickets whose heartbeat has stopped, and counts the others.
func (d *Dir) evict(queue string, names []string) (left int, err error) {
	for _, name := range names {
		stopped, err := d.stopped(heartbeatOf(name))
		if err != nil {
			return 0, err
		}
		if stopped {
			err = os.RemoveAll(filepath.Join(queue, name))
		}
		if !stopped || errors.Is(err, fs.ErrExist) { // its owner has just put a file in it
			left++
		} else if err != nil {
			return 0, err
		}
	}
	return left, nil
}

// withdraw undoes join, however far that got.
func (l *Lock) withdraw() (err error) {
	if l.ticket != "" {
		if err = removeTicket(l.ticket); err != nil {
			l.heartbeat.removeLater(l.ticket)
		}
	}
	if l.heartbeat != nil {
		l.dir.dropHeartbeat(l.heartbeat)
	}
	return err
}

func removeTicket(path string) error {
	err := os.RemoveAll(path)
	_ = os.Remove(filepath.Dir(path)) // fails unless the queue is empty
	return err
}

package dirlock

import (
	"crypto/rand"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"time"

	"github.com/troupe/troupe/internal/flock"
)

const beatEvery = 500 * time.Millisecond

// A heartbeat is a file that is locked while its program lives, and touched while it runs.
type heartbeat struct {
	name, path string
	file       *os.File
	users      int // guarded by Dir.mu
	stop, done chan struct{}

	mu    sync.Mutex
	stuck []string // tickets that could not be removed
}

// useHeartbeat returns the heartbeat for a new ticket, which must be dropped with it.
func (d *Dir) useHeartbeat() (*heartbeat, error) {
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.heartbeat == nil || d.heartbeat.removed() {
		h, err := startHeartbeat(d.heartbeats)
		if err != nil {
			return nil, err
		}
		d.heartbeat = h
	}
	d.heartbeat.users++
	return d.heartbeat, nil
}

func (d *Dir) dropHeartbeat(h *heartbeat) {
	d.mu.Lock()
	h.users--
	unused := h.users == 0
	if unused && d.heartbeat == h {
		d.heartbeat = nil
	}
	d.mu.Unlock()
	if unused {
		close(h.stop)
		<-h.done
		h.remove()
	}
}

func startHeartbeat(dir string) (*heartbeat, error) {
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return nil, err
	}
	for {
		h := &heartbeat{name: rand.Text()[:26], stop: make(chan struct{}), done: make(chan struct{})}
		h.path = filepath.Join(dir, h.name)
		var err error
		if h.file, err = os.OpenFile(h.path, os.O_RDWR|os.O_CREATE|os.O_EXCL, 0o600); err != nil {
			return nil, err
		}
		if err = flock.Try(h.file, flock.Exclusive); err == nil && !h.removed() {
			go h.beat()
			return h, nil
		}
		h.remove()
		if err != nil && !errors.Is(err, flock.ErrLocked) {
			return nil, &fs.PathError{Op: "lock", Path: h.path, Err: err}
		}
		// A sweep saw the file before it was locked.
	}
}

func (h *heartbeat) beat() {
	defer close(h.done)
	for ticks := time.Tick(beatEvery); ; {
		select {
		case <-h.stop:
			return
		case now := <-ticks:
			_ = os.Chtimes(h.path, now, now) // if this keeps failing, the locks go to whoever wants them
			h.mu.Lock()
			h.stuck = slices.DeleteFunc(h.stuck, func(ticket string) bool { return removeTicket(ticket) == nil })
			h.mu.Unlock()
		}
	}
}

// removeLater keeps trying to remove a ticket. When the heartbeat ends, any waiter will.
func (h *heartbeat) removeLater(ticket string) {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.stuck = append(h.stuck, ticket)
}

func (h *heartbeat) removed() bool {
	_, err := os.Stat(h.path)
	return errors.Is(err, fs.ErrNotExist)
}

func (h *heartbeat) remove() {
	flock.Unlock(h.file)
	_ = h.file.Close()
	_ = os.Remove(h.path) // or a sweep will
}

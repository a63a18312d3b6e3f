package dirlock

import (
	"crypto/rand"
	"errors"
	"io/fs"
	"maps"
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

const (
	// lease is how long a heartbeat may stand still before its tickets are removed.
	lease      = 5 * time.Second
	sweepEvery = time.Hour
)

// A sighting is a heartbeat's modification time, and when this program first saw
// it. The modification time is only compared with itself, so clocks need not agree.
type sighting struct{ touched, since time.Time }

// stopped reports whether the program with that heartbeat has died or been paused.
func (d *Dir) stopped(name string) (bool, error) {
	touched, alive, err := probe(filepath.Join(d.heartbeats, name))
	if err != nil {
		return false, err
	} else if !alive {
		return true, nil
	}
	d.mu.Lock()
	defer d.mu.Unlock()
	last, ok := d.seen[name]
	if !ok || !last.touched.Equal(touched) {
		d.seen[name] = sighting{touched, time.Now()}
		return false, nil
	}
	return time.Since(last.since) > lease, nil
}

// probe reads a heartbeat, and removes it if its program has died.
func probe(path string) (touched time.Time, alive bool, err error) {
	file, err := os.Open(path)
	if errors.Is(err, fs.ErrNotExist) {
		return touched, false, nil
	} else if err != nil {
		return touched, false, err
	}
	defer file.Close() //nolint:errcheck // it was only read

	// With an exclusive lock, two programs that probe at once would mistake each other for the owner.
	if flock.Try(file, flock.Shared) == nil {
		defer flock.Unlock(file)
		_ = os.Remove(path)
		return touched, false, nil
	}
	info, err := file.Stat()
	if err != nil {
		return touched, false, err
	}
	return info.ModTime(), true, nil
}

// sweep now and then removes what killed programs have left. It ignores errors: the next sweep tries again.
func (d *Dir) sweep() {
	d.mu.Lock()
	due := time.Since(d.swept) > sweepEvery
	if due {
		d.swept = time.Now()
		maps.DeleteFunc(d.seen, func(_ string, s sighting) bool { return time.Since(s.since) > sweepEvery })
	}
	d.mu.Unlock()
	if !due {
		return
	}

	queues, _ := os.ReadDir(d.queues)
	for _, queue := range queues {
		path := filepath.Join(d.queues, queue.Name())
		names, _ := tickets(path)
		for _, name := range names {
			if _, alive, err := probe(filepath.Join(d.heartbeats, heartbeatOf(name))); err == nil && !alive {
				_ = removeTicket(filepath.Join(path, name))
			}
		}
	}
	heartbeats, _ := os.ReadDir(d.heartbeats)
	for _, entry := range heartbeats {
		if entry.Type().IsRegular() {
			_, _, _ = probe(filepath.Join(d.heartbeats, entry.Name()))
		}
	}
}

package dirlock

import (
	"errors"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"time"

	"github.com/troupe/troupe/internal/flock"
)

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

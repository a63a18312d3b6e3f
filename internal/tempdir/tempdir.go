// Package tempdir makes temporary folders that do not outlive the program.
package tempdir

import (
	"cmp"
	"crypto/rand"
	"fmt"
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"time"

	"github.com/troupe/troupe/internal/flock"
	"github.com/troupe/troupe/internal/proc"
)

const lockName = "lock"

// hostID tells this program's folders from those of others.
var hostID = rand.Text()[:8]

// A Dir is a private folder. If the program dies, the watchdog removes it.
// If that dies too, the next [Sweep] does, which can tell by the lock.
type Dir struct {
	Path    string // has no symlinks
	info    os.FileInfo
	lock    *os.File
	unwatch func()
}

// Candidates returns where to make a Dir, the best first. It prefers /var/tmp because sandbox policies
// often allow /tmp, and nothing can be created directly in an allowed folder that contains a hidden one.
func Candidates() []string {
	if runtime.GOOS != "linux" {
		return []string{os.TempDir()}
	}
	return []string{cmp.Or(os.Getenv("TMPDIR"), "/var/tmp"), "/var/tmp", "/tmp", "/dev/shm"}
}

// New makes a folder in parent, with a name that starts with prefix.
func New(parent, prefix string) (d *Dir, err error) {
	if !filepath.IsAbs(parent) {
		return nil, fmt.Errorf("%q is not an absolute path", parent)
	}
	if parent, err = filepath.EvalSymlinks(parent); err != nil {
		return nil, err
	}
	d = new(Dir)
	d.unwatch, _ = proc.Watch(filepath.Join(parent, prefix+hostID))
	if d.Path, err = os.MkdirTemp(parent, prefix+hostID); err == nil {
		if d.lock, err = os.Create(filepath.Join(d.Path, lockName)); err == nil {
			_ = flock.Try(d.lock, flock.Exclusive) // where locks fail, they also fail for a sweep
			d.info, err = d.lock.Stat()
		}
	}
	if err != nil {
		d.Remove()
		return nil, err
	}
	return d, nil
}

// Intact reports whether the folder is still ours. Once it is removed, anyone can make a folder of its name.
func (d *Dir) Intact() bool {
	info, err := os.Lstat(filepath.Join(d.Path, lockName))
	return err == nil && os.SameFile(info, d.info)
}

// Remove removes the folder and all that is in it.
func (d *Dir) Remove() {
	_ = d.lock.Close()
	RemoveAll(d.Path)
	d.unwatch()
}

// Sweep removes the folders with prefix that dead programs have left in parent.
func Sweep(parent, prefix string) {
	entries, _ := os.ReadDir(parent)
	for _, entry := range entries {
		if !entry.IsDir() || !strings.HasPrefix(entry.Name(), prefix) {
			continue
		}
		if path := filepath.Join(parent, entry.Name()); ours(path) && abandoned(path) {
			RemoveAll(path)
		}
	}
}

func abandoned(path string) bool {
	lock, err := os.OpenFile(filepath.Join(path, lockName), os.O_RDWR, 0)
	if err != nil {
		return false
	}
	defer func() { _ = lock.Close() }()
	info, err := lock.Stat()
	// A new lock file may be about to be locked.
	return err == nil && time.Since(info.ModTime()) > 5*time.Second && flock.Try(lock, flock.Exclusive) == nil
}

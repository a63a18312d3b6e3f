package sandbox

import (
	"crypto/rand"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/troupe/troupe/internal/flock"
	"github.com/troupe/troupe/internal/proc"
)

const (
	parentPrefix = "troupe-box-"
	lockName     = "lock"
)

// A parent holds the folders of a host's sessions, for as long as it has any. If the host dies, the
// watchdog removes it. If that dies too, the next host does, which can tell by the lock.
type parent struct {
	tempDir, path string
	info          os.FileInfo
	lock          *os.File
	unwatch       func()
	users         int // guarded by parents
}

// hostPrefix starts the names of this host's parents.
var hostPrefix = parentPrefix + rand.Text()[:8]

var parents = struct {
	sync.Mutex
	in map[string]*parent // by temporary folder; nil for one that has been used before
}{in: map[string]*parent{}}

func useParent(tempDir string) (*parent, error) {
	parents.Lock()
	defer parents.Unlock()
	p, used := parents.in[tempDir]
	if p != nil && p.intact() {
		p.users++
		return p, nil
	}
	if !used {
		sweep(tempDir)
	}
	p, err := newParent(tempDir)
	parents.in[tempDir] = p
	return p, err
}

func newParent(tempDir string) (p *parent, err error) {
	dir, err := resolve(tempDir)
	if err != nil {
		return nil, err
	}
	p = &parent{tempDir: tempDir, users: 1}
	p.unwatch, _ = proc.Watch(filepath.Join(dir.path, hostPrefix))
	if p.path, err = os.MkdirTemp(dir.path, hostPrefix); err == nil {
		if p.lock, err = os.Create(filepath.Join(p.path, lockName)); err == nil {
			_ = flock.Try(p.lock, flock.Exclusive) // where locks fail, they also fail for a sweep
			p.info, err = p.lock.Stat()
		}
	}
	if err != nil {
		p.remove()
		return nil, err
	}
	return p, nil
}

// intact reports whether the parent is still ours. Once it is removed, anyone can make a folder of its name.
func (p *parent) intact() bool {
	info, err := os.Lstat(filepath.Join(p.path, lockName))
	return err == nil && os.SameFile(info, p.info)
}

func (p *parent) release() {
	parents.Lock()
	defer parents.Unlock()
	if p.users--; p.users > 0 {
		return
	}
	if parents.in[p.tempDir] == p {
		parents.in[p.tempDir] = nil
	}
	p.remove()
}

func (p *parent) remove() {
	_ = p.lock.Close()
	removeAll(p.path)
	p.unwatch()
}

// parentsIn returns the parents, of any host, that allowing roots would open: those
// in a temporary folder under a root, those directly in a root, and those that contain one.
func parentsIn(roots []string) (paths []string) {
	dirs := slices.Clone(roots)
	for _, dir := range tempDirs() {
		if dir = resolveExisting(dir); withinAny(dir, roots) && !slices.Contains(dirs, dir) {
			dirs = append(dirs, dir)
		}
	}
	for _, dir := range dirs {
		if strings.Contains(dir, separator+parentPrefix) {
			paths = append(paths, dir)
		}
		entries, _ := os.ReadDir(dir)
		for _, entry := range entries {
			if entry.IsDir() && strings.HasPrefix(entry.Name(), parentPrefix) {
				paths = append(paths, filepath.Join(dir, entry.Name()))
			}
		}
	}
	return paths
}

// sweep removes the parents of dead hosts.
func sweep(tempDir string) {
	entries, _ := os.ReadDir(tempDir)
	for _, entry := range entries {
		if !entry.IsDir() || !strings.HasPrefix(entry.Name(), parentPrefix) {
			continue
		}
		if path := filepath.Join(tempDir, entry.Name()); ours(path) && abandoned(path) {
			removeAll(path)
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

package sandbox

import (
	"crypto/rand"
	"errors"
	"os"
	"path/filepath"
	"runtime"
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
	path    string
	info    os.FileInfo
	lock    *os.File
	unwatch func()
	users   int // guarded by parents
}

var parents struct {
	sync.Mutex
	current *parent
	prefix  string   // of this host's
	swept   sync.Map // the temporary folders that have been searched for dead hosts' parents
}

// tempDirs returns where a parent may go. /var/tmp comes first because policies often allow
// /tmp, and nothing can be created directly in an allowed folder that contains a hidden one.
func tempDirs() []string {
	if runtime.GOOS != "linux" {
		return []string{os.TempDir()}
	}
	return []string{os.Getenv("TMPDIR"), "/var/tmp", "/tmp", "/dev/shm"}
}

func useParent() (_ *parent, err error) {
	parents.Lock()
	defer parents.Unlock()
	if parents.prefix == "" {
		parents.prefix = parentPrefix + rand.Text()[:8]
	}
	if p := parents.current; p != nil && p.intact() {
		p.users++
		return p, nil
	}
	for _, dir := range tempDirs() {
		p, failure := newParent(dir)
		if failure == nil {
			parents.current = p
			return p, nil
		}
		if dir != "" {
			err = errors.Join(err, failure)
		}
	}
	return nil, err
}

func newParent(tempDir string) (p *parent, err error) {
	dir, err := resolve(tempDir)
	if err != nil {
		return nil, err
	}
	if _, swept := parents.swept.LoadOrStore(dir.path, true); !swept {
		sweep(dir.path)
	}
	p = &parent{users: 1}
	p.unwatch, _ = proc.Watch(filepath.Join(dir.path, parents.prefix))
	if p.path, err = os.MkdirTemp(dir.path, parents.prefix); err == nil {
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
	if parents.current == p {
		parents.current = nil
	}
	p.remove()
}

func (p *parent) remove() {
	_ = p.lock.Close()
	removeAll(p.path)
	p.unwatch()
}

// sweep removes the parents of dead hosts.
func sweep(tempDir string) {
	entries, _ := os.ReadDir(tempDir)
	for _, entry := range entries {
		if !entry.IsDir() || !strings.HasPrefix(entry.Name(), parentPrefix) {
			continue
		}
		if path := filepath.Join(tempDir, entry.Name()); abandoned(path) {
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

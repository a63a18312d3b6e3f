package sandbox

import (
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"

	"github.com/troupe/troupe/internal/disk"
	"github.com/troupe/troupe/internal/tempdir"
)

const parentPrefix = "troupe-box-"

// WorkPrefix starts the name of a [tempdir.Dir] for sessions' working directories. Like a parent
// it is hidden from every policy, but a session still reaches its own working directory in it.
const WorkPrefix = parentPrefix + "work-"

// Hides reports whether entry is one of the temporary folders that no policy opens.
func Hides(entry fs.DirEntry) bool {
	return entry.IsDir() && strings.HasPrefix(entry.Name(), parentPrefix)
}

// A parent holds the folders of a host's sessions, for as long as it has any.
type parent struct {
	*tempdir.Dir
	tempDir string
	users   int // guarded by parents
}

var parents = struct {
	sync.Mutex
	in map[string]*parent // by temporary folder; nil for one that has been used before
}{in: map[string]*parent{}}

func useParent(tempDir string) (*parent, error) {
	parents.Lock()
	defer parents.Unlock()
	p, used := parents.in[tempDir]
	if p != nil && p.Intact() {
		p.users++
		return p, nil
	}
	if !used {
		tempdir.Sweep(tempDir, parentPrefix)
	}
	dir, err := tempdir.New(tempDir, parentPrefix)
	if p = nil; err == nil {
		p = &parent{Dir: dir, tempDir: tempDir, users: 1}
	}
	parents.in[tempDir] = p
	return p, err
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
	p.Remove()
}

// isParent reports whether path has a parent's name, and lies where this host makes them.
func isParent(path string) bool {
	return strings.HasPrefix(filepath.Base(path), parentPrefix) &&
		slices.ContainsFunc(tempdir.Candidates(), func(dir string) bool { return disk.Resolve(dir) == filepath.Dir(path) })
}

// parentsIn returns the parents, of any host, that allowing roots would open: those
// in a temporary folder under a root, those directly in a root, and those that contain one.
func parentsIn(roots []string) (paths []string) {
	dirs := slices.Clone(roots)
	for _, dir := range tempdir.Candidates() {
		if dir = disk.Resolve(dir); disk.WithinAny(dir, roots) && !slices.Contains(dirs, dir) {
			dirs = append(dirs, dir)
		}
	}
	for _, dir := range dirs {
		if strings.Contains(dir, separator+parentPrefix) {
			paths = append(paths, dir)
		}
		entries, _ := os.ReadDir(dir)
		for _, entry := range entries {
			if Hides(entry) {
				paths = append(paths, filepath.Join(dir, entry.Name()))
			}
		}
	}
	return paths
}

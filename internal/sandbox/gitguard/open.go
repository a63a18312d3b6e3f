package gitguard

import (
	"path/filepath"
	"sync"

	"github.com/troupe/troupe/internal/disk"
)

// guards holds the open ones, by scope.
var guards = struct {
	sync.Mutex
	of map[string]*Guard
}{of: map[string]*Guard{}}

// Open returns the Guard of the work tree dir, which has no symlinks. A new one searches all of dir, but for the folders that it is to skip.
func Open(dir string, skip func(path string) bool) *Guard { return open(dir, dir, skip) }

// OpenPart is [Open] for a .git alone, or a folder in one. It works from the folder above, since an agent may replace path itself.
func OpenPart(path string, skip func(path string) bool) *Guard {
	return open(filepath.Dir(path), path, func(other string) bool { return !disk.Within(other, path) || skip(other) })
}

func open(dir, scope string, skip func(path string) bool) *Guard {
	guards.Lock()
	g := guards.of[scope]
	if g == nil {
		g = &Guard{dir: dir, scope: scope, skip: skip, watched: map[string]*watched{}}
		guards.of[scope] = g
		for _, other := range guards.of {
			if disk.Within(other.scope, scope) || disk.Within(scope, other.scope) {
				if g.around = append(g.around, other); other != g && other.around != nil {
					other.around = append(other.around, g)
				}
			}
		}
	}
	g.users++
	guards.Unlock()

	g.opening.Lock()
	defer g.opening.Unlock()
	if !g.recorded {
		g.record()
	}
	return g
}

// record prefers what overlapping Guards have recorded, since their agents may have changed those files by now.
func (g *Guard) record() {
	g.withRoot(func() {
		if g.watchRepository(g.dir, false); g.scope == g.dir {
			g.watchAbove()
		}
		g.search(g.dir, false)
	})
	earlier := g.recordedAround()
	g.withRoot(func() {
		for _, w := range g.order { // a folder comes before its entries
			e, known := earlier[w.path]
			if !known && earlier[filepath.Dir(w.path)].kind == hooks {
				known, earlier[w.path] = true, watched{kind: w.kind}
			}
			// Another agent's new repository needs its settings and pointers, which may lead out of this folder.
			isNew := (w.kind == link || filepath.Base(w.path) == "config") && !earlier[filepath.Join(filepath.Dir(w.path), "config")].before.exists
			if e.before.exists || known && !isNew {
				w.before = e.before
			}
		}
		g.recorded = true
	})
}

// recordedAround returns, by path, what the Guards above and below this one watch.
func (g *Guard) recordedAround() map[string]watched {
	guards.Lock()
	around := g.around
	g.around = nil
	guards.Unlock()

	all := map[string]watched{}
	for _, other := range around {
		other.mu.Lock()
		for path, w := range other.watched {
			if other.recorded && !all[path].before.exists {
				all[path] = *w
			}
		}
		other.mu.Unlock()
	}
	return all
}

// Close ends one use. RestoreAll comes before it, once the user's processes have ended.
func (g *Guard) Close() {
	guards.Lock()
	defer guards.Unlock()
	if g.users--; g.users == 0 {
		delete(guards.of, g.scope)
	}
}

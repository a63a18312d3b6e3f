// Package gitguard keeps what an agent writes from becoming a program that the user's git runs outside the sandbox.
//
// A Guard records the hooks and settings of the repositories in a folder, and undoes later changes that could run something.
package gitguard

import (
	"bytes"
	"crypto/rand"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"sync"

	"github.com/troupe/troupe/internal/disk"
)

// quarantined is in the name of a file that was moved out of git's way. It is kept, since the change may be the user's.
const quarantined = ".quarantined-"

// A Guard watches one folder. Sessions that work there at the same time share it, or one would record what another's agent wrote.
type Guard struct {
	dir   string // nothing outside it is touched
	scope string // what is watched: dir, or one of git's own folders in it
	skip  func(path string) bool
	users int // guarded by guards

	opening  sync.Mutex // held until it has recorded, for which it must release mu
	mu       sync.Mutex
	root     *os.Root // open during a call. An agent's symlinks cannot lead out of it.
	recorded bool
	watched  map[string]*watched // by absolute path
	order    []*watched          // a folder comes before its entries
	moved    []string            // during this call
}

// A watched path may not exist.
type watched struct {
	path   string
	kind   kind
	nested bool // it belongs to a repository below the folder's own
	before state
}

type kind int

const (
	folder  kind = iota // may change, but not to a symlink
	hooks               // a folder in which no file may change
	fixed               // may not change
	config              // may change in harmless settings
	link                // a .git or commondir file
	pending             // the steps that a rebase or cherry-pick has yet to take
)

// A state is what a path holds. The zero value means nothing.
type state struct {
	exists  bool
	mode    fs.FileMode
	size    int64
	content []byte // or a symlink's target
}

func (s state) isLink() bool { return s.mode&fs.ModeSymlink != 0 }
func (s state) isFile() bool { return s.exists && s.mode.IsRegular() }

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
	earlier := recordedAround(g.scope)
	g.withRoot(func() {
		for path, w := range g.watched {
			if earlier[path].exists {
				w.before = earlier[path]
			}
		}
		g.recorded = true
	})
}

// recordedAround returns, by path, what the Guards above and below scope have recorded.
func recordedAround(scope string) map[string]state {
	guards.Lock()
	var overlapping []*Guard
	for other, g := range guards.of {
		if disk.Within(other, scope) || disk.Within(scope, other) {
			overlapping = append(overlapping, g)
		}
	}
	guards.Unlock()

	states := map[string]state{}
	for _, g := range overlapping {
		g.mu.Lock()
		for path, w := range g.watched {
			if g.recorded && w.before.exists {
				states[path] = w.before
			}
		}
		g.mu.Unlock()
	}
	return states
}

// Close ends one use. RestoreAll comes before it, once the user's processes have ended.
func (g *Guard) Close() {
	guards.Lock()
	defer guards.Unlock()
	if g.users--; g.users == 0 {
		delete(guards.of, g.scope)
	}
}

// Restore undoes the changes in the folder's own repository, and returns the paths of those. It takes a few system calls.
func (g *Guard) Restore() []string { return g.withRoot(func() { g.restore(false) }) }

// RestoreAll also searches the folder for nested repositories, and restores those.
func (g *Guard) RestoreAll() []string {
	return g.withRoot(func() {
		g.search(g.dir, false)
		g.restore(true)
	})
}

func (g *Guard) withRoot(use func()) (moved []string) {
	g.mu.Lock()
	defer g.mu.Unlock()
	if disk.Resolve(g.dir) != g.dir {
		return nil
	}
	g.unlock(g.dir)
	var err error
	if g.root, err = os.OpenRoot(g.dir + disk.AsFolder); err != nil {
		return nil
	}
	defer g.root.Close() //nolint:errcheck // it holds no data
	g.moved = nil
	use()
	return g.moved
}

// name returns path as the root takes it.
func (g *Guard) name(path string) string { return "." + strings.TrimPrefix(path, g.dir) }

func (g *Guard) read(path string) state {
	name := g.name(path)
	info, err := g.root.Lstat(name)
	if err != nil {
		return state{}
	}
	s := state{exists: true, mode: info.Mode()}
	if s.isLink() {
		target, _ := g.root.Readlink(name)
		s.content = []byte(target)
	} else if s.isFile() {
		if s.size = info.Size(); s.size <= maxContent { // this runs after each command, so a longer file is not even opened
			s.content = readSmall(g.root.OpenFile, name)
		}
	}
	return s
}

func (g *Guard) restore(nested bool) {
	for i := 0; i < len(g.order); i++ { //nolint:intrange // it grows as files are found
		if w := g.order[i]; nested || !w.nested {
			g.restoreOne(w)
		}
	}
}

// restoreOne leaves a file that was removed, since that runs nothing.
func (g *Guard) restoreOne(w *watched) {
	now, before := g.read(w.path), w.before
	unchanged := now.mode == before.mode && now.size == before.size && bytes.Equal(now.content, before.content)
	switch {
	case !now.exists:
	case now.mode.IsDir():
		if now.mode.Perm()&0o700 != 0o700 && !unchanged {
			g.unlock(w.path)
		}
		if w.kind == hooks {
			g.watchEntries(w)
		}
	case unchanged && before.exists:
	case !now.isFile() || before.isLink():
		g.replace(w, now, before)
	case w.kind == folder || w.kind == hooks: // a file in its place runs nothing
	case w.kind == config && !before.isFile():
		g.reduce(w, now, harmlessPart(now.content, func(s setting) bool {
			return s.key == "core.worktree" && g.leadsInside(filepath.Dir(w.path), s.value)
		}))
	case w.kind == config && now.content != nil && differsHarmlessly(before.content, now.content):
		w.before = now
	case w.kind == pending:
		g.reduce(w, now, withoutNewCommands(before.content, now.content))
	case w.kind == link && !before.isFile() && g.follows(w, now):
	default:
		g.replace(w, now, before)
	}
}

// reduce gives a file the content that it may have.
func (g *Guard) reduce(w *watched, now state, content []byte) {
	if int64(len(content)) != now.size || !bytes.Equal(content, now.content) {
		g.replace(w, now, state{exists: true, mode: 0o644, content: content})
	}
}

// replace moves what is at a path out of git's way, and puts another file or symlink there.
func (g *Guard) replace(w *watched, now, with state) {
	name := g.name(w.path)
	kept := name + quarantined + strings.ToLower(rand.Text()[:6])
	g.unlock(filepath.Dir(w.path))
	if g.root.Rename(name, kept) != nil {
		return // it is gone, or on a disk that the agent cannot write to either
	}
	g.moved = append(g.moved, w.path)
	if now.isFile() {
		_ = g.root.Chmod(kept, 0o600) // some hooks run each program in a folder
	}
	if with.isLink() {
		_ = g.root.Symlink(string(with.content), name)
	} else if with.isFile() && len(with.content) > 0 {
		if file, err := g.root.OpenFile(name, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600); err == nil {
			_, _ = file.Write(with.content) // if the disk is full, the agent's file is still out of the way
			_, _ = file.Chmod(with.mode.Perm()), file.Close()
		}
	}
}

// unlock gives the owner back the rights to a folder, which an agent can take away to hide or keep a file.
func (g *Guard) unlock(dir string) {
	info, err := os.Lstat(dir)
	if err != nil || !g.recorded || !info.IsDir() || info.Mode()&0o700 == 0o700 || !disk.Within(dir, g.dir) {
		return
	}
	if dir == g.dir {
		_ = os.Chmod(dir, info.Mode()|0o700)
	} else {
		_ = g.root.Chmod(g.name(dir), info.Mode()|0o700)
	}
}

// runsProgram matches the lines of a pending step that name one: an "exec", or a merge strategy that is a path.
var runsProgram = regexp.MustCompile(`(?i)^\s*(x|exec)\s|^\s*(\[.*)?strategy|^[^\s#]*/`)

func withoutNewCommands(before, now []byte) (kept []byte) {
	old := slices.Collect(bytes.Lines(before))
	for line := range bytes.Lines(now) {
		if !runsProgram.Match(line) || slices.ContainsFunc(old, func(o []byte) bool { return bytes.Equal(o, line) }) {
			kept = append(kept, line...)
		}
	}
	return kept
}

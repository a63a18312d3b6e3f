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

	// These are guarded by guards.
	users  int
	around []*Guard // until it has recorded: itself, and those above and below it that were open meanwhile

	opening  sync.Mutex // held until it has recorded, for which it must release mu
	mu       sync.Mutex
	root     *os.Root // open during a call. An agent's symlinks cannot lead out of it.
	recorded bool
	watched  map[string]*watched // by absolute path
	order    []*watched          // a folder comes before its entries
	named    []string            // the git directories that the user's .git files name
	moved    []string            // during this call
	trees    map[string]string   // during this call: the git directory of each work tree that an agent has linked to one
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
	copied              // a hook in an agent's work tree, which may equal one of the user's
	config              // may change in harmless settings
	link                // a .git or commondir file
	pending             // what a stopped rebase has yet to do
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

func (s state) equals(other state) bool {
	return s.mode == other.mode && s.size == other.size && bytes.Equal(s.content, other.content)
}

// Restore undoes the changes in the folder's own repository, and returns the paths of those. It takes a few system calls.
func (g *Guard) Restore() []string { return g.withRoot(func() { g.restore(false) }) }

// RestoreAll also searches the folder for nested repositories, and restores those.
func (g *Guard) RestoreAll() []string {
	return g.withRoot(func() {
		g.search(g.dir, false)
		if g.restore(true); len(g.trees) > 0 {
			g.watchNewTrees() // only now are their settings the user's, or harmless
			g.restore(true)
		}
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
	g.moved, g.trees = nil, map[string]string{}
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
	unchanged := now.equals(before)
	allows := func(s setting) bool { return isWorkTreeOfSubmodule(w.path, s) && g.takesWorkTree(w, s.value) }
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
	case w.kind == copied && g.isUsersHook(w, now):
	case w.kind == config && !before.isFile():
		g.reduce(w, now, harmlessPart(now.content, allows))
	case w.kind == config && now.content != nil && differsHarmlessly(w.path, before.content, now.content, allows):
		w.before = now
	case w.kind == pending:
		g.reduce(w, now, withoutNewCommands(filepath.Base(w.path), before.content, now.content))
	case w.kind == link && !before.isFile() && g.follows(w, now):
	default:
		g.replace(w, now, before)
	}
}

func (g *Guard) isUsersHook(w *watched, now state) bool {
	return now.content != nil && slices.ContainsFunc(g.order, func(other *watched) bool {
		return other.kind == fixed && filepath.Base(other.path) == filepath.Base(w.path) && bytes.Equal(other.before.content, now.content)
	})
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
	// A symlink is kept as a file, since git could write through it under any name. A name may be too long to keep.
	if (now.isLink() || g.root.Rename(name, kept) != nil) && g.root.Remove(name) != nil {
		return // it is gone, or on a disk that the agent cannot write to either
	}
	g.moved = append(g.moved, w.path)
	if now.isLink() {
		g.create(kept, now.content, 0o600)
	} else if now.isFile() {
		_ = g.root.Chmod(kept, 0o600) // some hooks run each program in a folder
	}
	if with.isLink() {
		_ = g.root.Symlink(string(with.content), name)
	} else if with.isFile() && len(with.content) > 0 {
		g.create(name, with.content, with.mode.Perm())
	}
}

func (g *Guard) create(name string, content []byte, mode fs.FileMode) {
	if file, err := g.root.OpenFile(name, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600); err == nil {
		_, _ = file.Write(content) // if the disk is full, the agent's file is still out of the way
		_, _ = file.Chmod(mode), file.Close()
	}
}

// unlock gives the owner back the rights to a folder, which an agent can take away to hide or keep a file.
func (g *Guard) unlock(dir string) {
	if !g.recorded || !disk.Within(dir, g.dir) {
		return
	}
	name, lstat, chmod := dir, os.Lstat, os.Chmod
	if dir != g.dir {
		name, lstat, chmod = g.name(dir), g.root.Lstat, g.root.Chmod
	}
	if info, err := lstat(name); err == nil && info.IsDir() && info.Mode()&0o700 != 0o700 {
		_ = chmod(name, info.Mode()|0o700)
	}
}

// maxPath is as deep as git gets: the longest relative path, from the longest working directory.
const maxPath = 2 * 4096

// list also reads a folder that is locked, or too deep to open by its whole path.
func (g *Guard) list(dir string) []fs.DirEntry {
	entries, err := os.ReadDir(dir)
	if err == nil || len(dir) > maxPath {
		return entries
	}
	g.unlock(filepath.Dir(dir))
	g.unlock(dir)
	if file, err := g.root.Open(g.name(dir) + disk.AsFolder); err == nil {
		entries, _ = file.ReadDir(0)
		_ = file.Close()
	}
	return entries
}

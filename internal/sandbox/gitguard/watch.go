package gitguard

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/troupe/troupe/internal/disk"
)

// gitDirFiles are those that can make git run a program.
var gitDirFiles = map[string]kind{
	"config": config, "config.worktree": config, "hooks": hooks, "commondir": link,
	"rebase-merge/git-rebase-todo": pending, "rebase-merge/strategy": pending, "sequencer/opts": pending,
}

// hookNames are watched in a folder of the work tree, which may hold other files too. The last two are husky's.
var hookNames = strings.Fields(`applypatch-msg pre-applypatch post-applypatch pre-commit pre-merge-commit prepare-commit-msg
	commit-msg post-commit pre-rebase post-checkout post-merge pre-push pre-receive update proc-receive post-receive post-update
	reference-transaction push-to-checkout pre-auto-gc post-rewrite sendemail-validate fsmonitor-watchman post-index-change
	p4-changelist p4-prepare-changelist p4-post-changelist p4-pre-submit h husky.sh`)

// search watches every repository in dir, bare ones too. inGitDir says that all of dir is git's own.
//
// It also watches the symlinks among git's files. Git writes through one, as when it appends a commit's subject to logs/HEAD.
func (g *Guard) search(dir string, inGitDir bool) {
	entries, err := os.ReadDir(dir)
	if errors.Is(err, fs.ErrPermission) {
		g.unlock(filepath.Dir(dir))
		g.unlock(dir)
		entries, _ = os.ReadDir(dir)
	}
	has := func(name string) bool {
		return slices.ContainsFunc(entries, func(entry fs.DirEntry) bool { return strings.EqualFold(entry.Name(), name) })
	}
	if has(".git") {
		g.watchRepository(dir, true)
	}
	isGitDir := has("HEAD") && (has("refs") || has("commondir"))
	if isGitDir {
		g.watchGitDir(dir, dir != g.scope)
	}
	for _, entry := range entries {
		name := entry.Name()
		if entry.Type() == fs.ModeSymlink && (inGitDir || isGitDir) && !strings.Contains(name, quarantined) {
			g.watch(filepath.Join(dir, name), folder, true)
		}
		if !entry.IsDir() || name == "objects" && filepath.Base(dir) == ".git" {
			continue
		}
		if path := filepath.Join(dir, name); !g.skip(path) {
			g.search(path, inGitDir || name == ".git" || path == g.scope || isGitDir && name == "logs")
		}
	}
}

// watchRepository watches the repository that the work tree top has, or may get.
func (g *Guard) watchRepository(top string, nested bool) {
	entry := g.watch(filepath.Join(top, ".git"), link, nested)
	if entry == nil {
		return
	}
	g.watchGitDir(entry.path, nested)
	if !g.recorded && entry.before.exists {
		g.watchConfigured(top, nested)
	}
}

// watchAbove watches the hooks and settings that repositories above the folder keep in it, as a monorepo does with husky.
func (g *Guard) watchAbove() {
	for top := g.dir; top != filepath.Dir(top); {
		top = filepath.Dir(top)
		if _, err := os.Lstat(filepath.Join(top, ".git")); err == nil {
			g.watchConfigured(top, false)
		}
	}
}

// watchConfigured watches the hooks and the further settings that the settings of the work tree top name.
func (g *Guard) watchConfigured(top string, nested bool) {
	hookFolders, included := configuredPaths(top)
	for _, dir := range hookFolders {
		g.watchHookNames(dir, nested)
	}
	for _, path := range included {
		g.watch(path, config, nested)
	}
}

func (g *Guard) watchGitDir(dir string, nested bool) {
	for name, kind := range gitDirFiles {
		g.watch(filepath.Join(dir, filepath.FromSlash(name)), kind, nested)
	}
	if dir == g.scope {
		g.watch(filepath.Join(dir, "gitdir"), fixed, nested) // which says whose worktree this is
	}
}

func (g *Guard) watchHookNames(dir string, nested bool) {
	for _, name := range hookNames {
		g.watch(filepath.Join(dir, name), fixed, nested)
	}
}

// watchEntries watches what a folder of hooks has now.
func (g *Guard) watchEntries(dir *watched) {
	entries, _ := os.ReadDir(dir.path)
	for _, entry := range entries {
		path, kind := filepath.Join(dir.path, entry.Name()), fixed
		if entry.IsDir() {
			kind = hooks
		} else if strings.HasSuffix(entry.Name(), ".sample") || strings.Contains(entry.Name(), quarantined) {
			continue
		}
		if w := g.watched[path]; w != nil && (w.kind == hooks || w.kind == fixed) {
			w.kind = kind // a file may have replaced a folder, or a folder a file
		}
		g.watch(path, kind, dir.nested)
	}
}

// watch adds a path and the folders above it. It returns nil if the path is watched already, or is not the Guard's.
// A path that is first watched after the recording counts as one that did not exist.
func (g *Guard) watch(path string, kind kind, nested bool) *watched {
	if w := g.watched[path]; w != nil && (w.kind != folder || kind == folder) || path == g.dir || !disk.Within(path, g.dir) || g.skip(path) {
		return nil
	}
	g.watch(filepath.Dir(path), folder, nested)
	w := g.watched[path]
	if w == nil {
		w = &watched{path: path, nested: nested}
		g.watched[path], g.order = w, append(g.order, w)
	}
	if w.kind = kind; !g.recorded {
		w.before = g.read(path)
		g.watchTargets(w)
	}
	return w
}

// watchTargets watches what the user's own symlinks, folders and pointers lead to.
func (g *Guard) watchTargets(w *watched) {
	switch target := disk.Resolve(w.path); {
	case target != w.path && w.kind == hooks:
		g.watchHookNames(target, w.nested)
	case target != w.path:
		g.watch(target, w.kind, w.nested)
	case w.kind == hooks:
		g.watchEntries(w)
	case w.kind == link && w.before.isFile():
		g.watchGitDir(absolute(filepath.Dir(w.path), pointer(w.before.content)), w.nested)
	}
}

// follows reports whether an agent's pointer leads to a git directory that can be watched, and watches that.
func (g *Guard) follows(w *watched, now state) bool {
	dir, target := filepath.Dir(w.path), pointer(now.content)
	// A commondir would give one of the user's repositories another's hooks and settings. Only a new worktree needs one.
	isUsers := filepath.Base(w.path) == "commondir" && (target != filepath.Join("..", "..") || filepath.Base(filepath.Dir(dir)) != "worktrees")
	if isUsers || !g.leadsInside(dir, target) {
		return false
	}
	g.watchGitDir(absolute(dir, target), w.nested)
	return true
}

// leadsInside reports whether target, taken from dir, is in the Guard's folder, by a way that no symlink can change.
func (g *Guard) leadsInside(dir, target string) bool {
	path := absolute(dir, target)
	return target == filepath.Clean(target) && !strings.ContainsRune(target, 0) &&
		disk.Within(path, g.dir) && !g.skip(path) && disk.Resolve(path) == path
}

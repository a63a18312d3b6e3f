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
	"rebase-merge/git-rebase-todo": pending, "rebase-merge/strategy": pending, "rebase-apply/apply-opt": pending, "sequencer/opts": config,
}

// gitDirFolders are git's own. A bare repository may hold work trees beside them.
var gitDirFolders = strings.Fields(`info logs modules objects rebase-apply rebase-merge refs reftable rr-cache sequencer worktrees`)

// hookNames are watched in a folder of the work tree, which may hold other files too. The last two are husky's.
var hookNames = strings.Fields(`applypatch-msg pre-applypatch post-applypatch pre-commit pre-merge-commit prepare-commit-msg
	commit-msg post-commit pre-rebase post-checkout post-merge pre-push pre-receive update proc-receive post-receive post-update
	reference-transaction push-to-checkout pre-auto-gc post-rewrite sendemail-validate fsmonitor-watchman post-index-change
	p4-changelist p4-prepare-changelist p4-post-changelist p4-pre-submit h husky.sh`)

// search watches every repository in dir, bare ones too. inGitDir says that all of dir is git's own.
//
// It also watches the symlinks among git's files. Git writes through one, as when it appends a commit's subject to logs/HEAD.
func (g *Guard) search(dir string, inGitDir bool) {
	entries := g.list(dir)
	has := func(name string) bool {
		return slices.ContainsFunc(entries, func(entry fs.DirEntry) bool { return strings.EqualFold(entry.Name(), name) })
	}
	if has(".git") {
		g.watchRepository(dir, true)
	}
	isGitDir := has("HEAD") && (has("refs") && has("objects") || has("commondir")) && g.isHead(filepath.Join(dir, "HEAD"))
	if isGitDir {
		g.watchGitDir(dir, dir != g.scope)
	}
	for _, entry := range entries {
		name := entry.Name()
		if entry.Type() == fs.ModeSymlink && (inGitDir || isGitDir) {
			g.watch(filepath.Join(dir, name), folder, true)
		}
		if !entry.IsDir() {
			continue
		}
		if path, lower := filepath.Join(dir, name), strings.ToLower(name); !g.skip(path) {
			g.search(path, inGitDir || lower == ".git" || path == g.scope || isGitDir && slices.Contains(gitDirFolders, lower))
		}
	}
}

// isHead tells git's file from a project's folder "head", beside which "hooks" and "config" are the project's too.
func (g *Guard) isHead(path string) bool {
	info, err := g.root.Lstat(g.name(path))
	return errors.Is(err, fs.ErrPermission) || err == nil && !info.IsDir()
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
	hookFolders, included := configuredPaths(filepath.Join(top, ".git"), top)
	for _, dir := range hookFolders {
		g.watchHookNames(dir, fixed, nested)
	}
	for _, path := range included {
		g.watch(path, config, nested)
	}
}

// watchNewTrees watches where a relative core.hooksPath of the user's leads in an agent's work trees.
func (g *Guard) watchNewTrees() {
	for top, gitDir := range g.trees {
		hookFolders, _ := configuredPaths(gitDir, top)
		for _, dir := range hookFolders {
			if disk.Within(dir, top) {
				g.watchHookNames(dir, copied, true)
			}
		}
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

func (g *Guard) watchHookNames(dir string, kind kind, nested bool) {
	for _, name := range hookNames {
		g.watch(filepath.Join(dir, name), kind, nested)
	}
}

// watchEntries watches what a folder of hooks has now.
func (g *Guard) watchEntries(dir *watched) {
	for _, entry := range g.list(dir.path) {
		path, kind := filepath.Join(dir.path, entry.Name()), fixed
		if entry.IsDir() {
			kind = hooks
		} else if g.isInert(path) {
			continue
		}
		if w := g.watched[path]; w != nil && (w.kind == hooks || w.kind == fixed) {
			w.kind = kind // a file may have replaced a folder, or a folder a file
		}
		g.watch(path, kind, dir.nested)
	}
}

// isInert reports whether path is one of git's samples, or a kept file. A hook may run every program in a subfolder.
func (g *Guard) isInert(path string) bool {
	isKept := strings.Contains(filepath.Base(path), quarantined)
	if filepath.Base(filepath.Dir(path)) == "hooks" {
		return isKept || strings.HasSuffix(path, ".sample")
	}
	info, err := g.root.Lstat(g.name(path))
	return isKept && err == nil && info.Mode()&0o111 == 0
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
	follow := func(target string) {
		if w.kind == hooks {
			g.watchHookNames(target, fixed, w.nested)
		} else {
			g.watch(target, w.kind, w.nested)
		}
	}
	if w.before.isLink() { // it may lead to nothing yet, or to another symlink
		follow(absolute(disk.Resolve(filepath.Dir(w.path)), string(w.before.content)))
	}
	switch target := disk.Resolve(w.path); {
	case target != w.path:
		follow(target)
	case w.kind == hooks:
		g.watchEntries(w)
	case w.kind == link && w.before.isFile():
		dir := absolute(filepath.Dir(w.path), pointer(w.before.content))
		g.named = append(g.named, dir)
		g.watchGitDir(dir, w.nested)
	}
}

// follows reports whether an agent's pointer leads to a git directory that can be watched, and watches that.
func (g *Guard) follows(w *watched, now state) bool {
	dir, target := filepath.Dir(w.path), pointer(now.content)
	// A commondir would give one of the user's repositories another's hooks and settings. Only a new worktree needs one.
	isUsers := filepath.Base(w.path) == "commondir" && (target != filepath.Join("..", "..") || filepath.Base(filepath.Dir(dir)) != "worktrees")
	gitDir := absolute(dir, target)
	if isUsers || !g.leadsInside(dir, target) || g.inWorkTree(gitDir) {
		return false
	}
	if g.watchGitDir(gitDir, w.nested); filepath.Base(w.path) == ".git" {
		g.trees[dir] = gitDir
	}
	return true
}

// takesWorkTree reports whether the settings w may name target as their work tree, and watches that.
func (g *Guard) takesWorkTree(w *watched, target string) bool {
	gitDir := filepath.Dir(w.path)
	top := absolute(gitDir, target)
	if !g.leadsInside(gitDir, target) || g.inGitDir(top) { // a checkout would write hooks
		return false
	}
	g.watch(top, folder, w.nested)
	g.trees[top] = gitDir
	return true
}

func (g *Guard) inGitDir(path string) bool {
	return disk.WithinAny(path, g.named) || strings.Contains(strings.ToLower(filepath.ToSlash(g.name(path)))+"/", "/.git/")
}

// inWorkTree reports whether the user's next checkout could write to path, and so put back what was undone.
func (g *Guard) inWorkTree(path string) bool {
	for top := path; disk.Within(top, g.dir) && top != filepath.Dir(top); top = filepath.Dir(top) {
		if _, err := g.root.Lstat(g.name(filepath.Join(top, ".git"))); err == nil {
			return !g.inGitDir(path)
		}
	}
	return false
}

// leadsInside reports whether target, taken from dir, is in the Guard's folder, by a way that no symlink can change.
func (g *Guard) leadsInside(dir, target string) bool {
	path := absolute(dir, target)
	return target == filepath.Clean(target) && !strings.ContainsRune(target, 0) &&
		disk.Within(path, g.dir) && !g.skip(path) && disk.Resolve(path) == path
}

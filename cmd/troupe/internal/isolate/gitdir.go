package isolate

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"github.com/troupe/troupe/internal/disk"
)

// A gitDir is where the repository of a work tree lies. The two folders differ for a linked worktree.
type gitDir struct{ own, common string }

// findGitDir returns the repository that tree's .git is or leads to, or nil.
func findGitDir(tree string) *gitDir {
	own := filepath.Join(tree, ".git")
	if link, ok := strings.CutPrefix(readText(own), "gitdir: "); ok {
		own = relativeTo(tree, link)
	}
	d := &gitDir{own: disk.Resolve(own)}
	d.common = relativeTo(d.own, readText(filepath.Join(d.own, "commondir")))
	if _, err := os.Stat(filepath.Join(d.common, "objects")); err != nil || readText(filepath.Join(d.own, "HEAD")) == "" {
		return nil
	}
	return d
}

var worktreeSetting = regexp.MustCompile(`(?im)^\s*worktree\s*=\s*"?(.*?)"?\s*$`)

// belongsTo reports whether d may be copied for the work tree in workspace. A repository
// that lies outside must name the tree in turn, or else a .git file could bring in any on the machine.
func (d *gitDir) belongsTo(tree, workspace string) bool {
	for _, name := range []string{"objects", "refs"} {
		if info, err := os.Lstat(filepath.Join(d.common, name)); err != nil || !info.IsDir() {
			return false
		}
	}
	switch {
	case disk.Within(d.own, workspace) && disk.Within(d.common, workspace):
		return true
	case d.own != d.common:
		back := relativeTo(d.own, readText(filepath.Join(d.own, "gitdir")))
		return filepath.Dir(filepath.Dir(d.own)) == d.common && filepath.Dir(back) == tree
	}
	setting := worktreeSetting.FindStringSubmatch(readText(filepath.Join(d.own, "config.worktree")) + "\n" + readText(filepath.Join(d.own, "config")))
	return setting != nil && relativeTo(d.own, setting[1]) == tree
}

// readText returns the trimmed content of a regular file, or "".
func readText(path string) string {
	if info, err := os.Lstat(path); err != nil || !info.Mode().IsRegular() {
		return ""
	}
	text, _ := os.ReadFile(path)
	return strings.TrimSpace(string(text))
}

func relativeTo(dir, path string) string {
	if !filepath.IsAbs(path) {
		path = filepath.Join(dir, path)
	}
	return disk.Resolve(filepath.Clean(path))
}

var (
	// sharedEntries are those that a repository's worktrees share. See gitrepository-layout(5).
	sharedEntries = []string{
		"objects", "refs", "packed-refs", "reftable", "config", "hooks", "info", "logs", "shallow", "remotes", "branches", "rr-cache", "lfs",
	}
	// linkingEntries tie a repository to other work trees. Each submodule gets a repository in its own folder.
	linkingEntries = []string{"modules", "worktrees", "commondir", "gitdir", "locked"}
)

// repository makes a repository that stands alone, whether d's is plain, a linked worktree's or a submodule's.
func (c *copier) repository(d *gitDir, to *os.Root) error {
	entries, err := os.ReadDir(d.own)
	if err != nil {
		return err
	}
	var sources []string
	for _, entry := range entries {
		if name := entry.Name(); !slices.Contains(linkingEntries, name) && !strings.HasSuffix(name, ".lock") {
			sources = append(sources, filepath.Join(d.own, name))
		}
	}
	if d.common != d.own {
		for _, name := range sharedEntries {
			sources = append(sources, filepath.Join(d.common, name))
		}
	}
	for _, source := range sources {
		if err := c.entry(source, to); err != nil {
			return err
		}
	}
	return errors.Join(c.borrowed(filepath.Join(d.common, "objects"), to), c.untie(to, "config"), c.untie(to, "config.worktree"))
}

// rootEntries matches the entries of a .git folder that say which objects a repository needs, apart from HEAD.
var rootEntries = regexp.MustCompile(`^(refs|packed-refs|reftable|logs|shallow|index|sharedindex\..*)$`)

// borrowed adds to a copied repository the objects that the original's objects folder, from, borrows through alternates.
// It takes only those that the copy's history needs, since the alternates could name any repository on the machine.
func (c *copier) borrowed(from string, to *os.Root) error {
	if readText(filepath.Join(from, "info", "alternates")) == "" {
		return nil
	}
	entries, err := fs.ReadDir(to.FS(), ".")
	if err = errors.Join(err, to.RemoveAll("objects/info/alternates")); err != nil {
		return err
	}
	var others []string
	for _, entry := range entries {
		if !rootEntries.MatchString(entry.Name()) {
			others = append(others, entry.Name())
		}
	}
	config := readIn(to, "config")
	settings := objectFormat(config)
	if usesReftable.MatchString(config) {
		settings += extensions + "\trefStorage = reftable\n"
	}
	return c.git.withRepository(settings, func(r repository) error {
		withoutLinks := *c
		withoutLinks.skipLinks = true // one could lead to another repository's references
		err := errors.Join(
			inRoot(r.dir, func(dir *os.Root) error { return withoutLinks.entries(to.Name(), dir, others...) }),
			r.write("HEAD", readIn(to, "HEAD")),
			os.Mkdir(filepath.Join(r.dir, "objects", "info"), 0o700),
			r.write("objects/info/alternates", `"`+pathEscapes.Replace(from)+"\"\n"),
		)
		if err == nil {
			err = r.run(c.ctx, nil, nil, "pack-objects", "--quiet", "--all", "--reflog", "--indexed-objects",
				"--missing=allow-any", "--window=0", "--delta-base-offset", filepath.Join(r.tree, "pack"))
		}
		if err != nil {
			return err
		}
		return inFolder(to, "objects/pack", func(packs *os.Root) error { return c.entries(r.tree, packs) })
	})
}

var tyingSetting = regexp.MustCompile(`(?im)^\s*(worktree\s*=|bare\s*=\s*true)`)

// untie removes from a file of settings those that say where the original's work tree is, or that it has none.
func (c *copier) untie(dir *os.Root, name string) error {
	path := filepath.Join(dir.Name(), name)
	if !tyingSetting.MatchString(readText(path)) {
		return nil
	}
	return c.git.withRepository("", func(r repository) error {
		for _, setting := range []string{"core.worktree", "core.bare"} {
			const notSet = 5
			if err := r.run(c.ctx, nil, nil, "config", "--file", path, "--unset-all", setting); err != nil && !exitedWith(err, notSet) {
				return err
			}
		}
		return nil
	})
}

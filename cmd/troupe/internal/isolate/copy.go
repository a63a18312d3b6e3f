package isolate

import (
	"context"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/troupe/troupe/cmd/troupe/internal/durable"
	"github.com/troupe/troupe/internal/disk"
	"github.com/troupe/troupe/internal/sandbox"
	"github.com/troupe/troupe/internal/sandbox/gitguard"
)

// A copier copies a workspace so that nothing in the copy depends on the original. It makes no
// hard links, through which an agent could write to that. Where it can, the system shares the blocks.
type copier struct {
	ctx       context.Context
	git       git
	exclude   map[string]bool
	inGit     bool // what is being copied is part of a .git
	skipLinks bool
}

// folder copies the entries of the folder from that keep accepts, or all of them, to the folder name in parent.
// If that has an entry already, folders are merged, and anything else stays.
func (c copier) folder(from string, parent *os.Root, name string, keep func(name string) bool) error {
	entries, err := os.ReadDir(from)
	if err != nil {
		return err
	}
	if err := parent.MkdirAll(name, 0o755); err != nil {
		return err
	}
	to, err := parent.OpenRoot(name)
	if err != nil {
		return err
	}
	defer to.Close()                                       //nolint:errcheck // closing a folder loses nothing
	for _, entry := range durable.Without(from, entries) { // another batch's patches would give the answers away
		source := filepath.Join(from, entry.Name())
		if c.exclude[source] || sandbox.Hides(entry) || keep != nil && !keep(entry.Name()) {
			continue
		}
		if err := c.entry(source, to); err != nil && !errors.Is(err, fs.ErrExist) {
			return err
		}
	}
	return c.ctx.Err()
}

// entry copies a file, a symlink or a folder, with its mode and time. It skips sockets, FIFOs and devices.
func (c copier) entry(from string, to *os.Root) error {
	name := filepath.Base(from)
	info, err := os.Lstat(from)
	switch {
	case disk.Missing(err): // removed since its folder was read
		return nil
	case err != nil:
		return err
	case name == ".git" && !c.inGit:
		return c.repository(gitguard.At(filepath.Dir(from)), to)
	case info.Mode()&fs.ModeSymlink != 0 && !c.skipLinks:
		target, err := os.Readlink(from)
		if err != nil {
			return err
		}
		return to.Symlink(target, name)
	case info.IsDir():
		err = c.folder(from, to, name, nil)
	case info.Mode().IsRegular():
		err = disk.Copy(os.OpenFile, from, to.OpenFile, name)
	default:
		return nil
	}
	if err != nil {
		return err
	}
	return errors.Join(to.Chmod(name, info.Mode().Perm()), to.Chtimes(name, time.Time{}, info.ModTime()), c.ctx.Err())
}

var (
	// sharedEntries are those that a repository's worktrees share. See gitrepository-layout(5).
	sharedEntries = []string{
		"objects", "refs", "packed-refs", "reftable", "config", "hooks", "info", "logs", "shallow", "remotes", "branches", "rr-cache", "lfs",
	}
	// linkingEntries tie a repository to other work trees. Each submodule gets a repository in its own folder.
	linkingEntries = []string{"modules", "worktrees", "commondir", "gitdir", "locked"}
	// linkingSettings say where the original's work tree is, or that it has none.
	linkingSettings = regexp.MustCompile(`(?im)^\s*(worktree\s*=|bare\s*=\s*true).*`)
)

// repository gives tree a .git that stands alone, whether r is plain, a linked worktree's or a submodule's.
// One that cannot be copied is left out, so that git works without it.
func (c copier) repository(r gitguard.Repository, tree *os.Root) error {
	objects := filepath.Join(r.CommonDir, "objects")
	if info, err := os.Lstat(objects); r.Top == "" || err != nil || !info.IsDir() {
		return nil
	}
	borrows := readIn(objects, "info/alternates") != ""
	c.inGit, c.skipLinks = true, borrows // a link could lead takeBorrowed to another repository's references
	err := c.folder(r.GitDir, tree, ".git", func(name string) bool {
		return !slices.Contains(linkingEntries, name) && !strings.HasSuffix(name, ".lock")
	})
	if err == nil && r.CommonDir != r.GitDir {
		err = c.folder(r.CommonDir, tree, ".git", func(name string) bool { return slices.Contains(sharedEntries, name) })
	}
	if err == nil && borrows {
		err = c.takeBorrowed(objects, c.git.at(filepath.Join(tree.Name(), ".git")))
	}
	for _, name := range []string{".git/config", ".git/config.worktree"} {
		if config := readIn(tree.Name(), name); err == nil && linkingSettings.MatchString(config) {
			err = tree.WriteFile(name, []byte(linkingSettings.ReplaceAllString(config, "")), 0o666)
		}
	}
	return err
}

// takeBorrowed adds to a copied repository the objects that the original's objects folder borrows through alternates.
// It takes only those that the copy's history needs, since the alternates could name any repository on the machine.
func (c copier) takeBorrowed(objects string, g git) error {
	const alternates = "objects/info/alternates"
	config := readIn(g.dir, "config") // it could name programs, so git runs without it
	err := errors.Join(
		g.write("config", extension(config, "objectFormat")+extension(config, "refStorage")),
		os.MkdirAll(filepath.Join(g.dir, "objects", "info"), 0o777),
		g.write(alternates, `"`+pathEscapes.Replace(objects)+"\"\n"),
	)
	if err != nil {
		return err
	}
	err = g.run(c.ctx, nil, nil, "pack-objects", "--quiet", "--all", "--reflog", "--indexed-objects",
		"--missing=allow-any", "--window=0", "--delta-base-offset", filepath.Join(g.dir, "objects", "pack", "pack"))
	return errors.Join(err, os.Remove(filepath.Join(g.dir, alternates)), g.write("config", config))
}

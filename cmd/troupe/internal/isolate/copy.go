package isolate

import (
	"context"
	"errors"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"time"

	"github.com/troupe/troupe/internal/disk"
	"github.com/troupe/troupe/internal/sandbox"
)

// A copier copies a workspace so that nothing in the copy depends on the original. It makes no
// hard links, through which an agent could write to that. Where it can, the system shares the blocks.
type copier struct {
	ctx       context.Context
	git       git
	workspace string
	exclude   map[string]bool
	skipLinks bool
}

// entries copies what is in the folder from.
func (c *copier) entries(from string, to *os.Root, except ...string) error {
	entries, err := os.ReadDir(from)
	if err != nil {
		return err
	}
	for _, entry := range entries {
		source := filepath.Join(from, entry.Name())
		switch {
		case c.exclude[source] || sandbox.Hides(entry) || slices.Contains(except, entry.Name()):
		case entry.Name() != ".git":
			err = c.entry(source, to)
		default: // one that cannot be copied is left out, so that git works without it
			if d := findGitDir(from); d != nil && d.belongsTo(from, c.workspace) {
				err = inFolder(to, ".git", func(to *os.Root) error { return c.repository(d, to) })
			}
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// entry copies a file, a symlink or a folder, with its mode and time. It skips sockets, FIFOs and devices.
// Only the parts of a repository overlap. There, folders are merged, and otherwise the first entry counts.
func (c *copier) entry(from string, to *os.Root) error {
	if err := c.ctx.Err(); err != nil {
		return err
	}
	name := filepath.Base(from)
	info, err := os.Lstat(from)
	switch {
	case disk.Missing(err): // removed since its folder was read
		return nil
	case err != nil:
		return err
	case info.Mode()&fs.ModeSymlink != 0 && !c.skipLinks:
		var target string
		if target, err = os.Readlink(from); err == nil {
			err = to.Symlink(target, name)
		}
	case info.IsDir():
		if err = inFolder(to, name, func(to *os.Root) error { return c.entries(from, to) }); err == nil {
			err = errors.Join(to.Chmod(name, info.Mode().Perm()), to.Chtimes(name, time.Time{}, info.ModTime()))
		}
	case info.Mode().IsRegular():
		err = copyFile(from, to, info)
	}
	if errors.Is(err, fs.ErrExist) {
		return nil
	}
	return err
}

// inFolder makes the folder name if it is missing, and calls use with it.
func inFolder(parent *os.Root, name string, use func(*os.Root) error) error {
	if err := parent.Mkdir(name, 0o755); err != nil && !errors.Is(err, fs.ErrExist) {
		return err
	}
	dir, err := parent.OpenRoot(name)
	if err != nil {
		return err
	}
	defer dir.Close() //nolint:errcheck // closing a folder loses nothing
	return use(dir)
}

func inRoot(path string, use func(*os.Root) error) error {
	dir, err := os.OpenRoot(path)
	if err != nil {
		return err
	}
	defer dir.Close() //nolint:errcheck // closing a folder loses nothing
	return use(dir)
}

func copyFile(from string, to *os.Root, info fs.FileInfo) error {
	source, err := os.Open(from)
	if err != nil {
		return err
	}
	defer source.Close() //nolint:errcheck // it is only read
	target, err := to.OpenFile(info.Name(), os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
	if err != nil {
		return err
	}
	_, err = io.Copy(target, source)
	return errors.Join(err, target.Chmod(info.Mode().Perm()), target.Close(), to.Chtimes(info.Name(), time.Time{}, info.ModTime()))
}

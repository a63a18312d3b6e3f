package files

import (
	"context"
	"crypto/rand"
	"errors"
	"io"
	"io/fs"
	"os"
	"path/filepath"
)

// A change is one agent's exclusive use of a file that it may write to.
type change struct {
	view
	seen     *versions
	writable pathSet
	end      func()
	note     string // for the end of the result, set by replace
}

// begin checks that path may be written to, and locks it until end is called.
func (f *Files) begin(ctx context.Context, agent, path string) (*change, error) {
	path, writable, err := f.writable(path)
	if err != nil {
		return nil, err
	}
	unlock, err := lock(ctx, path)
	if err != nil {
		return nil, err
	}
	return &change{view: view{agent, path}, seen: &f.seen, writable: writable, end: unlock}, nil
}

// create makes the file and its folders. It never replaces a file, even one that appears meanwhile.
func (c *change) create(content string) error {
	e, err := openEntry(c.path, c.writable)
	if err != nil {
		return err
	}
	defer e.close()
	file, err := e.dir.OpenFile(e.name, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o666)
	if err != nil {
		if info, err := e.dir.Lstat(e.name); err == nil && info.Mode().IsRegular() {
			return errUnread
		} else if err == nil {
			return errNotRegular
		}
		return err
	}
	if err := save(file, content); err != nil {
		_ = e.dir.Remove(e.name)
		return err
	}
	c.seen.record(c.view, versionOf(content))
	return nil
}

// An original is an open file that the agent has read, and that is about to be replaced.
type original struct {
	entry
	file *os.File
	info fs.FileInfo
	seen version
}

// open opens the file, which must exist and which the agent must have read.
func (c *change) open() (*original, error) {
	seen, read := c.seen.lookup(c.view)
	o, err := openOriginal(c.path)
	switch {
	case read && errors.Is(err, fs.ErrNotExist):
		return nil, errRemoved
	case err != nil:
		return nil, err
	case !read:
		o.close()
		return nil, errUnread
	}
	o.seen = seen
	return o, nil
}

func openOriginal(path string) (*original, error) {
	e, err := openEntry(path, nil)
	if err != nil {
		return nil, err
	}
	file, info, err := e.open(os.O_RDONLY)
	if err != nil {
		e.close()
		return nil, err
	}
	return &original{entry: e, file: file, info: info}, nil
}

func (o *original) close() {
	_ = o.file.Close()
	o.entry.close()
}

// verify copies the content to w, and fails unless it is what the agent saw.
func (o *original) verify(ctx context.Context, limit int64, w io.Writer) error {
	current, err := scan(ctx, o.file, o.info.Size(), limit, func(r io.Reader) error {
		_, err := io.Copy(w, r)
		return err
	})
	if err == nil && current != o.seen {
		return errChanged
	}
	return err
}

// replace gives the file new content.
func (c *change) replace(ctx context.Context, o *original, content string) error {
	if err := ctx.Err(); err != nil {
		return err
	}
	_ = o.file.Close() // Windows does not replace an open file
	store := o.rename
	if !c.writable.contains(filepath.Dir(c.path)) {
		// Only this file is allowed: nothing may be put beside it, and commands would lose their right to a new one.
		store = o.overwrite
	} else if hasOtherNames(o.info) {
		// They may be outside the sandbox, so they must not change.
		c.note = "\n(The file had other names, as hard links. They keep the old content.)"
	}
	if err := store(content); err != nil {
		return err
	}
	c.seen.record(c.view, versionOf(content))
	return nil
}

// rename replaces the file in one step, with one of the same owner and permissions.
func (o *original) rename(content string) error {
	name := ".troupe-" + rand.Text()
	file, err := o.dir.OpenFile(name, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
	if err != nil {
		return err
	}
	// Both are refused on some file systems, and the first to an ordinary user.
	_ = file.Chown(owner(o.info))
	_ = file.Chmod(o.info.Mode().Perm())
	if err = save(file, content); err == nil {
		err = o.dir.Rename(name, o.name)
	}
	if err != nil {
		_ = o.dir.Remove(name)
	}
	return err
}

func (o *original) overwrite(content string) error {
	file, _, err := o.open(os.O_WRONLY)
	if err != nil {
		return err
	}
	return save(file, content)
}

// save makes content all that file holds, on disk, and closes it.
func save(file *os.File, content string) error {
	_, err := file.WriteString(content)
	if err == nil {
		err = file.Truncate(int64(len(content)))
	}
	if err == nil {
		err = file.Sync()
	}
	return errors.Join(err, file.Close())
}

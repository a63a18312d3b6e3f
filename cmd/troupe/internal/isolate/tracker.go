package isolate

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"math"
	"os"
	"path/filepath"
	"strings"

	"github.com/troupe/troupe/internal/disk"
	"github.com/troupe/troupe/internal/tempdir"
)

const (
	maxChanged = 1 << 30 // bytes that an agent's new and resized files may hold; "git apply" takes no larger patch
	noLimit    = math.MaxInt64
)

// A tracker tells the changes that agents make to a copy from those that the commands make.
type tracker struct {
	git     git
	source  string
	exclude map[string]bool
	root    *os.Root // the copy
	spool   *spool

	prefix string // of the patch's paths
	format string // the workspace's [objectFormat], which a binary patch must have
	rules  string // ignore rules that are in no .gitignore of the copy, as they were before any agent ran

	original snapshot               // what the patch applies to
	unread   map[string]fs.FileInfo // the ignored files that original lacks
	changes  snapshot               // what the patch makes of its files
	current  snapshot               // the copy at the last look
	omitted  map[string]fs.FileInfo // the ignored files at that time
	heads    map[string]string      // each repository's commit at that time
}

// newTracker makes an empty copy. It returns a tracker to remove even with an error.
func newTracker(g git, source string, exclude map[string]bool) (t *tracker, err error) {
	t = &tracker{git: g, source: source, exclude: exclude, spool: new(spool), changes: snapshot{}}
	dir := filepath.Join(g.private, "copy", filepath.Base(source)) // builds often go by the folder's name
	if err := os.MkdirAll(dir, 0o755); err != nil {
		return t, err
	}
	if t.root, err = os.OpenRoot(dir); err != nil {
		return t, err
	}
	t.spool.file, err = os.Create(filepath.Join(g.private, "spool"))
	return t, err
}

func (t *tracker) remove() {
	if t.root != nil {
		_, _ = t.root.Close(), t.spool.file.Close()
	}
	tempdir.RemoveAll(t.git.private)
}

// start records a copy in which nothing has run.
func (t *tracker) start(ctx context.Context) error {
	t.current, t.format = snapshot{}, objectFormat(readIn(t.root, ".git/config"))
	if t.rules = readIn(t.root, ".git/info/exclude"); !t.hasRepository() {
		tracked, err := t.inherit(ctx)
		if err != nil {
			return err
		}
		for _, name := range tracked {
			t.current[name] = version{}
		}
	}
	if err := t.look(ctx, noLimit); err != nil {
		return err
	}
	if t.original, t.unread = maps.Clone(t.current), maps.Clone(t.omitted); len(t.current) == 0 {
		return nil // the setup may clone into an empty folder
	}
	if err := t.ensureRepository(ctx); err != nil {
		return err
	}
	t.heads[""] = t.head("")
	return nil
}

// finishSetup records what the first setup has done. Where that checked out another commit, as it
// does in many benchmarks, the patch is for the files as they are now, and so applies at that commit.
// A commit that the setup made itself exists only in the copy, so it does not count.
func (t *tracker) finishSetup(ctx context.Context, ran bool) error {
	if heads := t.heads; ran {
		wasEmpty := len(heads)+len(t.original) == 0
		t.rules += "\n" + readIn(t.root, ".git/info/exclude")
		if err := t.look(ctx, noLimit); err != nil {
			return err
		}
		for tree, head := range t.heads {
			if t.descends(tree, head, heads[tree]) {
				continue
			}
			if wasEmpty { // the patch is for the clone, not for a repository around the workspace
				t.prefix, t.format = "", objectFormat(readIn(t.root, ".git/config"))
			}
			maps.DeleteFunc(t.original, func(name string, _ version) bool { return strings.HasPrefix(name, tree) })
			for name, v := range t.current {
				if strings.HasPrefix(name, tree) {
					t.original[name] = v
				}
			}
		}
	}
	return t.ensureRepository(ctx)
}

// look records the copy as it is now. Limit bounds the bytes of the files that are new or have another size.
func (t *tracker) look(ctx context.Context, limit int64) error {
	l, err := t.list(ctx)
	if err != nil {
		return err
	}
	current, omitted := make(snapshot, len(t.current)), map[string]fs.FileInfo{}
	for name, info := range l.files {
		if !t.follows(name, l) {
			omitted[name] = info
			continue
		}
		if t.current[name].size != info.Size() {
			if limit -= info.Size(); limit < 0 {
				return fmt.Errorf("with %q, the changed files hold over %d MiB", name, maxChanged>>20)
			}
		}
		if err := errors.Join(ctx.Err(), t.addOriginal(name)); err != nil {
			return err
		}
		if v, err := t.spool.read(t.root, name, info, t.current[name]); err == nil {
			current[name] = v
		} else if !disk.Missing(err) { // a session's daemon may still be at work
			return err
		}
	}
	t.current, t.omitted, t.heads = current, omitted, map[string]string{}
	for _, tree := range l.repositories {
		t.heads[tree] = t.head(tree)
	}
	return nil
}

// follows reports whether a file can be in the patch. As in git, the ignore rules hide only files that are not yet known.
func (t *tracker) follows(name string, l *listing) bool {
	_, known := t.current[name]
	_, changed := t.changes[name]
	if known || changed || l.tracked[name] || t.original[name].exists() {
		return true
	}
	if was, now := t.omitted[name], l.files[name]; was != nil && was.Size() == now.Size() && was.ModTime().Equal(now.ModTime()) {
		return false // only the rules have changed
	}
	return !l.ignored[name]
}

// addOriginal reads the original of a file that has so far been ignored.
func (t *tracker) addOriginal(name string) error {
	if t.unread[name] == nil {
		return nil
	}
	delete(t.unread, name)
	source, err := os.OpenRoot(t.source)
	if err != nil {
		return err
	}
	defer source.Close() //nolint:errcheck // it is only read
	info, err := source.Lstat(name)
	if disk.Missing(err) || behindSymlink(source, name) || err == nil && !info.Mode().IsRegular() && info.Mode()&fs.ModeSymlink == 0 {
		return nil
	} else if err != nil {
		return err
	}
	t.original[name], err = t.spool.read(source, name, info, version{})
	return err
}

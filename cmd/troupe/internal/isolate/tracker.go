package isolate

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"maps"
	"math"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"

	"github.com/troupe/troupe/internal/disk"
	"github.com/troupe/troupe/internal/tempdir"
)

const (
	maxChanged = 1 << 30 // bytes that an agent's new and resized files may hold; "git apply" takes no larger patch
	noLimit    = math.MaxInt64
)

// A tracker holds a copy, and tells the changes that agents make to it from those that the commands make.
type tracker struct {
	git     git
	source  string
	exclude map[string]bool
	root    *os.Root // the copy
	spool   spool

	prefix string // of the patch's paths
	format string // the settings for the workspace's hash function, which a binary patch must use
	rules  string // ignore rules that are in no .gitignore of the copy, as they were before any agent ran

	original snapshot               // what the patch applies to
	unread   map[string]fs.FileInfo // the ignored files that original lacks
	changes  snapshot               // the files that the patch changes, as it leaves them
	current  snapshot               // the copy at the last scan
	omitted  map[string]fs.FileInfo // the ignored files at that time
	heads    map[string]string      // each repository's commit at that time
}

// fill makes the copy, and records what is in it.
func (t *tracker) fill(ctx context.Context) (err error) {
	t.source = disk.Real(t.source)
	for path := range t.exclude {
		if disk.Within(t.source, path) {
			return fmt.Errorf("no job may work in %s", path)
		}
	}
	dir := filepath.Join(t.git.private, "copy", filepath.Base(t.source)) // builds often go by the folder's name
	if err := os.MkdirAll(dir, 0o755); err != nil {
		return err
	}
	if t.root, err = os.OpenRoot(dir); err != nil {
		return err
	}
	if t.spool.file, err = os.Create(filepath.Join(t.git.private, "spool")); err != nil {
		return err
	}
	if err := (copier{ctx: ctx, git: t.git, exclude: t.exclude}).folder(t.source, t.root, ".", nil); err != nil {
		return err
	}

	t.current, t.changes = snapshot{}, snapshot{}
	t.format, t.rules = extension(readIn(t.root.Name(), ".git/config"), "objectFormat"), readIn(t.root.Name(), ".git/info/exclude")
	if !t.hasRepository() {
		t.inherit(ctx)
	}
	if err := t.scan(ctx, noLimit); err != nil {
		return err
	}
	if t.original, t.unread = maps.Clone(t.current), maps.Clone(t.omitted); len(t.current) == 0 {
		return nil // the setup may clone into an empty folder
	}
	return t.ensureRepository(ctx)
}

func (t *tracker) remove() {
	if t.root != nil {
		_, _ = t.root.Close(), t.spool.file.Close()
	}
	tempdir.RemoveAll(t.git.private)
}

// finishSetup records what the first setup has done. Where that checked out another commit, as it
// does in many benchmarks, the patch is for the files as they are now, and so applies at that commit.
// A commit that the setup made itself exists only in the copy, so it does not count.
func (t *tracker) finishSetup(ctx context.Context) error {
	before := t.heads
	t.rules += "\n" + readIn(t.root.Name(), ".git/info/exclude")
	if err := t.scan(ctx, noLimit); err != nil {
		return err
	}
	for dir, head := range t.heads {
		if t.descends(dir, head, before[dir]) {
			continue
		}
		if len(before) == 0 { // the patch is for the clone, not for a repository around the empty workspace
			t.prefix, t.format = "", extension(readIn(t.root.Name(), ".git/config"), "objectFormat")
		}
		maps.DeleteFunc(t.original, func(name string, _ version) bool { return strings.HasPrefix(name, dir) })
		for name, v := range t.current {
			if strings.HasPrefix(name, dir) {
				t.original[name] = v
			}
		}
	}
	return nil
}

// scan records the copy as it is now. Limit bounds the bytes of the files that are new or have another size.
func (t *tracker) scan(ctx context.Context, limit int64) error {
	l, err := t.list(ctx)
	if err != nil {
		return err
	}
	current, omitted := make(snapshot, len(t.current)), map[string]fs.FileInfo{}
	for name, info := range l.files {
		if !t.includes(name, l) {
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
	t.current, t.omitted, t.heads = current, omitted, l.heads
	return nil
}

// includes reports whether a file can be in the patch. As in git, the ignore rules hide only files that are not yet known.
func (t *tracker) includes(name string, l *listing) bool {
	if _, known := t.current[name]; known || l.tracked[name] || t.changes[name].exists() || t.original[name].exists() {
		return true
	}
	if was, now := t.omitted[name], l.files[name]; was != nil && was.Size() == now.Size() && was.ModTime().Equal(now.ModTime()) {
		return false // only the rules have changed
	}
	return !l.ignored[name]
}

// addOriginal reads the original of a file that has so far been ignored.
func (t *tracker) addOriginal(name string) error {
	info := t.unread[name]
	if info == nil {
		return nil
	}
	delete(t.unread, name)
	source, err := os.OpenRoot(t.source)
	if err != nil {
		return err
	}
	defer source.Close() //nolint:errcheck // it is only read
	if info, err = source.Lstat(name); err == nil && !info.IsDir() {
		t.original[name], err = t.spool.read(source, name, info, version{})
	}
	if disk.Missing(err) {
		return nil
	}
	return err
}

// collect adds what has changed since the last scan to the patch.
func (t *tracker) collect(ctx context.Context) error {
	before := t.current
	err := t.scan(ctx, maxChanged)
	if err != nil {
		return err
	}
	names := maps.Clone(before)
	maps.Copy(names, t.current)
	for name := range names {
		if before[name].same(t.current[name]) {
			continue
		}
		patched, ok := t.changes[name]
		if !ok {
			patched = t.original[name]
		}
		if t.changes[name], err = t.merge(ctx, patched, before[name], t.current[name]); err != nil {
			return err
		}
	}
	maps.DeleteFunc(t.changes, func(name string, v version) bool { return v.same(t.original[name]) })
	return nil
}

// merge makes the change from before to after in target. Target differs from before where a command has changed the
// file too. If the two changes cannot be told apart, it returns after, so that the patch still applies and loses nothing.
func (t *tracker) merge(ctx context.Context, target, before, after version) (version, error) {
	if target.same(before) || !target.regular() || !before.regular() || !after.regular() {
		return after, nil
	}
	if after.mode == before.mode {
		after.mode = target.mode
	}
	var merged bytes.Buffer
	err := t.git.inScratch("", func(g git, tree *os.Root) error {
		if err := errors.Join(target.write(tree, "target"), before.write(tree, "before"), after.write(tree, "after")); err != nil {
			return err
		}
		return g.run(ctx, nil, &merged, "merge-file", "--stdout", "target", "before", "after")
	})
	if _, conflict := errors.AsType[*exec.ExitError](err); conflict {
		return after, nil
	} else if err != nil {
		return after, err
	}
	return t.spool.add(after.mode, &merged)
}

func (t *tracker) writePatch(ctx context.Context, out io.Writer) error {
	before := snapshot{}
	for name := range t.changes {
		before[name] = t.original[name]
	}
	return t.git.inScratch(t.format, func(g git, _ *os.Root) error {
		if err := g.commit(ctx, t.prefix, map[string]snapshot{"before": before, "after": t.changes}); err != nil {
			return err
		}
		return g.run(ctx, nil, out, "diff-tree", "--patch", "--binary", "--no-renames", "before", "after")
	})
}

// apply makes an earlier patch the start of this one, and makes its changes in the copy.
func (t *tracker) apply(ctx context.Context, earlier io.Reader) error {
	patch, err := io.ReadAll(earlier)
	if err != nil {
		return err
	}
	err = t.git.inScratch(t.format, func(g git, tree *os.Root) error { return t.readChanges(ctx, g, tree, patch) })
	if err != nil {
		return err
	}
	removalsFirst := func(a, b string) int { return t.changes[a].mode - t.changes[b].mode } // to free their names
	for _, name := range slices.SortedFunc(maps.Keys(t.changes), removalsFirst) {
		merged, err := t.merge(ctx, t.current[name], t.original[name], t.changes[name])
		if err != nil {
			return err
		}
		if err := merged.write(t.root, name); err != nil {
			return err
		}
	}
	return t.scan(ctx, noLimit)
}

// readChanges applies patch to the originals of its files, in the empty work tree of g.
func (t *tracker) readChanges(ctx context.Context, g git, tree *os.Root, patch []byte) error {
	lines, err := g.list(ctx, bytes.NewReader(patch), "apply", "--numstat", "-z")
	if err != nil {
		return err
	}
	for _, line := range lines { // added, removed and path, with tabs between
		name, ok := strings.CutPrefix(strings.SplitN(line, "\t", 3)[2], t.prefix)
		if !ok {
			return fmt.Errorf("%q is not in the workspace", name)
		}
		if err := t.addOriginal(name); err != nil {
			return err
		}
		if t.changes[name] = (version{}); t.original[name].exists() {
			if err := t.original[name].write(tree, t.prefix+name); err != nil {
				return err
			}
		}
	}
	if err := g.run(ctx, bytes.NewReader(patch), nil, "apply", "--whitespace=nowarn"); err != nil {
		return err
	}
	return filepath.Walk(g.tree, func(path string, info fs.FileInfo, err error) error {
		if err == nil && !info.IsDir() {
			name := filepath.ToSlash(path[len(g.tree)+1:])
			t.changes[strings.TrimPrefix(name, t.prefix)], err = t.spool.read(tree, name, info, version{})
		}
		return err
	})
}

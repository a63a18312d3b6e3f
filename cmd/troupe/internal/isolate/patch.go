package isolate

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"maps"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
)

// collect adds what has changed since the last look to the patch.
func (t *tracker) collect(ctx context.Context) error {
	before := t.current
	err := t.look(ctx, maxChanged)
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
	return t.look(ctx, noLimit)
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

package isolate

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"maps"
	"os"
	"os/exec"
	"path"
	"slices"
	"strings"
)

// collect adds what has changed since the last look to the patch.
func (t *tracker) collect(ctx context.Context) error {
	before := t.current
	if err := t.look(ctx, maxChanged); err != nil {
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
		merged, err := t.merge(ctx, patched, before[name], t.current[name])
		if err != nil {
			return err
		}
		t.changes[name] = merged
	}
	return nil
}

// merge makes the change from before to after in target. Target differs from before where a command has changed the
// file too. If the two changes cannot be told apart, it returns after, so that the patch still applies and loses nothing.
func (t *tracker) merge(ctx context.Context, target, before, after version) (merged version, err error) {
	if target.same(before) || !target.regular() || !before.regular() || !after.regular() {
		return after, nil
	}
	if after.mode == before.mode {
		after.mode = target.mode
	}
	err = t.git.withRepository("", func(r repository) error {
		err := inRoot(r.tree, func(tree *os.Root) error {
			return errors.Join(t.spool.write(tree, "target", target), t.spool.write(tree, "before", before), t.spool.write(tree, "after", after))
		})
		var out bytes.Buffer
		if err == nil {
			err = r.run(ctx, nil, &out, "merge-file", "--stdout", "target", "before", "after")
		}
		if _, conflict := errors.AsType[*exec.ExitError](err); conflict {
			merged, err = after, nil
		} else if err == nil {
			merged, err = t.spool.add(after.mode, &out)
		}
		return err
	})
	return merged, err
}

func (t *tracker) changedPaths() (names []string) {
	for name, v := range t.changes {
		if !v.same(t.original[name]) {
			names = append(names, name)
		}
	}
	return names
}

func (t *tracker) writePatch(ctx context.Context, out io.Writer) error {
	before, after := snapshot{}, snapshot{}
	for _, name := range t.changedPaths() {
		before[name], after[name] = t.original[name], t.changes[name]
	}
	return t.git.withRepository(t.format, func(r repository) error {
		if err := r.commit(ctx, t.spool, t.prefix, map[string]snapshot{"before": before, "after": after}); err != nil {
			return err
		}
		return r.run(ctx, nil, out, "diff-tree", "--patch", "--binary", "--no-renames", "before", "after")
	})
}

// apply makes an earlier patch the start of this one, and makes its changes in the copy.
func (t *tracker) apply(ctx context.Context, earlier io.Reader) error {
	patch, err := io.ReadAll(earlier)
	if err != nil {
		return err
	}
	err = t.git.withRepository(t.format, func(r repository) error {
		return inRoot(r.tree, func(tree *os.Root) error { return t.readChanges(ctx, r, tree, patch) })
	})
	if err != nil {
		return err
	}
	names := slices.Collect(maps.Keys(t.changes))
	slices.SortFunc(names, func(a, b string) int { return t.changes[a].mode - t.changes[b].mode }) // removals first, to free their names
	for _, name := range names {
		merged, err := t.merge(ctx, t.current[name], t.original[name], t.changes[name])
		if err == nil {
			err = t.spool.write(t.root, name, merged)
		}
		if err != nil {
			return err
		}
	}
	return t.look(ctx, noLimit)
}

// readChanges applies patch to the originals of its files, in the work tree of r.
func (t *tracker) readChanges(ctx context.Context, r repository, tree *os.Root, patch []byte) error {
	// The patch may have a .gitattributes, which must not convert anything.
	if err := r.write("info/attributes", noConversions); err != nil {
		return err
	}
	lines, err := r.list(ctx, bytes.NewReader(patch), "apply", "--numstat", "-z")
	if err != nil {
		return err
	}
	for _, line := range lines { // added, removed and path, with tabs between
		fields := strings.SplitN(line, "\t", 3)
		name, ok := strings.CutPrefix(fields[len(fields)-1], t.prefix)
		if !ok {
			return fmt.Errorf("%q is not in the workspace", name)
		}
		if err := t.addOriginal(name); err != nil {
			return err
		}
		if t.changes[name] = (version{}); t.original[name].exists() {
			if err := t.spool.write(tree, t.prefix+name, t.original[name]); err != nil {
				return err
			}
		}
	}
	if err := r.run(ctx, bytes.NewReader(patch), nil, "apply", "--whitespace=nowarn"); err != nil {
		return err
	}
	for name := range t.changes {
		if info, err := tree.Lstat(t.prefix + name); err == nil && !info.IsDir() && !behindSymlink(tree, t.prefix+name) {
			if t.changes[name], err = t.spool.read(tree, t.prefix+name, info, version{}); err != nil {
				return err
			}
		}
	}
	return nil
}

// behindSymlink reports whether one of the folders on the way to name is a symlink.
func behindSymlink(root *os.Root, name string) bool {
	for dir := path.Dir(name); dir != "."; dir = path.Dir(dir) {
		if _, err := root.Readlink(dir); err == nil {
			return true
		}
	}
	return false
}

package isolate

import (
	"context"
	"errors"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"
)

func (t *tracker) hasRepository() bool {
	_, err := t.root.Lstat(".git")
	return err == nil
}

// ensureRepository gives a copy that has no .git a repository, with its files in one commit. No agent has run yet.
func (t *tracker) ensureRepository(ctx context.Context) error {
	if t.hasRepository() {
		return nil
	}
	g := t.git.at(filepath.Join(t.root.Name(), ".git"))
	if err := g.create(""); err != nil {
		return err
	}
	if err := errors.Join(g.write("info/exclude", t.rules), g.commit(ctx, "", map[string]snapshot{"main": t.current})); err != nil {
		return err
	}
	t.heads[""] = t.head("")
	return g.run(ctx, nil, nil, "read-tree", "HEAD")
}

// inherit takes what a copy without a repository needs from one at or above
// the workspace: the patch's prefix and format, the tracked files and the ignore rules.
func (t *tracker) inherit(ctx context.Context) {
	var names []string // that lead from top to the workspace
	var found strings.Builder
	top := t.source
	for ; ; top, names = filepath.Dir(top), slices.Insert(names, 0, filepath.Base(top)) {
		g := t.git.at(filepath.Join(top, ".git"))
		if _, err := os.Lstat(g.dir); err == nil && g.run(ctx, nil, &found, "rev-parse", "--absolute-git-dir", "--git-common-dir") == nil {
			break
		}
		if top == filepath.Dir(top) {
			return
		}
	}
	own, common, _ := strings.Cut(strings.TrimSuffix(found.String(), "\n"), "\n")
	for _, name := range names {
		t.prefix += name + "/" // even in a subfolder, "git apply" takes paths from the top
	}
	t.format = extension(readIn(common, "config"), "objectFormat")
	for _, name := range t.git.readIndex(ctx, own, ".", t.format) {
		if name, ok := strings.CutPrefix(name, t.prefix); ok {
			t.current[name] = version{} // known, so that no rule hides it
		}
	}
	if len(t.current) == 0 { // the folder is no part of that repository, whose rules may ignore all in it
		return
	}
	t.rules = rulesBelow(readIn(common, "info/exclude"), names)
	for i, name := range names {
		t.rules += rulesBelow(readIn(top, ".gitignore"), names[i:])
		top = filepath.Join(top, name)
	}
}

// rulesBelow rewrites a folder's ignore rules for the subfolder that names lead to.
func rulesBelow(rules string, names []string) string {
	var out strings.Builder
	for line := range strings.Lines(strings.TrimPrefix(rules, "\uFEFF")) {
		line = strings.TrimRight(line, "\r\n")
		pattern := strings.TrimPrefix(line, "!")
		if strings.HasPrefix(line, "#") || !strings.Contains(strings.TrimSuffix(pattern, "/"), "/") { // it holds at any depth
			out.WriteString(line + "\n")
			continue
		}
		for _, rest := range patternsBelow(strings.TrimPrefix(pattern, "/"), names) {
			out.WriteString(strings.TrimSuffix(line, pattern) + "/" + rest + "\n")
		}
	}
	return out.String()
}

// patternsBelow returns what is left of pattern once it has matched names, in each way that it can.
func patternsBelow(pattern string, names []string) []string {
	first, rest, _ := strings.Cut(pattern, "/")
	switch {
	case pattern == "":
		return nil
	case len(names) == 0:
		return []string{pattern}
	case first == "**":
		return append(patternsBelow(rest, names), patternsBelow(pattern, names[1:])...)
	}
	if ok, _ := path.Match(strings.ReplaceAll(first, "[!", "[^"), names[0]); ok {
		return patternsBelow(rest, names[1:])
	}
	return nil
}

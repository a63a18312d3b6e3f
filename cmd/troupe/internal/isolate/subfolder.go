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

// inherit takes what a copy without a repository needs from one at or above the workspace:
// the patch's prefix and the ignore rules. It returns the paths that are tracked in the workspace.
func (t *tracker) inherit(ctx context.Context) (tracked []string, err error) {
	var names []string // that lead from top to the workspace
	top, d := t.source, findGitDir(t.source)
	for ; d == nil; d = findGitDir(top) {
		if top == filepath.Dir(top) {
			return nil, nil
		}
		top, names = filepath.Dir(top), slices.Insert(names, 0, filepath.Base(top))
	}
	for _, name := range names {
		t.prefix += name + "/" // even in a subfolder, "git apply" takes paths from the top
	}

	root, err := os.OpenRoot(d.common)
	if err != nil {
		return nil, err
	}
	defer root.Close() //nolint:errcheck // it is only read
	t.format = objectFormat(readIn(root, "config"))
	own, _ := filepath.Rel(d.common, d.own)
	for _, name := range t.git.readIndex(ctx, root, filepath.ToSlash(own)+"/", "./") {
		if name, ok := strings.CutPrefix(name, t.prefix); ok {
			tracked = append(tracked, name)
		}
	}
	if len(tracked) == 0 { // the folder is no part of that repository, whose rules may ignore all in it
		return nil, nil
	}
	t.rules = rulesBelow(readText(filepath.Join(d.common, "info", "exclude")), names)
	for i, name := range names {
		t.rules += rulesBelow(readText(filepath.Join(top, ".gitignore")), names[i:])
		top = filepath.Join(top, name)
	}
	return tracked, nil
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

func (t *tracker) hasRepository() bool {
	_, err := t.root.Lstat(".git")
	return err == nil
}

// ensureRepository gives a copy that has no .git a repository, with its files in one commit. No agent has run yet.
func (t *tracker) ensureRepository(ctx context.Context) error {
	if t.hasRepository() {
		return nil
	}
	r := repository{git: t.git, dir: filepath.Join(t.root.Name(), ".git"), tree: t.git.private}
	if err := r.create(""); err != nil {
		return err
	}
	err := errors.Join(
		r.write("info/exclude", t.rules),
		r.write("info/attributes", noConversions), // the commit has the files unconverted
		r.commit(ctx, t.spool, "", map[string]snapshot{"main": t.current}),
	)
	if err != nil {
		return err
	}
	return r.run(ctx, nil, nil, "read-tree", "HEAD")
}

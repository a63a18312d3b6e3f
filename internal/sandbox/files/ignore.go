package files

import (
	"context"
	"errors"
	"io"
	"io/fs"
	"path/filepath"
	"slices"
	"strings"

	"github.com/troupe/troupe/internal/disk"
	"github.com/troupe/troupe/internal/gitignore"
)

// ignoreFiles are where a folder has its rules. A later file overrides an earlier one.
var ignoreFiles = []struct{ entry, below string }{{".git", "info/exclude"}, {".gitignore", ""}, {".ignore", ""}}

// maxIgnore bounds the bytes of the ignore files that apply to one folder, and so the time of a match.
const maxIgnore = 1 << 20

// An ignore holds the rules that apply to a folder, and the size of their files.
type ignore struct {
	rules gitignore.Rules
	git   int // how many of them are git's. Those of .ignore files follow, since ripgrep lets them win at any depth.
	size  int64
}

// read returns the rules for the folder at path: its own, after those from above unless it is a repository.
// has tells whether the folder has an entry. A file that cannot be read adds no rules, and is reported.
func (ig ignore) read(ctx context.Context, path string, has func(name string) bool) (_ ignore, failed error) {
	if has(".git") {
		ig = ignore{}
	}
	for _, file := range ignoreFiles {
		if !has(file.entry) {
			continue
		}
		text, err := readText(ctx, filepath.Join(path, file.entry, file.below), maxIgnore-ig.size)
		if err != nil && file.below == "" && !errors.Is(err, fs.ErrNotExist) { // a worktree's .git is a file
			failed = err
		}
		added := gitignore.Rules(nil).With(withSlash(path), text)
		if ig.size += int64(len(text)); file.entry == ".ignore" {
			ig.rules = slices.Concat(ig.rules, added)
		} else {
			ig.rules, ig.git = slices.Concat(ig.rules[:ig.git], added, ig.rules[ig.git:]), ig.git+len(added)
		}
	}
	return ig, failed
}

// readText returns the text of a file. Like git, it follows no symbolic link.
func readText(ctx context.Context, path string, limit int64) (string, error) {
	o, err := openOriginal(path)
	if err != nil {
		return "", err
	}
	defer o.close()
	var text strings.Builder
	err = stream(ctx, o.file, o.info.Size(), limit, func(r io.Reader) error {
		_, err := io.Copy(&text, decoded(r))
		return err
	})
	if err != nil {
		return "", err
	}
	return text.String(), nil
}

// matches reports whether an entry of the folder dir is ignored.
func (ig ignore) matches(dir, name string, isFolder bool) bool {
	return ig.rules.Match(withSlash(dir), name, isFolder)
}

func withSlash(dir string) string { return strings.TrimSuffix(filepath.ToSlash(dir), "/") + "/" }

// inherited returns the rules that the folder at path gets from those above it, and whether they ignore it.
// Rules come from as far up as its repository or else the workspace, and only from readable folders.
func inherited(ctx context.Context, path, workspace string, readable pathSet) (ig ignore, ignored bool) {
	var chain []string // path, and the folders above it
	top := 0
	for dir := path; readable.contains(dir) && !slices.Contains(chain, dir); dir = filepath.Dir(dir) {
		chain = append(chain, dir)
		repository := exists(dir, ".git")
		if repository || dir == workspace {
			top = len(chain) - 1
		}
		if repository {
			break
		}
	}
	for i := top; i > 0; i-- {
		ig, _ = ig.read(ctx, chain[i], func(name string) bool { return exists(chain[i], name) })
		if ig.matches(chain[i], filepath.Base(chain[i-1]), true) {
			if ig = (ignore{}); !disk.Within(workspace, chain[i-1]) { // an ignored workspace still has its own rules
				return ig, true
			}
		}
	}
	return ig, false
}

func exists(dir, name string) bool {
	e, err := openEntry(filepath.Join(dir, name), nil)
	if err != nil {
		return false
	}
	defer e.close()
	_, err = e.dir.Lstat(name)
	return err == nil
}

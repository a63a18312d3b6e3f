package isolate

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"maps"
	"os"
	"path"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"github.com/troupe/troupe/internal/disk"
)

const (
	maxPath     = 4096
	maxMetadata = 256 << 20 // of an index, or of all the ignore rules
)

// A listing is the files and symlinks in a copy, and what git would make of them.
type listing struct {
	files            map[string]fs.FileInfo
	repositories     []string // their work trees: "" for the top, and otherwise ending in a slash
	ignored, tracked map[string]bool
}

// gitName matches the names that git takes for its own folder on some system, and refuses in a patch.
var gitName = regexp.MustCompile(`(?i)(^|\\)(\.git|git~1)[. ]*($|[:\\])`)

func (t *tracker) list(ctx context.Context) (*listing, error) {
	l := &listing{files: map[string]fs.FileInfo{}, ignored: map[string]bool{}, tracked: map[string]bool{}}
	top, err := os.Lstat(t.root.Name())
	if err != nil {
		return nil, err
	}
	if top.Mode()&0o500 != 0o500 { // the Root cannot do this, since it must search the folder first
		_ = os.Chmod(t.root.Name(), top.Mode()|0o500)
	}
	if err := t.walk(ctx, l, "", top); err != nil {
		return nil, err
	}
	if err := t.findIgnored(ctx, l, "", t.rules); err != nil {
		return nil, err
	}
	// Sorted, a submodule comes after the repository that tracks it.
	l.repositories = slices.DeleteFunc(slices.Sorted(slices.Values(l.repositories)), func(tree string) bool {
		if l.ignored[tree+".git"] {
			if !l.tracked[path.Clean(tree)] {
				return true
			}
			if err == nil {
				err = t.findIgnored(ctx, l, tree, "") // a submodule in an ignored folder
			}
		}
		for _, name := range t.git.readIndex(ctx, t.root, tree+".git/", tree+".git/") {
			l.tracked[tree+name] = true
		}
		return false
	})
	return l, cmp.Or(err, ctx.Err())
}

func (t *tracker) walk(ctx context.Context, l *listing, prefix string, info fs.FileInfo) error {
	if len(prefix) > maxPath {
		return fmt.Errorf("the path %.80q... is over %d bytes long", prefix, maxPath)
	}
	dir, err := openEntry(t.root, path.Clean(prefix), info)
	if err != nil {
		return err
	}
	entries, err := dir.Readdir(-1)
	if err = errors.Join(err, dir.Close(), ctx.Err()); err != nil {
		return err
	}
	for _, entry := range entries {
		switch name := prefix + entry.Name(); {
		case entry.Name() == ".git":
			l.repositories = append(l.repositories, prefix)
		case gitName.MatchString(entry.Name()) || t.exclude[filepath.Join(t.source, name)]:
		case entry.IsDir():
			if err := t.walk(ctx, l, name+"/", entry); err != nil && !disk.Missing(err) {
				return err
			}
		case entry.Mode().IsRegular() || entry.Mode()&fs.ModeSymlink != 0 && !strings.EqualFold(entry.Name(), ".gitmodules"):
			l.files[name] = entry
		}
	}
	return nil
}

// findIgnored decides what is ignored in the work tree top, whose rules that are in no .gitignore are exclude.
// It asks git, in a work tree that has nothing but copies of the .gitignore files.
func (t *tracker) findIgnored(ctx context.Context, l *listing, top, exclude string) error {
	maps.DeleteFunc(l.ignored, func(name string, _ bool) bool { return strings.HasPrefix(name, top) })
	rules := map[string]string{} // by folder
	var names strings.Builder
	for _, tree := range l.repositories {
		if tree, ok := strings.CutPrefix(tree, top); ok && tree != "" {
			rules[tree] = "!*\n" // the rules of a repository do not reach into another
			names.WriteString("./" + tree + ".git\x00")
		}
	}
	size := int64(0)
	for name, info := range l.files {
		name, ok := strings.CutPrefix(name, top)
		if !ok {
			continue
		}
		names.WriteString("./" + name + "\x00") // or a name that starts with a colon would be a pattern
		if dir, base := path.Split(name); base == ".gitignore" && info.Mode().IsRegular() {
			if size += info.Size(); size > maxMetadata {
				return fmt.Errorf("with %q, the ignore rules hold over %d MiB", top+name, maxMetadata>>20)
			}
			rules[dir] += strings.TrimPrefix(readIn(t.root, top+name), "\uFEFF")
		}
	}
	if len(rules) == 0 && exclude == "" {
		return nil
	}
	return t.git.withRepository("", func(r repository) error {
		if err := r.write("info/exclude", exclude); err != nil {
			return err
		}
		for dir, text := range rules {
			dir = filepath.Join(r.tree, dir)
			if err := os.MkdirAll(dir, 0o700); err != nil {
				return err
			}
			if err := os.WriteFile(filepath.Join(dir, ".gitignore"), []byte(text), 0o600); err != nil {
				return err
			}
		}
		ignored, err := r.list(ctx, strings.NewReader(names.String()), "check-ignore", "--no-index", "--stdin", "-z")
		for _, name := range ignored {
			l.ignored[top+strings.TrimPrefix(name, "./")] = true
		}
		if exitedWith(err, 1) { // none is ignored
			return nil
		}
		return err
	})
}

// readIn returns the content of a regular file in root, or "".
func readIn(root *os.Root, name string) string {
	info, err := root.Lstat(name)
	if err != nil || !info.Mode().IsRegular() || info.Size() > maxMetadata {
		return ""
	}
	file, err := openEntry(root, name, info)
	if err != nil {
		return ""
	}
	defer file.Close() //nolint:errcheck // it is only read
	text, _ := io.ReadAll(io.LimitReader(file, info.Size()))
	return string(text)
}

// readIndex returns the paths that a repository in root tracks, from a copy of its index. It returns none if that
// is damaged, which loses only the new files that were added against the ignore rules. Own and common end in slashes.
func (g git) readIndex(ctx context.Context, root *os.Root, own, common string) (paths []string) {
	index := readIn(root, own+"index")
	if index == "" {
		return nil
	}
	config := "\tsparseCheckout = true\n\tsparseCheckoutCone = true\n[index]\n\tsparse = true\n"
	config += objectFormat(readIn(root, common+"config"))
	_ = g.withRepository(config, func(r repository) (err error) {
		_ = r.write("index", index)
		if dir, err := root.Open(own + "."); err == nil {
			names, _ := dir.Readdirnames(-1)
			for _, name := range names {
				if strings.HasPrefix(name, "sharedindex.") { // the rest of a split index
					_ = r.write(name, readIn(root, own+name))
				}
			}
			_ = dir.Close()
		}
		// A sparse index needs --sparse, which git knows since 2.35.
		if paths, err = r.list(ctx, nil, "ls-files", "-z", "--sparse"); err != nil {
			paths, _ = r.list(ctx, nil, "ls-files", "-z")
		}
		return nil
	})
	return paths
}

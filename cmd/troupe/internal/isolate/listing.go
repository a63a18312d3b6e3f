package isolate

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"github.com/troupe/troupe/internal/disk"
	"github.com/troupe/troupe/internal/gitignore"
)

const (
	maxPath  = 4096
	maxRules = 8 << 20 // bytes in all of a copy's .gitignore files
)

// A listing is the files and symlinks in a copy, and what git would make of them. A folder's path is "" or ends in a slash.
type listing struct {
	files            map[string]fs.FileInfo
	ignored, tracked map[string]bool
	heads            map[string]string // each repository's commit, by its folder
	rulesSize        int
}

// gitName matches the names that git takes for its own folder on some system, and refuses in a patch.
var gitName = regexp.MustCompile(`(?i)(^|\\)(\.git|git~1)[. ]*($|[:\\])`)

func (t *tracker) list(ctx context.Context) (*listing, error) {
	l := &listing{files: map[string]fs.FileInfo{}, ignored: map[string]bool{}, tracked: map[string]bool{}, heads: map[string]string{}}
	_ = os.Chmod(t.root.Name(), 0o755) // an agent may have removed its permissions, which a Root cannot restore on its own folder
	top, err := t.root.Stat(".")
	if err != nil {
		return nil, err
	}
	return l, t.walk(ctx, l, "", top, gitignore.Rules{}.With("", t.rules))
}

// walk adds the folder dir to l. Rules are those from above it.
func (t *tracker) walk(ctx context.Context, l *listing, dir string, info fs.FileInfo, rules gitignore.Rules) error {
	if len(dir) > maxPath {
		return fmt.Errorf("the path %.80q... is over %d bytes long", dir, maxPath)
	}
	folder, err := openEntry(t.root, path.Clean(dir), info)
	if err != nil {
		return err
	}
	entries, err := folder.Readdir(-1)
	if err = errors.Join(err, folder.Close(), ctx.Err()); err != nil {
		return err
	}
	has := func(name string) bool {
		return slices.ContainsFunc(entries, func(entry fs.FileInfo) bool { return entry.Name() == name })
	}

	if has(".git") && (!l.ignored[dir] || l.tracked[path.Clean(dir)]) { // a submodule counts even in an ignored folder
		l.heads[dir], l.ignored[dir] = t.head(dir), false
		for _, name := range t.git.readIndex(ctx, t.root.Name(), dir+".git", readIn(t.root.Name(), dir+".git/config")) {
			l.tracked[dir+name] = true
		}
		if dir != "" {
			rules = nil // those of one repository do not reach into another
		}
	}
	if has(".gitignore") && !l.ignored[dir] {
		text := readIn(t.root.Name(), dir+".gitignore")
		if l.rulesSize += len(text); l.rulesSize > maxRules {
			return fmt.Errorf("with %q, the ignore rules hold over %d MiB", dir+".gitignore", maxRules>>20)
		}
		rules = rules.With(dir, text)
	}

	for _, entry := range entries {
		name, ignored := dir+entry.Name(), l.ignored[dir] || rules.Match(dir, entry.Name(), entry.IsDir())
		switch {
		case gitName.MatchString(entry.Name()) || t.exclude[filepath.Join(t.source, name)]:
		case entry.IsDir():
			l.ignored[name+"/"] = ignored
			if err := t.walk(ctx, l, name+"/", entry, rules); err != nil && !disk.Missing(err) {
				return err
			}
		case entry.Mode().IsRegular() || entry.Mode()&fs.ModeSymlink != 0 && !strings.EqualFold(entry.Name(), ".gitmodules"):
			l.files[name], l.ignored[name] = entry, ignored
		}
	}
	return ctx.Err()
}

// readIndex returns the paths that the repository dir in root tracks, from a copy of its index. It
// returns none if that is damaged, which loses only the new files that were added against the ignore rules.
func (g git) readIndex(ctx context.Context, root, dir, config string) (paths []string) {
	const sparse = "\tsparseCheckout = true\n\tsparseCheckoutCone = true\n[index]\n\tsparse = true\n"
	entries, _ := os.ReadDir(filepath.Join(root, dir))
	_ = g.inScratch(sparse+extension(config, "objectFormat"), func(g git, _ *os.Root) (err error) {
		for _, entry := range entries {
			if name := entry.Name(); name == "index" || strings.HasPrefix(name, "sharedindex.") { // an index may be split
				_ = g.write(name, readIn(root, dir+"/"+name))
			}
		}
		// A sparse index needs --sparse, which git knows since 2.35.
		if paths, err = g.list(ctx, nil, "ls-files", "-z", "--sparse"); err != nil {
			paths, _ = g.list(ctx, nil, "ls-files", "-z")
		}
		return nil
	})
	return paths
}

// head returns the commit that the repository in the folder dir has checked out, or "".
func (t *tracker) head(dir string) string {
	read := func(name string) string { return strings.TrimSpace(readIn(t.root.Name(), dir+".git/"+name)) }
	ref, symbolic := strings.CutPrefix(read("HEAD"), "ref: ")
	if !symbolic {
		return ref
	}
	if commit := read(ref); commit != "" {
		return commit
	}
	if before, _, packed := strings.Cut(read("packed-refs")+"\n", " "+ref+"\n"); packed {
		return before[strings.LastIndexByte(before, '\n')+1:]
	}
	return read("reftable/tables.list") // which changes with any reference
}

// commitEntry matches a commit in the log of a reference, and captures the commits before and after it.
var commitEntry = regexp.MustCompile(`(?m)^(\w+) (\w+) [^\t\n]*\t(?:commit|am)\b`)

// descends reports whether head is base, or was reached from it only by making commits in the copy.
func (t *tracker) descends(dir, head, base string) bool {
	for _, entry := range slices.Backward(commitEntry.FindAllStringSubmatch(readIn(t.root.Name(), dir+".git/logs/HEAD"), -1)) {
		if head != base && head == entry[2] {
			head = entry[1]
		}
	}
	return head == base
}

package gitguard

import (
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"github.com/troupe/troupe/internal/disk"
)

// A Repository is the one that a working directory belongs to. The zero value means that there is none.
type Repository struct {
	// Top is the top of the work tree: the working directory, or a folder above it.
	Top string
	// GitDir has the work tree's index, and CommonDir the history. They differ in a linked worktree.
	GitDir, CommonDir string
}

// Find returns the repository of dir, which has no symlinks. What an agent can
// write in dir cannot make it another: the repository must itself say that dir is its own.
func Find(dir string) Repository {
	for top := dir; top != filepath.Dir(top); top = filepath.Dir(top) {
		if _, err := os.Lstat(filepath.Join(top, ".git")); err != nil {
			continue
		}
		r := At(top)
		if r.GitDir != filepath.Join(top, ".git") && disk.Within(r.GitDir, top) { // an agent could have written all of it
			break
		}
		if r.Top == "" || top != dir && !r.tracks(dir) || r.GitDir != filepath.Join(dir, ".git") && r.hasCredentials() {
			break
		}
		return r
	}
	return Repository{}
}

// At returns the repository that the .git in top is, or names. As with [Find], it must say that top is its own.
func At(top string) Repository {
	entry := filepath.Join(top, ".git")
	if info, err := os.Lstat(entry); err == nil && info.IsDir() {
		return Repository{top, entry, entry}
	}
	return follow(entry)
}

// follow returns the repository that a .git file names, if that points back, as a linked worktree's or a submodule's does.
func follow(entry string) Repository {
	top := filepath.Dir(entry)
	dir := disk.Resolve(absolute(top, pointer(readSmall(os.OpenFile, entry))))
	if worktrees := filepath.Dir(dir); filepath.Base(worktrees) == "worktrees" && !disk.Within(dir, top) {
		common := filepath.Dir(worktrees) // not what "commondir" says, since the agent can write there
		back := absolute(dir, pointer(readSmall(os.OpenFile, filepath.Join(dir, "gitdir"))))
		if disk.Resolve(back) == entry && readSmall(os.OpenFile, filepath.Join(common, "HEAD")) != nil {
			return Repository{top, dir, common}
		}
	}
	// A sparse checkout moves core.worktree to the second file.
	settings, _ := parseConfig(slices.Concat(readSmall(os.OpenFile, filepath.Join(dir, "config")), readSmall(os.OpenFile, filepath.Join(dir, "config.worktree"))))
	if slices.ContainsFunc(settings, func(s setting) bool { return s.key == "core.worktree" && disk.Resolve(absolute(dir, s.value)) == top }) {
		return Repository{top, dir, dir}
	}
	return Repository{}
}

// pointer returns the path in a .git, gitdir or commondir file.
func pointer(content []byte) string {
	return filepath.FromSlash(strings.TrimRight(strings.TrimPrefix(string(content), "gitdir: "), "\r\n"))
}

// tracks tells a part of a project from a folder that only lies in one, as tenants' folders may in a server's checkout.
// A repository of the user's home holds that user's settings, and is no project.
func (r Repository) tracks(dir string) bool {
	if home, err := os.UserHomeDir(); err == nil && disk.Within(disk.Resolve(home), r.Top) {
		return false
	}
	files, _ := git(nil, "-C", r.Top, "--literal-pathspecs", "ls-files", "--", dir)
	return files != ""
}

var credentials = regexp.MustCompile(`(?i)https?://[^/\s]*@|extraheader|(password|pass|token)\s*=`)

// hasCredentials reports whether the settings, without which git does not work, have a password, as a CI system's may.
func (r Repository) hasCredentials() bool {
	return credentials.Match(readSmall(os.OpenFile, filepath.Join(r.CommonDir, "config")))
}

// ForCommits returns the folders that a commit writes to.
func (r Repository) ForCommits() []string {
	return append(unlinked(r.CommonDir, "objects", "refs", "reftable", "logs"), r.GitDir)
}

// Fixed returns the files and folders that can be read-only while commits work.
func (r Repository) Fixed() []string {
	fixed := unlinked(r.GitDir, "config", "config.worktree", "hooks", "commondir", "gitdir")
	if r.GitDir != filepath.Join(r.Top, ".git") {
		fixed = append(fixed, unlinked(r.Top, ".git")...)
	}
	return fixed
}

// Above returns the files of those names in the folders above dir, up to the top, the outermost first.
func (r Repository) Above(dir string, names ...string) (paths []string) {
	for r.Top != "" && dir != r.Top {
		dir = filepath.Dir(dir)
		paths = append(unlinked(dir, names...), paths...)
	}
	return paths
}

// unlinked returns the paths of those names that exist in dir, and are not symlinks.
func unlinked(dir string, names ...string) (paths []string) {
	for _, name := range names {
		path := filepath.Join(dir, name)
		if info, err := os.Lstat(path); err == nil && (info.IsDir() || info.Mode().IsRegular()) {
			paths = append(paths, path)
		}
	}
	return paths
}

// maxContent is the most that is read of a file. A longer one counts as empty.
const maxContent = 64 << 20

// readSmall returns nil for anything but a regular file of at most maxContent.
func readSmall(open disk.Opener, name string) []byte {
	if content := disk.ReadRegular(open, name, maxContent+1); len(content) <= maxContent {
		return content
	}
	return nil
}

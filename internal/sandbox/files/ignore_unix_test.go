//go:build unix

package files_test

import (
	"fmt"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/troupe/troupe/internal/must"
	"github.com/troupe/troupe/internal/sandbox/files"
)

// found returns the paths that glob lists, sorted and without its notes.
func (s *session) found(pattern, path string) []string {
	lines := slices.Sorted(strings.SplitSeq(s.glob(pattern, path), "\n"))
	return slices.DeleteFunc(lines, func(line string) bool { return line[0] == '(' })
}

func (s *session) mustFind(pattern, path string, want ...string) {
	s.t.Helper()
	must.Equal(s.t, strings.Join(s.found(pattern, path), "\n"), strings.Join(want, "\n"))
}

func TestIgnoredFilesAreSearchedOnlyWhenAskedFor(t *testing.T) {
	s := newSession(t)
	put(s.dir, ".gitignore", "node_modules/\ndist\n")
	put(s.dir, "node_modules/p/dist/a.js", strings.Repeat("needle\n", 300))
	put(s.dir, "src/b.js", "needle")
	must.Equal(t, s.grep("needle", "", ""), "src/b.js\nLine 1: needle\n(Ignored files and folders: 1. Set no_ignore to search them.)")
	s.mustFind("*.js", "", "src/b.js")

	s.mustFind("node_modules/**", "", "node_modules/p/dist/a.js")
	for _, path := range []string{"node_modules", "node_modules/p", "node_modules/p/dist/a.js"} {
		must.Contain(t, s.grep("needle", path, ""), "a.js\nLine 1: needle")
	}
	must.Contain(t, text(s.Grep(t.Context(), "root", files.GrepArgs{Pattern: "needle", NoIgnore: true})), "a.js\nLine 1: needle")
	must.Contain(t, text(s.Glob(t.Context(), "root", files.GlobArgs{Pattern: "*.js", NoIgnore: true})), "a.js", "b.js")
}

func TestIgnoreRulesAgreeWithGit(t *testing.T) {
	s := newSession(t)
	git := func(args ...string) string {
		cmd := exec.Command("git", append([]string{"-C", s.dir}, args...)...)
		cmd.Env = []string{"GIT_CONFIG_NOSYSTEM=1"}
		return string(must.Get(cmd.Output()))
	}
	git("init")
	put(s.dir, ".git/info/exclude", "local\n")
	put(s.dir, "sub/.gitignore", "!keep.log\n/own\n")
	for _, dir := range []string{"", "sub", "sub/deep", "other"} {
		for _, name := range []string{"a.log", "keep.log", "b.c", "own", "local", "out/x", "#c", "!d", "e ", "{a,b}", "a", "[x]", "é"} {
			put(s.dir, filepath.Join(dir, name), "")
		}
	}
	for _, rules := range []string{
		"", "*.log", "/*.log", "*.log\n!/keep.log", "out/", "a/", "/out", "sub/out", "sub/*.c", "**/deep/a", "sub/**/a", "sub/**\n!sub/a",
		"other\n!other/a", "*\n!*/\n!*.c", "#c", `\#c`, `\!d`, `e\ `, "a  ", " a", "{a,b}", "[a-b].*", "[!a].*", `\[x]`, "[x", "?.c", "é",
		"[[:lower:]].c", "[![:digit:]a].*", "!local", "/", "!", `a\`, "**/out/", "**/out/**", "sub/**/", "o**t", "\uFEFFa\r\nout/\r\n",
	} {
		t.Run(fmt.Sprintf("%q", rules), func(t *testing.T) {
			s := sessionIn(t, s.dir)
			put(s.dir, ".gitignore", rules)
			for _, path := range []string{".", "sub"} {
				listed := git("ls-files", "-z", "--others", "--exclude-standard", path)
				s.mustFind("*", path, slices.Sorted(strings.SplitSeq(strings.TrimSuffix(listed, "\x00"), "\x00"))...)
			}
		})
	}
}

func TestDotIgnoreOverridesADeeperGitignore(t *testing.T) { // as in ripgrep
	s := newSession(t)
	put(s.dir, ".ignore", "!a.c\nb.c")
	put(s.dir, "sub/.gitignore", "a.c\n!b.c")
	put(s.dir, "sub/a.c", "")
	put(s.dir, "sub/b.c", "")
	s.mustFind("*.c", "", "sub/a.c")
	s.mustFind("*.c", "sub", "sub/a.c")
}

func TestIgnoredWorkspaceKeepsItsOwnRules(t *testing.T) {
	above := tempDir(t)
	s := sessionIn(t, filepath.Join(above, "projects", "workspace"))
	s.readable = []string{above}
	put(above, ".git/HEAD", "")
	put(s.dir, ".gitignore", "node_modules")
	put(s.dir, "src/node_modules/a.js", "")
	put(s.dir, "src/b.js", "")
	for _, rules := range []string{"*", "workspace/"} {
		put(above, ".gitignore", rules)
		s.mustFind("*.js", "", "src/b.js")
		s.mustFind("*.js", "src", "src/b.js")
	}
}

func TestWhichIgnoreFilesApply(t *testing.T) {
	above := tempDir(t)
	s := sessionIn(t, filepath.Join(above, "workspace"))
	put(above, ".gitignore", "a.c")
	put(s.dir, ".gitignore", "b.c\nc.c")
	put(s.dir, ".ignore", "\xff\xfe!\x00c\x00.\x00c\x00") // UTF-16
	put(s.dir, "nested/.git", "gitdir: elsewhere")
	for _, name := range []string{"a.c", "b.c", "c.c", "nested/b.c"} {
		put(s.dir, name, "")
	}
	s.readable = []string{above}
	s.mustFind("*.c", "", "a.c", "c.c", "nested/b.c") // the folder above is no repository
	put(above, ".git/HEAD", "")
	s.mustFind("*.c", "", "c.c", "nested/b.c")
	s.readable = nil
	s.mustFind("*.c", "", "a.c", "c.c", "nested/b.c")

	link(t, filepath.Join(above, ".gitignore"), filepath.Dir(put(s.dir, "linked/a.c", "")), ".gitignore")
	must.Equal(t, s.glob("*.c", "linked"), "linked/a.c\n(Files and folders that could not be read: 1.)")
	put(s.dir, "nested/.gitignore", "b.c"+strings.Repeat("\n", 1<<20))
	must.Equal(t, s.glob("*.c", "nested"), "nested/b.c\n(Files and folders that could not be read: 1.)")
}

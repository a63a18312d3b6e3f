package files_test

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/troupe/troupe/internal/must"
	"github.com/troupe/troupe/internal/sandbox/files"
)

func (s *session) glob(pattern, path string) string {
	return filepath.ToSlash(text(s.Glob(s.t.Context(), "root", files.GlobArgs{Pattern: pattern, Path: path})))
}

func (s *session) grep(pattern, path, include string) string {
	return filepath.ToSlash(text(s.Grep(s.t.Context(), "root", files.GrepArgs{Pattern: pattern, Path: path, Include: include})))
}

func set[T any](t *testing.T, limit *T, value T) {
	before := *limit
	*limit = value
	t.Cleanup(func() { *limit = before })
}

func TestGlob(t *testing.T) {
	s := newSession(t)
	for _, name := range []string{"a.go", "b.js", ".hidden/c.go", "src/d.go", "src/deep/e.go", ".git/f.go"} {
		put(s.dir, name, "")
	}
	for _, c := range []struct{ pattern, path, want string }{
		{"*.go", "", ".hidden/c.go a.go src/d.go src/deep/e.go"},
		{"./*.{go,js}", "", "a.go b.js"},
		{"src/*.go", "", "src/d.go"},
		{"src/**/*.go", "", "src/d.go src/deep/e.go"},
		{"deep/*", "src", "src/deep/e.go"},
		{filepath.ToSlash(s.dir) + "/*.js", "src", "b.js"},
		{"*", ".git", ".git/f.go"},
	} {
		must.Equal(t, strings.Join(slices.Sorted(strings.FieldsSeq(s.glob(c.pattern, c.path))), " "), c.want)
	}
	must.Equal(t, s.glob("*.rs", ""), "No files found")
	must.Contain(t, s.glob("*", "missing"), "error", "not found")
}

func TestGlobKeepsTheNewest(t *testing.T) {
	s := newSession(t)
	for i := range 250 {
		must.OK(t, os.Chtimes(put(s.dir, fmt.Sprint(i), ""), time.Time{}, time.Unix(int64(1e9+10*i), 0)))
	}
	lines := strings.Split(s.glob("*", ""), "\n")
	must.Equal(t, lines[0]+" "+lines[99], "249 150")
	must.Contain(t, lines[100], "newest 100 of 250")
	must.NotContain(t, s.glob("??", ""), "newest")
}

func TestGrep(t *testing.T) {
	s := newSession(t)
	put(s.dir, "a.go", "one\ntwo\n\nTwo\n")
	put(s.dir, "src/b.js", "two")
	put(s.dir, ".git/c", "two")
	put(s.dir, "binary", "two\n\x00")
	must.Equal(t, s.grep("(?i)two", "", ""), "a.go\nLine 2: two\nLine 4: Two\n\nsrc/b.js\nLine 1: two")
	for _, c := range [][2]string{{"", "*.{js,ts}"}, {"", "src/*"}, {"src", ""}, {"src/b.js", ""}} {
		must.Equal(t, s.grep("two", c[0], c[1]), "src/b.js\nLine 1: two")
	}
	must.Equal(t, s.grep("^$", "", ""), "a.go\nLine 3: ")
	must.Equal(t, s.grep("three", "", ""), "No matches found")
	must.Contain(t, s.grep("two", "binary", ""), "error", "binary file")
	must.Contain(t, s.write("a.go", "x"), "have not read it")

	for _, saved := range []string{"a\nb\n", "a\nb", "\uFEFFa\r\nb\r\n", "\xff\xfea\x00\r\x00\n\x00b\x00"} {
		must.Equal(t, s.grep("^[ab]$", put(s.dir, "saved", saved), ""), "saved\nLine 1: a\nLine 2: b")
	}
}

func TestGrepSaysWhatItCut(t *testing.T) {
	s := newSession(t)
	must.NotContain(t, s.grep("x", put(s.dir, "f", strings.Repeat("x\n", 250)), ""), "Stopped")
	must.Contain(t, s.grep("x", put(s.dir, "f", strings.Repeat("x\n", 251)), ""), "Line 250: x\n(Stopped early: there are more matches")

	wide := strings.Repeat("é", 400)
	got := s.grep("needle", put(s.dir, "f", strings.Repeat(wide+"needle"+wide+"\n", 200)), "")
	must.Contain(t, got, "éneedleé", "line truncated", "Stopped early")
	must.True(t, len(got) < 52<<10, "%d bytes are about 50 KiB", len(got))

	put(s.dir, "f", strings.Repeat("x", 1<<20)+"needle\nneedle")
	must.Equal(t, s.grep("^needle", "", ""), "f\nLine 2: needle\n(Lines of which only the first 1 MiB was searched: 1.)")
}

func TestBadPatterns(t *testing.T) {
	s := newSession(t)
	for pattern, want := range map[string]string{
		" ": "blank", "[a": "not a valid glob", "{a,b": "not a valid glob", "!*.go": "negated", strings.Repeat("{a,b}", 40): "combinations",
	} {
		must.Contain(t, s.glob(pattern, ""), "error: pattern", want)
		must.Contain(t, s.grep("x", "", pattern), "error: include", want)
	}
	must.Contain(t, s.grep("x", "", "*.js,*.ts"), "one glob")
	must.Contain(t, s.grep("(?=x)", "", ""), "error", "RE2")
	must.Contain(t, s.grep("", "", ""), "error: pattern")
}

func TestSearchEnds(t *testing.T) {
	s := newSession(t)
	put(s.dir, "a", "x")
	put(s.dir, "b/c", strings.Repeat("y", 1<<19))
	ctx, cancel := context.WithCancel(t.Context())
	cancel()
	_, err := s.Glob(ctx, "root", files.GlobArgs{Pattern: "*"})
	must.Is(t, err, context.Canceled)

	set(t, files.MaxEntries, 3)
	must.NotContain(t, s.glob("*", ""), "Stopped")
	set(t, files.MaxEntries, 1)
	must.Contain(t, s.glob("*", ""), "a\n(Stopped early: there are too many files")

	set(t, files.MaxSearchTime, 50*time.Millisecond)
	must.Contain(t, s.grep(strings.Repeat(".{1000}", 20)+"z", "b", ""), "ran out of time")
}

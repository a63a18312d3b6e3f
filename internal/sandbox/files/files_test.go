package files_test

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"sync"
	"testing"
	"unicode/utf8"

	"github.com/troupe/troupe/internal/must"
	"github.com/troupe/troupe/internal/sandbox/files"
)

// A session has a workspace that it may write to. A test may change its paths between calls.
type session struct {
	*files.Files
	t                  *testing.T
	dir                string
	readable, writable []string
}

func tempDir(t *testing.T) string { return must.Get(filepath.EvalSymlinks(t.TempDir())) }

func newSession(t *testing.T) *session { return sessionIn(t, tempDir(t)) }

func sessionIn(t *testing.T, dir string) *session {
	s := &session{t: t, dir: dir, writable: []string{dir}}
	s.Files = files.New(files.Access{Dir: dir, Paths: func() ([]string, []string, error) { return s.readable, s.writable, nil }})
	return s
}

// text is what the model gets.
func text(result string, err error) string {
	if err != nil {
		return "error: " + err.Error()
	}
	return result
}

func (s *session) read(path string) string { return s.lines(path, 0, 0) }

func (s *session) lines(path string, offset, limit int) string {
	return text(s.Read(s.t.Context(), "root", files.ReadArgs{FilePath: path, Offset: offset, Limit: limit}))
}

func (s *session) write(path, content string) string {
	return text(s.Write(s.t.Context(), "root", files.WriteArgs{FilePath: path, Content: content}))
}

func (s *session) edit(path, from, to string) string {
	return text(s.Edit(s.t.Context(), "root", files.EditArgs{FilePath: path, OldString: from, NewString: to}))
}

func (s *session) editAll(path, from, to string) string {
	return text(s.Edit(s.t.Context(), "root", files.EditArgs{FilePath: path, OldString: from, NewString: to, ReplaceAll: true}))
}

// put makes a file without the tools.
func put(dir, name, content string) string {
	path := filepath.Join(dir, name)
	must.Get(0, os.MkdirAll(filepath.Dir(path), 0o755))
	return must.Get(path, os.WriteFile(path, []byte(content), 0o644))
}

func content(path string) string { return string(must.Get(os.ReadFile(path))) }

func TestRead(t *testing.T) {
	const both = "1: a\n2: b\n\n(End of file - total 2 lines)"
	wide := strings.Repeat("😀", 2000)
	for name, c := range map[string]struct {
		content       string
		offset, limit int
		want          string
	}{
		"plain":            {content: "a\nb\n", want: both},
		"no final newline": {content: "a\nb", want: both},
		"BOM and CRLF":     {content: "\uFEFFa\r\nb\r\n", want: both},
		"empty":            {want: "(End of file - total 0 lines)"},
		"empty line":       {content: "\n", want: "1: \n\n(End of file - total 1 lines)"},
		"window":           {"a\nb\nc\n", 2, 1, "2: b\n\n(Showing lines 2-2 of 3. Use offset=3 to continue.)"},
		"longest line":     {content: wide + "\r\n", want: "1: " + wide + "\n\n(End of file - total 1 lines)"},
		"longer line":      {content: strings.Repeat(wide, 9) + "\nb", want: "1: " + wide + "... (line truncated to 2000 chars)\n2: b\n\n(End of file - total 2 lines)"},
	} {
		t.Run(name, func(t *testing.T) {
			s := newSession(t)
			path := put(s.dir, "f", c.content)
			must.Equal(t, s.lines("f", c.offset, c.limit), "<path>"+path+"</path>\n<type>file</type>\n<content>\n"+c.want+"\n</content>")
		})
	}
}

func TestReadLimits(t *testing.T) {
	s := newSession(t)
	must.Contain(t, s.read(put(s.dir, "many", strings.Repeat("x\n", 2001))), "(Showing lines 1-2000 of 2001. Use offset=2001 to continue.)")
	must.Contain(t, s.read(put(s.dir, "wide", strings.Repeat(strings.Repeat("x", 1023)+"\n", 60))), "(Output capped. Showing lines 1-50. Use offset=51 to continue.)")
}

func TestMistakesAreExplained(t *testing.T) {
	s := newSession(t)
	s.read(put(s.dir, "f", "a a\n"))
	s.read(put(s.dir, "late-nul", strings.Repeat("a", 9000)+"b\x00"))
	for _, c := range [][2]string{
		{s.read(" "), "file_path must not be empty"},
		{s.read(strings.Repeat("a/", 3000)), "longer than 4096"},
		{s.read("a\x00b"), "cannot read"},
		{s.read("missing"), `missing": not found`},
		{s.read("missing/f"), `f": not found`},
		{s.read("f/below"), "not a directory"},
		{s.read("."), "not a regular file"},
		{s.read(put(s.dir, "binary", "a\x00")), "binary file"},
		{s.read(put(s.dir, "latin1", "caf\xe9\n")), "not valid UTF-8"},
		{s.read(put(s.dir, "cut", "caf\xc3")), "not valid UTF-8"},
		{s.lines("f", 2, 0), "offset 2 is out of range: the file has 1 lines"},
		{s.lines("f", -1, 0), "offset must be"},
		{s.lines("f", 0, 2001), "limit must be from 1 to 2000"},
		{s.write(".", "x"), "not a regular file"},
		{s.write("f/below", "x"), "not a directory"},
		{s.edit("missing", "a", "b"), "not found"},
		{s.edit("late-nul", "b", "c"), "binary file"},
		{s.edit("f", "", "b"), "old_string must not be empty"},
		{s.edit("f", "a", "a"), "must differ"},
		{s.edit("f", "z", "b"), "old_string was not found"},
		{s.edit("f", "a", "b"), "matched 2 times"},
	} {
		must.Contain(t, c[0], "error: ", c[1])
	}
	must.Equal(t, content(filepath.Join(s.dir, "f")), "a a\n")
}

func TestWrite(t *testing.T) {
	s := newSession(t)
	path := filepath.Join(s.dir, "a", "b", "f")
	must.Equal(t, s.write("a/b/f", "one\r\n"), "<path>"+path+"</path>\n<type>file</type>\n<content>\nCreated file\n</content>")
	must.Equal(t, content(path), "one\r\n")
	must.Contain(t, s.write(path, ""), "Updated file")
	must.Equal(t, content(path), "")
	must.Equal(t, len(must.Get(os.ReadDir(filepath.Dir(path)))), 1)
}

func TestEditChangesOnlyTheMatch(t *testing.T) {
	for _, c := range []struct{ before, from, to, after string }{
		{"a\nb\nc", "b\nc", "x\ny", "a\nx\ny"},
		{"a\nb\n", "a\r\nb", "x\r\ny", "x\ny\n"},
		{"\uFEFFa\r\nb\r\nc\r\n", "a\nb", "x\ny\nz", "\uFEFFx\r\ny\r\nz\r\nc\r\n"},
		{"a\r\nb\r\n", "\nb", "", "a\r\n"},
		{"a\r\nb\nc\nd\r\r\n", "c", "x", "a\r\nb\nx\nd\r\r\n"},
		{"a\r\nb\nc\r\nd\ne\n", "a\nb\nc\nd", "a\nx\ny\nc\nz", "a\r\nx\ny\nc\r\nz\ne\n"},
		{"a\nb\r\na\r\nb\r\n", "a\nb", "a\nx\nb", "a\nx\r\nb\r\na\r\nx\r\nb\r\n"},
		{"x\n}\n}\r\n", "x\n}\n}\n", "}\n", "}\r\n"},
		{"a\r\na\r\na", "a\n", "$&", "$&$&a"},
	} {
		s := newSession(t)
		path := put(s.dir, "f", c.before)
		s.read(path)
		must.Equal(t, s.editAll(path, c.from, c.to), "The file "+path+" has been updated. All occurrences were successfully replaced.")
		must.Equal(t, content(path), c.after)
	}
}

func TestOnlyWhatWasReadIsReplaced(t *testing.T) {
	s := newSession(t)
	path := put(s.dir, "f", "one")
	must.Contain(t, s.write("f", "x"), "have not read it")
	must.Contain(t, s.edit("f", "one", "x"), "have not read it")

	s.read("f")
	must.Contain(t, text(s.Write(t.Context(), "subagent", files.WriteArgs{FilePath: "f"})), "have not read it")
	put(s.dir, "f", "two")
	must.Contain(t, s.write("f", "x"), "has changed")
	must.Contain(t, s.edit("f", "two", "x"), "has changed")
	must.Equal(t, content(path), "two")

	s.read("f")
	must.Equal(t, s.edit("f", "two", "three"), "The file "+path+" has been updated successfully.")
	must.Contain(t, s.edit("f", "three", "four"), "updated")

	must.OK(t, os.Remove(path))
	must.Contain(t, s.write("f", "x"), "has been removed")
	must.Contain(t, s.read("f"), "not found")
	must.Contain(t, s.write("f", "x"), "Created")
}

func TestParallelEditsLoseNothing(t *testing.T) {
	first := newSession(t)
	path := put(first.dir, "f", "end")
	var editors sync.WaitGroup
	for i, s := range []*session{first, first, sessionIn(t, first.dir), sessionIn(t, first.dir)} {
		editors.Go(func() {
			for done := 0; done < 10; {
				s.read("f")
				switch result := s.edit("f", "end", fmt.Sprint(i, " end")); {
				case strings.Contains(result, "updated"):
					done++
				case !strings.Contains(result, "has changed") && !strings.Contains(result, "have not read"):
					t.Error(result)
					return
				}
			}
		})
	}
	editors.Wait()
	for i := range 4 {
		must.Equal(t, strings.Count(content(path), fmt.Sprint(i)), 10)
	}
}

func allocated(f func()) uint64 {
	var before, after runtime.MemStats
	runtime.ReadMemStats(&before)
	f()
	runtime.ReadMemStats(&after)
	return after.TotalAlloc - before.TotalAlloc
}

func TestLargeFiles(t *testing.T) {
	s := newSession(t)
	csv := put(s.dir, "csv", strings.Repeat("1,old,3\r\n", 20_000))
	s.read(csv)
	must.Contain(t, s.editAll(csv, "old", "newer"), "updated")
	must.Equal(t, content(csv), strings.Repeat("1,newer,3\r\n", 20_000))
	must.Contain(t, s.editAll(csv, ",", strings.Repeat("x", 1<<20)), "result would be too large", "64 MiB")

	filler := strings.Repeat("x", 35<<20)
	line := put(s.dir, "line", "old"+filler)
	used := allocated(func() { must.Contain(t, s.read(line), "line truncated", "total 1 lines") })
	must.True(t, used < 1<<20, "a read is streamed, but it allocated %d bytes", used)
	must.Contain(t, s.edit(line, "old", "new"), "updated")
	must.Equal(t, content(line), "new"+filler)

	must.OK(t, os.Truncate(line, 64<<20+1))
	must.Contain(t, s.edit(line, "new", "old"), "up to 64 MiB")
	must.OK(t, os.Truncate(line, 4<<30+1))
	must.Contain(t, s.read(line), "up to 4096 MiB")
}

func TestCancelledCallsChangeNothing(t *testing.T) {
	s := newSession(t)
	path := put(s.dir, "f", "one")
	s.read(path)
	ctx, cancel := context.WithCancel(t.Context())
	cancel()
	_, err := s.Read(ctx, "root", files.ReadArgs{FilePath: path})
	must.Is(t, err, context.Canceled)
	_, err = s.Write(ctx, "root", files.WriteArgs{FilePath: path})
	must.Is(t, err, context.Canceled)
	_, err = s.Edit(ctx, "root", files.EditArgs{FilePath: path, OldString: "one"})
	must.Is(t, err, context.Canceled)
	must.Equal(t, content(path), "one")
}

func TestNothingIsAllowedWithoutPaths(t *testing.T) {
	dir, broken := tempDir(t), errors.New("broken")
	f := files.New(files.Access{Dir: dir, Paths: func() ([]string, []string, error) { return []string{dir}, []string{dir}, broken }})
	_, err := f.Read(t.Context(), "root", files.ReadArgs{FilePath: put(dir, "f", "x")})
	must.Is(t, err, broken)
	_, err = f.Write(t.Context(), "root", files.WriteArgs{FilePath: "new"})
	must.Is(t, err, broken)
}

func TestOutputIsUTF8(t *testing.T) {
	s := newSession(t)
	for _, result := range []string{s.read("caf\xe9"), s.write("caf\xe9", "x"), s.read("caf\xe9")} {
		must.True(t, utf8.ValidString(result), "%q is valid UTF-8", result)
	}
}

package durable

import (
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/troupe/troupe/internal/must"
)

func TestIDsBecomeSafeNames(t *testing.T) {
	s := newSite(t)
	r := s.open(false)
	long := strings.Repeat("x", 5000)
	ids := []string{"a", "A", "a", "a+2", "", ".", "..", "../../x", "/etc/x", `a\b`, "a/b", "a_b", "-rf", ".gitignore", "nul", "NUL.txt", "é", "e\u0301", "\x00\n\xff", long, long + "y"}
	names := map[string]bool{}
	for _, id := range ids {
		file := must.Get(r.Create(id, ".patch"))
		must.Get(io.WriteString(file, id))
		must.OK(t, file.Close())
		dir, name := filepath.Split(file.Path)
		must.True(t, dir == "results.files/" && len(name) < 150 && name == strings.ToLower(name) && !names[name], "%q is short and unique", name)
		must.True(t, !deviceName.MatchString(name) && !strings.ContainsAny(name[:1], ".-"), "%q is an ordinary name", name)
		must.Equal(t, string(must.Get(os.ReadFile(filepath.Join(s.dir, "out", file.Path)))), id)
		names[name] = true
	}
	must.True(t, names["a.patch"] && names["a+2.patch"], "plain ids are kept in %v", names)
	must.OK(t, r.Close())

	saved := must.Get(Read(s.out, s.state, s.row))
	s.sh("ln -s $OUTSIDE/results out/link; mkfifo out/fifo")
	for _, path := range []string{"../jobs", s.outside + "/results", "link", "fifo"} {
		_, err := saved.Open(path)
		must.True(t, err != nil, "a row cannot name %s", path)
	}
}

func TestStreamsKeepTheirFilesInTheStateFolder(t *testing.T) {
	s := newSite(t)
	s.out = os.DevNull
	s.refused(true, "not a regular file")
	r := s.open(false)
	file := must.Get(r.Create("1", ".patch"))
	must.Get(io.WriteString(file, "diff"))
	must.OK(t, errors.Join(file.Close(), r.Append([]byte(line(1))), r.Close()))
	saved := must.Get(Read(s.out, s.state, s.row))
	got, err := saved.Open(file.Path)
	must.Equal(t, read(t, got, err), "diff")

	rows := filepath.Join(file.Path, "..", "..", "rows")
	must.Equal(t, s.sh("cat "+rows), line(1))

	then := time.Now().Add(-keepFor - time.Hour)
	must.OK(t, errors.Join(os.Chtimes(rows, then, then), os.Chtimes(filepath.Dir(rows), then, then)))
	s.out = filepath.Join(s.dir, "out", "results")
	must.OK(t, s.open(false).Close())
	s.has(0)
}

func TestFileWithoutANameIsAStream(t *testing.T) {
	s := newSite(t)
	file := must.Get(os.Create(s.out))
	must.OK(t, os.Remove(s.out))
	s.out = fmt.Sprint("/dev/fd/", file.Fd())
	r := s.open(false)
	must.OK(t, errors.Join(r.Append([]byte(line(1))), r.Close()))
	must.Equal(t, read(t, file, nil)+s.sh("ls out"), line(1))
}

func TestAStreamSaysThatItsFileIsGone(t *testing.T) {
	s := newSite(t)
	file := must.Get(os.Create(s.out))
	defer func() { must.OK(t, file.Close()) }()
	opts := s.options(false)
	opts.Stdout = file
	r := must.Get(Open("-", opts))
	s.finish(r, 1)
	s.sh("git clean -qfd")
	_, kept, _ := strings.Cut(fmt.Sprint(r.Close()), "its rows are in ")
	must.Equal(t, string(must.Get(os.ReadFile(kept))), line(1))
}

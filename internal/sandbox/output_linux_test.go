package sandbox_test

import (
	"os"
	"os/signal"
	"path/filepath"
	"strings"
	"testing"
	"unicode/utf8"

	"golang.org/x/sys/unix"

	"github.com/troupe/troupe/internal/must"
	"github.com/troupe/troupe/internal/sandbox"
)

func mustBeCut(t *testing.T, out sandbox.Output) {
	t.Helper()
	must.True(t, out.Truncated && len(out.Text) == 64_000 && strings.HasSuffix(out.Text, "\n100000\n"), "the text is the output's end")
}

func TestLongOutput(t *testing.T) {
	s := open(t, byDefault)
	r := s.run("seq 100000; seq 100000 >&2")
	for _, out := range []sandbox.Output{r.Stdout, r.Stderr} {
		mustBeCut(t, out)
		s.ok("seq 100000 | cmp - " + out.Path)
	}
	must.Equal(t, s.run("head -c 64000 /dev/zero").Stdout.Truncated, false)
	must.Equal(t, s.run("printf '€%.0s' {1..30000}").Stdout.Text, strings.Repeat("€", 64_000/3))
	text := s.run(`printf 'a\xff%.0s' {1..30000}`).Stdout.Text
	must.True(t, utf8.ValidString(text) && len(text) <= 64_000, "binary output is valid and bounded")
}

func TestStoredOutputIsBounded(t *testing.T) {
	s := open(t, byDefault)
	var last string
	for range 6 {
		last = s.run("head -c 20M /dev/zero").Stdout.Path
		must.Equal(t, must.Get(os.Stat(last)).Size(), 16<<20)
	}
	must.Equal(t, len(must.Get(filepath.Glob(filepath.Dir(last)+"/stdout-*"))), 4)
}

func TestTemporaryFolderIsEmptied(t *testing.T) {
	dir, temp := t.TempDir(), t.TempDir()
	t.Setenv("TMPDIR", temp)
	s := openIn(t, byDefault, dir)
	// The host finds the folders itself. A path that a command prints, such as /tmp, can mean another folder out here.
	for _, pattern := range []string{"troupe-box-*/*/tmp", "troupe-box-*/??????????", "troupe-box-*", "."} {
		s.ok("true")
		folders := must.Get(filepath.Glob(filepath.Join(temp, pattern)))
		must.True(t, len(folders) > 0, "there is a %s", pattern)
		for _, folder := range folders {
			must.OK(t, os.RemoveAll(folder))
		}
		mustBeCut(t, s.run(">~/f && >$TMPDIR/f && seq 100000").Stdout)
	}
}

func TestOutputCannotBeStored(t *testing.T) {
	if !alone(t) {
		return
	}
	signal.Ignore(unix.SIGXFSZ)
	must.OK(t, unix.Setrlimit(unix.RLIMIT_FSIZE, &unix.Rlimit{Cur: 100_000, Max: 100_000})) // writes fail, as on a full disk
	s := open(t, byDefault)
	out := s.run("seq 100000").Stdout
	mustBeCut(t, out)
	must.Equal(t, out.Path, "")
	must.Equal(t, s.ok("find $TMPDIR -maxdepth 1 -type f"), "")
}

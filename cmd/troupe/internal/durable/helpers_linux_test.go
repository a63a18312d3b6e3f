package durable

import (
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/go-json-experiment/json"

	"github.com/troupe/troupe/internal/must"
)

// A site is a repository with results in it, a state folder, and files outside that nothing may change.
type site struct {
	*testing.T
	dir, out, state, outside string
	rows, notes              []string
}

func newSite(t *testing.T) *site {
	s := &site{T: t, dir: t.TempDir(), state: t.TempDir(), outside: t.TempDir()}
	s.out = filepath.Join(s.dir, "out", "results")
	s.sh(`git init -q && git commit -q --allow-empty -m first && mkdir out && echo jobs >jobs && touch $OUTSIDE/results`)
	t.Cleanup(func() { must.Equal(t, s.sh(`cd $OUTSIDE; ls -A; cat results`), "results\n") })
	return s
}

func (s *site) sh(script string) string {
	s.Helper()
	cmd := exec.Command("bash", "-ec", `git() { command git -c user.name=a -c user.email=a@b "$@"; }; `+script)
	cmd.Dir, cmd.Env = s.dir, append(os.Environ(), "OUTSIDE="+s.outside)
	out, err := cmd.CombinedOutput()
	must.True(s, err == nil, "%s succeeds, but: %v: %s", script, err, out)
	return string(out)
}

func (s *site) row(line []byte) error {
	var row struct {
		ID *int `json:"id"`
	}
	if err := json.Unmarshal(line, &row); err != nil || row.ID == nil {
		return errors.Join(err, errors.New("no id"))
	}
	s.rows = append(s.rows, string(line))
	return nil
}

func (s *site) options(resume bool) Options {
	s.rows = nil
	opts := Options{
		StateDir: s.state, Workspaces: []string{s.dir}, Inputs: []string{filepath.Join(s.dir, "jobs"), "", "-"},
		Notify: func(format string, args ...any) { s.notes = append(s.notes, fmt.Sprintf(format, args...)) },
	}
	if resume {
		opts.Resume = s.row
	}
	return opts
}

func (s *site) open(resume bool) *Results {
	s.Helper()
	r, err := Open(s.out, s.options(resume))
	must.OK(s, err)
	must.OK(s, r.KeepEarlierFiles())
	return r
}

func (s *site) refused(resume bool, why string) {
	s.Helper()
	_, err := Open(s.out, s.options(resume))
	must.Contain(s, fmt.Sprint(err), why)
}

func line(id int) string { return fmt.Sprintf(`{"id":%d,"text":"你好"}`+"\n", id) }

func (s *site) finish(r *Results, id int) {
	s.Helper()
	file := must.Get(r.Create(fmt.Sprint(id), ".log"))
	must.Get(fmt.Fprint(file, "transcript ", id))
	must.OK(s, errors.Join(file.Close(), r.Append([]byte(line(id)))))
}

// has checks that jobs 1 to n are published, and that no master is left.
func (s *site) has(n int) {
	s.Helper()
	var want strings.Builder
	for id := 1; id <= n; id++ {
		want.WriteString(line(id))
		must.Equal(s, s.sh(fmt.Sprintf("cat out/results.files/%d.log", id)), fmt.Sprint("transcript ", id))
	}
	must.Equal(s, s.sh("test ! -L out -a ! -L out/results -a ! -L out/results.files; cat out/results"), want.String())
	must.Equal(s, s.sh("cat jobs; ls -A "+batchesDir(s.state)), "jobs\n")
}

// kill leaves things as a killed batch does: its locks are released, and nothing else happens.
func kill(r *Results) {
	r.release()
	r.master.unlock()
}

func read(t testing.TB, file io.ReadCloser, err error) string {
	t.Helper()
	must.OK(t, err)
	defer func() { must.OK(t, file.Close()) }()
	return string(must.Get(io.ReadAll(file)))
}
